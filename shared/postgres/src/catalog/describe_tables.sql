-- pg_partition_tree would wait for each partition's lock.
WITH RECURSIVE below AS (
  SELECT inhparent AS root, inhrelid FROM pg_inherits WHERE inhparent = ANY ($1)
  UNION ALL SELECT b.root, i.inhrelid FROM below b JOIN pg_inherits i ON i.inhparent = b.inhrelid)
SELECT c.oid::int8, n.nspname AS schema, c.relname AS name, c.relkind = 'p' AS is_partitioned, c.relreplident AS identity,
       c.relfilenode::int8 AS file, c.relnatts AS highest_column,
       -- PARTITION OF records the parent in the very command after the one that makes the row type. ATTACH comes later.
       c.relispartition AND EXISTS (
         SELECT FROM pg_inherits i, pg_type t
         WHERE i.inhrelid = c.oid AND t.oid = c.reltype AND i.xmin = t.xmin
           AND i.cmin::text::int8 - t.cmin::text::int8 <= 1 + (SELECT count(*) FROM pg_attrdef WHERE adrelid = c.oid)
       ) AS was_born_a_partition,
       ARRAY(SELECT json_build_object(
                      'name', a.attname, 'number', a.attnum, 'type_id', a.atttypid::int8, 'type_modifier', a.atttypmod,
                      'type_name', format_type(a.atttypid, a.atttypmod), 'not_null', a.attnotnull,
                      'is_generated', a.attgenerated <> '',
                      -- A change of type makes the default anew. Without one, it shows only in the column's own row.
                      'revision', coalesce((SELECT d.oid::int8 FROM pg_attrdef d
                                            WHERE a.atthasdef AND (d.adrelid, d.adnum) = (c.oid, a.attnum)), a.xmin::text::int8),
                      'initial', CASE
                        WHEN a.atthasmissing THEN array_to_string(a.attmissingval, '')
                        WHEN c.relkind = 'p' THEN (
                          SELECT array_to_string(m.attmissingval, '') FROM pg_attribute m
                          WHERE m.attrelid IN (SELECT inhrelid FROM below WHERE root = c.oid)
                            AND m.attname = a.attname AND m.atthasmissing
                          ORDER BY m.attrelid LIMIT 1) END,
                      'compared_as', (SELECT format_type(e.oid, NULL) FROM pg_type t JOIN pg_type e ON e.oid = t.typbasetype
                                      WHERE a.atttypid >= 16384 AND t.oid = a.atttypid AND e.typtype = 'e'),
                      -- With a relation's id, pg_get_expr would wait for that table's lock.
                      'default', (SELECT pg_get_expr(d.adbin, 0) FROM pg_attrdef d
                                  WHERE a.atthasdef AND a.attgenerated = '' AND (d.adrelid, d.adnum) = (c.oid, a.attnum)))
             FROM pg_attribute a
             WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
             ORDER BY a.attnum) AS attributes,
       ARRAY(SELECT json_build_object(
                      'is_primary', i.indisprimary, 'is_identity', i.indisreplident, 'is_immediate', i.indimmediate,
                      'columns', (i.indkey::int2[])[0:i.indnkeyatts - 1],
                      'operator_schemas', ARRAY(SELECT s.nspname FROM pg_opclass o JOIN pg_namespace s ON s.oid = o.opcnamespace
                                                WHERE o.oid = ANY (i.indclass) AND o.oid >= 16384))
             FROM pg_index i
             WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
             ORDER BY i.indisprimary DESC, i.indexrelid) AS indexes
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = ANY ($1)

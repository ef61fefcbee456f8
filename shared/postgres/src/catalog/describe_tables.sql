-- pg_partition_tree would wait for each partition's lock. One that is being detached concurrently has left for readers.
WITH RECURSIVE below AS (
  SELECT i.inhparent AS root, i.inhparent, i.inhrelid, i.xmin::text::int8 AS link, i.cmin::text::int8 AS command
  FROM pg_inherits i JOIN pg_class p ON p.oid = i.inhparent AND p.relkind = 'p'
  WHERE i.inhparent = ANY ($1) AND NOT i.inhdetachpending
  UNION ALL
  SELECT b.root, i.inhparent, i.inhrelid, i.xmin::text::int8, i.cmin::text::int8
  FROM below b JOIN pg_inherits i ON i.inhparent = b.inhrelid AND NOT i.inhdetachpending)
SELECT c.oid::int8, n.nspname AS schema, c.relname AS name, c.relkind = 'p' AS is_partitioned, c.relreplident AS identity,
       c.relfilenode::int8 AS file, c.relnatts AS highest_column, has_table_privilege(c.oid, 'SELECT') IS TRUE AS is_readable,
       has_schema_privilege(n.oid, 'USAGE') IS TRUE AS may_use_schema, c.relrowsecurity AND row_security_active(c.oid) AS hides_rows,
       ARRAY(SELECT json_build_object(
                      'id', l.oid::int8, 'schema', l.relnamespace::int8,
                      'created_by', birth.xmin::text::int8, 'named_by', t.xmin::text::int8,
                      'has_first_name', t.xmin = birth.xmin AND t.cmin::text::int8 <= birth.cmin::text::int8,
                      'placed_by', coalesce((SELECT xmin::text::int8 FROM pg_depend
                                             WHERE (classid, objid, objsubid, refclassid) =
                                                   ('pg_class'::regclass, l.oid, 0, 'pg_namespace'::regclass) LIMIT 1), 0),
                      'link', (SELECT json_build_object('made_by', i.xmin::text::int8, 'was_born_there', EXISTS (
                                        SELECT FROM pg_attribute a
                                        WHERE a.attrelid = l.oid AND a.attnum > 0 AND NOT a.attisdropped
                                          AND a.xmin = i.xmin AND a.cmin::text::int8 < i.cmin::text::int8))
                               FROM pg_inherits i WHERE l.relispartition AND i.inhrelid = l.oid))
             FROM unnest(CASE WHEN c.relispartition THEN ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid))
                              ELSE ARRAY[c.oid] END) WITH ORDINALITY up(id, place)
             JOIN pg_class l ON l.oid = up.id
             -- No DDL touches a system column, while a table's row type follows it to another name, schema or owner.
             JOIN pg_attribute birth ON birth.attrelid = l.oid AND birth.attnum = -1
             JOIN pg_type t ON t.oid = l.reltype
             ORDER BY up.place) AS lineage,
       ARRAY(WITH RECURSIVE above(id) AS (
               SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid
               UNION
               SELECT i.inhparent FROM above JOIN pg_inherits i ON i.inhrelid = above.id)
             SELECT (SELECT json_build_object('schema', s.nspname, 'name', p.relname)
                     FROM pg_class p JOIN pg_namespace s ON s.oid = p.relnamespace WHERE p.oid = above.id)
             FROM above ORDER BY above.id) AS parents,
       -- ATTACH updates every column in the command that records the parent. PARTITION OF has made them before it.
       ARRAY(SELECT json_build_array(b.inhrelid::int8, b.inhparent::int8, p.relfilenode::int8, b.link, EXISTS (
                      SELECT FROM pg_attribute a
                      WHERE a.attrelid = b.inhrelid AND a.attnum > 0 AND NOT a.attisdropped
                        AND a.xmin::text::int8 = b.link AND a.cmin::text::int8 < b.command))
             FROM below b JOIN pg_class p ON p.oid = b.inhrelid
             WHERE c.relkind = 'p' AND b.root = c.oid
             ORDER BY b.inhrelid) AS partitions,
       ARRAY(SELECT json_build_object('id', b.inhrelid::int8, 'column', a.attname, 'text', pg_get_expr(p.relpartbound, 0))
             FROM below b
             JOIN pg_class p ON p.oid = b.inhrelid
             JOIN pg_partitioned_table k ON k.partrelid = b.inhparent AND k.partnatts = 1 AND k.partstrat <> 'h'
             JOIN pg_attribute a ON a.attrelid = b.inhparent AND a.attnum = k.partattrs[0]
             JOIN pg_opclass o ON o.oid = k.partclass[0] AND o.opcdefault
             WHERE c.relkind = 'p' AND b.root = c.oid
               AND NOT EXISTS (SELECT FROM pg_collation WHERE oid IN (a.attcollation, k.partcollation[0]) AND NOT collisdeterministic)
             ORDER BY b.inhrelid) AS bounds,
       ARRAY(SELECT json_build_object(
                      'name', a.attname, 'number', a.attnum, 'type_id', a.atttypid::int8, 'type_modifier', a.atttypmod,
                      'type_name', format_type(a.atttypid, a.atttypmod), 'not_null', a.attnotnull,
                      'is_generated', a.attgenerated <> '', 'is_virtual', a.attgenerated = 'v', 'written_by', a.xmin::text::int8,
                      'is_readable', has_column_privilege(c.oid, a.attnum, 'SELECT') IS TRUE,
                      -- A change of type makes the default anew. Without one, it shows only in the column's own row.
                      'revision', coalesce((SELECT d.oid::int8 FROM pg_attrdef d
                                            WHERE a.atthasdef AND (d.adrelid, d.adnum) = (c.oid, a.attnum)), a.xmin::text::int8),
                      'collation', a.attcollation::int8,
                      'initial', CASE
                        WHEN a.atthasmissing THEN array_to_string(a.attmissingval, '')
                        WHEN c.relkind = 'p' THEN (
                          SELECT array_to_string(m.attmissingval, '') FROM pg_attribute m
                          WHERE m.attrelid IN (SELECT inhrelid FROM below WHERE root = c.oid)
                            AND m.attname = a.attname AND m.atthasmissing
                          ORDER BY m.attrelid LIMIT 1) END,
                      'compared_as', CASE WHEN a.atttypid >= 16384 THEN (
                        WITH RECURSIVE bases(id, depth) AS (
                          SELECT a.atttypid, 0
                          UNION ALL SELECT t.typbasetype, depth + 1 FROM bases JOIN pg_type t ON t.oid = id AND t.typtype = 'd')
                        SELECT format_type(id, -1) FROM bases WHERE depth > 0 ORDER BY depth DESC LIMIT 1) END,
                      -- With a relation's id, pg_get_expr would wait for that table's lock.
                      'default', (SELECT pg_get_expr(d.adbin, 0) FROM pg_attrdef d
                                  WHERE a.atthasdef AND a.attgenerated = '' AND (d.adrelid, d.adnum) = (c.oid, a.attnum)))
             FROM pg_attribute a
             WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
             ORDER BY a.attnum) AS attributes,
       ARRAY(SELECT json_build_object(
                      'is_primary', i.indisprimary, 'is_identity', i.indisreplident, 'is_immediate', i.indimmediate,
                      'marks', array_remove(ARRAY[i.indexrelid::int8, (SELECT relfilenode::int8 FROM pg_class WHERE oid = i.indexrelid)]
                                            || ARRAY(SELECT oid::int8 FROM pg_constraint
                                                     WHERE conrelid = c.oid AND conindid = i.indexrelid AND contype IN ('p', 'u')), 0),
                      'columns', (i.indkey::int2[])[0:i.indnkeyatts - 1],
                      'operator_schemas', ARRAY(SELECT s.nspname FROM pg_opclass o JOIN pg_namespace s ON s.oid = o.opcnamespace
                                                WHERE o.oid = ANY (i.indclass) AND o.oid >= 16384))
             FROM pg_index i
             WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
             ORDER BY i.indisprimary DESC, i.indexrelid) AS indexes
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = ANY ($1)

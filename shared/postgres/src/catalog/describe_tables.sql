SELECT c.oid::int8, n.nspname AS schema, c.relname AS name, c.relkind = 'p' AS is_partitioned, c.relreplident AS identity,
       ARRAY(SELECT json_build_object(
                      'name', a.attname, 'number', a.attnum, 'type_id', a.atttypid::int8, 'type_modifier', a.atttypmod,
                      'type_name', format_type(a.atttypid, a.atttypmod), 'not_null', a.attnotnull,
                      'is_generated', a.attgenerated <> '',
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

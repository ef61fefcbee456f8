SELECT c.oid::int8, n.nspname AS schema, c.relname AS name,
       c.relkind = 'p' AS is_partitioned,
       c.relpersistence = 'p' AS is_logged,
       pg_has_role(c.relowner, 'USAGE') AS is_owned,
       has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') IS TRUE AS is_readable,
       ARRAY(SELECT relid::int8 FROM pg_partition_ancestors(c.oid) WHERE c.relispartition AND relid <> c.oid) AS ancestors,
       CASE WHEN c.relhassubclass AND c.relkind = 'r' THEN ARRAY(SELECT inhrelid::int8 FROM pg_inherits WHERE inhparent = c.oid)
            ELSE '{}' END AS heirs
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid >= 16384 AND c.relkind IN ('r', 'p') AND c.relpersistence <> 't'
  AND n.nspname NOT IN ('pg_catalog', 'information_schema')
ORDER BY n.nspname, c.relname

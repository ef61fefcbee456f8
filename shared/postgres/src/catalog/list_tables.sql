SELECT c.oid::int8, n.nspname AS schema, c.relname AS name,
       c.relkind = 'p' AS is_partitioned,
       c.relpersistence = 'p' AS is_logged,
       pg_has_role(c.relowner, 'USAGE') AS is_owned,
       (SELECT e.extname FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
        WHERE (d.classid, d.objid, d.deptype) = ('pg_class'::regclass, c.oid, 'e')
          AND NOT EXISTS (SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
                          WHERE r.prrelid = c.oid AND p.pubname = ANY ($1)) LIMIT 1) AS extension,
       ARRAY(SELECT relid::int8 FROM pg_partition_ancestors(c.oid) WHERE c.relispartition AND relid <> c.oid) AS ancestors,
       CASE WHEN c.relhassubclass AND c.relkind = 'r' THEN ARRAY(SELECT inhrelid::int8 FROM pg_inherits WHERE inhparent = c.oid)
            ELSE '{}' END AS heirs
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid >= 16384 AND c.relkind IN ('r', 'p') AND c.relpersistence <> 't'
  AND n.nspname NOT IN ('pg_catalog', 'information_schema')
ORDER BY n.nspname, c.relname

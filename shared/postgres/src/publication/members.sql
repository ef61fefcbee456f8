-- A table that is dropped from a publication and added again gets a new row in pg_publication_rel.
-- to_jsonb reads the columns that Postgres 14 lacks.
SELECT c.oid::int8,
       concat(p.oid, '/', (SELECT min(r.oid::int8) FROM pg_publication_rel r
                           WHERE r.prpubid = p.oid
                             AND r.prrelid = ANY (ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid)) || c.oid))) AS membership,
       to_jsonb(t) -> 'attnames' AS columns,
       to_jsonb(t) ->> 'rowfilter' AS row_filter
FROM pg_publication_tables t
JOIN pg_publication p ON p.pubname = t.pubname
JOIN pg_namespace n ON n.nspname = t.schemaname
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename
WHERE t.pubname = ANY ($1)

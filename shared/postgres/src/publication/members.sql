-- to_jsonb reads the columns that Postgres 14 lacks.
SELECT c.oid::int8, p.oid::int8 AS publication,
       json_build_object('written_by', p.xmin::text::int8, 'owner', p.pubowner::int8, 'via_root', p.pubviaroot) AS revision,
       to_jsonb(t) -> 'attnames' AS columns,
       to_jsonb(t) ->> 'rowfilter' AS row_filter
FROM pg_publication_tables t
JOIN pg_publication p ON p.pubname = t.pubname
JOIN pg_namespace n ON n.nspname = t.schemaname
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename
WHERE t.pubname = ANY ($1)

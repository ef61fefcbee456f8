-- The tables of a publication whose updates and deletes the server refuses: a row filter may use only the replica
-- identity's columns, and a column list must have them all.
SELECT r.prrelid::regclass::text AS published, leaf.oid::regclass::text AS table, filtered.outside AS filtered_outside,
       r.prattrs IS NOT NULL AND (leaf.relreplident = 'f' OR NOT identity.names <@ ARRAY(
         SELECT attname FROM pg_attribute WHERE attrelid = r.prrelid AND attnum = ANY (r.prattrs::int2[]))) AS lists_too_few
FROM pg_publication p
JOIN pg_publication_rel r ON r.prpubid = p.oid AND (r.prqual IS NOT NULL OR r.prattrs IS NOT NULL)
JOIN pg_class leaf ON leaf.relkind = 'r'
 AND leaf.oid = ANY (ARRAY(WITH RECURSIVE parts(oid) AS (
                             SELECT r.prrelid UNION ALL
                             SELECT inhrelid FROM parts JOIN pg_class USING (oid) JOIN pg_inherits ON inhparent = oid WHERE relkind = 'p')
                           SELECT oid FROM parts)),
LATERAL (SELECT ARRAY(SELECT a.attname FROM pg_index i
                      JOIN pg_attribute a ON a.attrelid = leaf.oid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
                      WHERE i.indrelid = leaf.oid
                        AND CASE leaf.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END)) identity(names),
LATERAL (SELECT ARRAY(SELECT DISTINCT a.attname FROM regexp_matches(r.prqual::text, ':varattno ([0-9]+)', 'g') used
                      JOIN pg_attribute a ON a.attrelid = r.prrelid AND a.attnum = used[1]::int2
                      WHERE leaf.relreplident <> 'f' AND a.attname <> ALL (identity.names))) filtered(outside)
WHERE p.pubname = $1 AND (p.pubupdate OR p.pubdelete)
ORDER BY 2

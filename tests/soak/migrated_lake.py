"""Once a window says `caught_up`, each migrated table in a lake equals the source or is named in `skipped_tables`."""

import time
from collections import Counter

import duckdb
from botocore.exceptions import ClientError
from pyiceberg.exceptions import NoSuchTableError

from harness.current import from_arrow, table_of
from harness.iceberg_tables import rows_of
from harness.migrated_tables import kind_of
from soak.audit import Failure, expect, expect_none, skipped_kinds

READS = 5


class LakeAuditor:
    def __init__(self, played, tables):
        self.played, self.counts, self.last = played, Counter(), {}

    def mark(self):
        pass

    def caught_up(self, rest, report):
        skipped = skipped_kinds(report)
        self.last = {table: rows for table, rows in rest.tables.items() if kind_of(table) not in skipped}
        self.counts["compared"] += len(self.last)
        for table in rest.tables.keys() - self.last.keys():
            self.counts["skipped in a break" if kind_of(table) in rest.in_a_break else "skipped otherwise"] += 1
        self.compare("the view", self.view)
        self.compare("the current table", self.current)

    def audit(self):
        """The lake has been compacted."""
        self.compare("the view after a compaction", self.view)
        self.compare("the current table after a compaction", self.current)
        self.compare("Iceberg", lambda table: from_arrow(self.played.target.iceberg(table).scan().to_arrow()))
        return self.counts

    def view(self, table):
        rows = self.patiently(table, lambda: self.played.target.view(self.played.pipeline, table))
        rows = rows.select([name for name in rows.column_names if name != "__exact"])
        return table_of(rows.column_names, (row.values() for row in rows.to_pylist()))

    def current(self, table):
        return self.patiently(table, lambda: rows_of(self.played.target.current(table)))

    def patiently(self, table, read):
        """A clean-up may delete a file under it, and a frozen process may hold the folder's lock."""
        for reads in range(1, READS + 1):
            try:
                return read()
            except (AssertionError, ClientError, duckdb.IOException, NoSuchTableError, OSError) as error:
                if reads == READS:
                    raise Failure(f"{table} cannot be read, although a window has caught up: {error}") from error
                time.sleep(1)

    def compare(self, reader, read):
        for table, (names, rows) in self.last.items():
            found_names, found = read(table)
            expect(found_names == names, f"{table} has the columns {found_names} in {reader}, and not {names}")
            due, held = Counter(map(brief, rows)), Counter(map(brief, found))
            differing = [("only in the source", row) for row in due - held][:2]
            differing += [("only in the lake", row) for row in held - due]
            expect_none(differing, f"{len(found)} rows of {table} {names} in {reader}, for {len(rows)}; some differ")


def brief(row):
    """As text, in which a TOASTed value's padding is counted."""
    return repr(row).replace("b" * 3990, "(3990 b)")

"""The events of the migrated tables, against a ledger that triggers write in the same transactions.

DDL sends no events, so it may alter any column but `id`, `v` and `big`, and a replay is compared in those. The ledger
has every column of every change. A table is known by its kind, whatever it or its partition is called at the time.
"""

import re
import time
from collections import Counter, defaultdict, namedtuple
from datetime import date, timedelta

from harness.migrated_tables import kind_of
from soak.audit import UNCHANGED, Event, brief, expect, expect_none, replay, skipped_kinds
from soak.events import OPERATIONS, PLACEHOLDER, old_id, table_of
from soak.writer import Change

# An event has a composite value as text, which hstore gives.
LEDGER = """
    CREATE SCHEMA private;
    CREATE EXTENSION hstore SCHEMA private;
    CREATE TABLE private.ledger (number serial, transaction bigint, name text, old jsonb, new jsonb);
    CREATE FUNCTION private.image(typed jsonb, texts jsonb) RETURNS jsonb LANGUAGE sql AS $$
        SELECT jsonb_object_agg(key, CASE jsonb_typeof(value) WHEN 'object' THEN texts -> key ELSE value END)
        FROM jsonb_each(typed) $$;
    CREATE FUNCTION private.note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO private.ledger VALUES (DEFAULT, txid_current(), TG_TABLE_NAME, to_jsonb(OLD),
            private.image(to_jsonb(NEW), private.hstore_to_jsonb(private.hstore(NEW))));
        RETURN NULL;
    END $$"""
TRIGGER = "CREATE TRIGGER noted AFTER INSERT OR UPDATE OR DELETE ON {} FOR EACH ROW EXECUTE FUNCTION private.note()"

# A burst, up to the ledger's entry `last_entry`, and the moment by which a window had caught up with it.
Stretch = namedtuple("Stretch", "rest last_entry skipped caught_up_us warnings")


def changes_of(transaction, name, old, new):
    """A delete has its transaction in place of `v`, to tell it from others."""
    kind = kind_of(name)
    if old and new and old["id"] == new["id"]:
        return [Change(kind, "U", new["id"], new["v"])]
    deleted = [Change(kind, "D", old["id"], transaction)] if old else []
    return deleted + ([Change(kind, "I", new["id"], new["v"])] if new else [])


def change_in(record):
    value = record.value
    row = value["after"] or value["before"]
    v = row["v"] if value["after"] else value["source"]["txId"]
    return Change(kind_of(table_of(record)), OPERATIONS[value["op"]], row["id"], v)


def rows_in(tables):
    rows = (
        (kind_of(table), dict(zip(names, row, strict=True))) for table, (names, all) in tables.items() for row in all
    )
    return {(kind, row["id"]): (row["v"], row["big"]) for kind, row in rows}


def is_same(sent, written):
    if isinstance(sent, int) and isinstance(written, str):
        return str(date(1970, 1, 1) + timedelta(sent)) == written
    return sent == written


class EventAuditor:
    def __init__(self, played, tables):
        self.played, self.db, self.kinds, self.stretches = played, played.source.db, tables.kinds, []
        self.db(LEDGER, *(TRIGGER.format(table) for table in tables.names()))
        rows = ((table, row) for table in tables.names() for row in self.db(f"SELECT id, v, big FROM {table}"))
        self.first_rows = {(table, key): (v, big) for table, (key, v, big) in rows}

    def mark(self):
        self.last_entry = self.db.value("SELECT coalesce(max(number), 0) FROM private.ledger")

    def caught_up(self, rest, report):
        warnings = list(self.played.scheduler.warnings)
        self.stretches.append(Stretch(rest, self.last_entry, skipped_kinds(report), time.time_ns() // 1000, warnings))

    def audit(self):
        with self.played.source.connect() as connection:
            ledger = connection.execute("TABLE private.ledger ORDER BY number").fetchall()
        target, entries, first = self.played.target, [], 0
        for stretch in self.stretches:
            entries.append([entry[1:] for entry in ledger if first < entry[0] <= stretch.last_entry])
            first = stretch.last_entry
        partitions = [self.own(partition) for partition in target.partitions.values()]
        counts = self.check_changes(partitions, entries)
        self.check_values([record for partition in partitions for record in partition], ledger)
        return counts + (
            self.check_replays(self.own(target.merged()), entries) if target.is_exactly_once else Counter()
        )

    def own(self, records):
        """A table that is loaded while it has no key starts with a truncate, which a replay by key has no use for."""
        return [record for record in records if kind_of(table_of(record)) in self.kinds and record.value["op"] != "t"]

    def check_changes(self, partitions, entries):
        """Every change is due, unless its table had a break in that burst. None comes twice or out of order."""
        written, due = [], Counter()
        for stretch, its_entries in zip(self.stretches, entries, strict=True):
            for transaction, name, old, new in its_entries:
                changes = changes_of(transaction, name, old, new)
                written += changes
                if kind_of(name) not in stretch.rest.broken:
                    due.update(changes)
                elif len(changes) == 2:
                    # Without a key, a change of key is a plain update.
                    written.append(changes[1]._replace(op="U"))
        sequences = [[change_in(record) for record in part if record.value["op"] != "r"] for part in partitions]
        delivered = Counter(change for sequence in sequences for change in sequence)
        expect_none(due - delivered, "lost changes of migrated tables")
        expect_none(delivered.keys() - set(written), "changes of migrated tables that were never committed")
        if self.played.target.is_exactly_once:
            expect_none(delivered - Counter(written), "changes of migrated tables delivered twice")
            for sequence in sequences:
                rest = iter(written)
                misplaced = next((change for change in sequence if change not in rest), None)
                expect(misplaced is None, f"out of order: {misplaced}")
        return Counter({"migrated changes": delivered.total()})

    def check_values(self, records, ledger):
        written = {(kind_of(name), new["v"]): (old, new) for _, _, name, old, new in ledger if new}
        loadable = {(kind, new["id"], v, new["big"]) for (kind, v), (_, new) in written.items()}
        loadable |= {(*key, *row) for key, row in self.first_rows.items()}
        for record in records:
            (kind, operation, key, v), sent = change_in(record), record.value["after"]
            if operation == "R":
                expect((kind, key, v, sent["big"]) in loadable, f"a loaded row was never committed: {kind} {key} {v}")
            elif operation != "D":
                old, new = written[kind, v]
                is_untouched = old and old["big"] == new["big"]
                # A change of key may take its TOASTed value from the table as it is by then.
                if is_untouched and (sent["big"] == PLACEHOLDER or old["id"] != key):
                    sent = sent | {"big": new["big"]}
                differing = [name for name in sent | new if not is_same(sent.get(name, ...), new.get(name, ...))]
                altered = ((name, sent.get(name, ...), new.get(name, ...)) for name in differing)
                expect_none(altered, f"altered values (column, sent, written) in {kind} {key} {v}")

    def check_replays(self, records, entries):
        """A load cannot delete. So a key that went during a break may stay, if there was a warning, and no other."""
        counts, may_stay, earlier_rows = Counter(), set(), self.first_rows
        for burst, (stretch, its_entries) in enumerate(zip(self.stretches, entries, strict=True), 1):
            rest, rows = stretch.rest, rows_in(stretch.rest.tables)
            touched = {(kind_of(name), row["id"]) for _, name, *both in its_entries for row in both if row}
            may_stay = (may_stay - touched) | {key for key in touched | earlier_rows.keys() if key[0] in rest.broken}
            earlier_rows = rows
            found = replay(self.event(it) for it in records if it.key and it.value["ts_us"] < stretch.caught_up_us)
            differing = defaultdict(list)
            for key in rows.keys() | found.keys():
                if rows.get(key) != found.get(key):
                    differing[key[0]].append(key)
            for kind in self.kinds:
                if kind in stretch.skipped or kind in rest.in_a_break:
                    counts["skipped in a break" if kind in rest.in_a_break else "skipped otherwise"] += 1
                    continue
                wrong = [key for key in differing[kind] if key in rows or key not in may_stay]
                differences = ((key, brief(rows.get(key)), brief(found.get(key))) for key in wrong)
                expect_none(differences, f"rows (key, source, target) that differ in a replay after burst {burst}")
                is_warned = any(re.search(rf"public\.{kind}", warning) for warning in stretch.warnings)
                expect(is_warned or not differing[kind], f"{differing[kind]} stay after burst {burst}, with no warning")
                counts["compared"] += 1
        return counts

    def event(self, record):
        big = (record.value["after"] or {}).get("big")
        return Event(change_in(record), UNCHANGED if big == PLACEHOLDER else big, old_id(record))

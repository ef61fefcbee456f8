"""Compares what a target holds with the writer's record and with the source."""

from collections import Counter, namedtuple

from harness.migrated_tables import kind_of

UNCHANGED = "(not sent)"

# `change.op` is R for a loaded row. `old_id` is set for the second half of a change of key.
Event = namedtuple("Event", "change big old_id")


class Failure(Exception):
    """tidegate broke a guarantee, or could not be shown to keep it."""


def expect(condition, complaint):
    if not condition:
        raise Failure(complaint)


def expect_none(found, complaint):
    found = list(found)
    expect(not found, f"{complaint}: {len(found)}, such as {str(found[:3])[:600]}")


def audit(target, pipeline, writer, logged_from, loads):
    """The log began no later than the writer's change `logged_from`. `loads` is the most that each table has had.

    Returns how many changes and loaded rows it saw.
    """
    rows = writer.source.rows()
    expect(rows == writer.rows, "the source differs from the writer's record")
    sequences = target.sequences()
    events = [event for sequence in sequences for event in sequence]
    changes = [[event.change for event in sequence if event.change.op != "R"] for sequence in sequences]
    delivered = Counter(change for sequence in changes for change in sequence)
    loaded = Counter((event.change.table, event.change.id) for event in events if event.change.op == "R")

    expect_none(Counter(writer.changes[logged_from:]) - delivered, "lost changes")
    check_values(events, writer)
    if target.is_exactly_once:
        check_once_and_in_order(changes, delivered, writer.changes)
        expect_none((key for key, times in loaded.items() if times > loads[key[0]]), "rows loaded twice")
    else:
        seen = {(event.change.table, event.change.id, event.change.v) for event in events}
        expect_none((key for key, (v, _) in rows.items() if (*key, v) not in seen), "lost rows")
    for reader, found in target.states(pipeline):
        differences = ((key, brief(rows.get(key)), brief(found.get(key))) for key in sorted(rows | found))
        differing = (row for row in differences if rows.get(row[0]) != found.get(row[0]))
        expect_none(differing, f"rows (key, source, target) that differ in {reader}")
    return Counter(changes=delivered.total(), loaded=loaded.total())


def brief(row):
    return row and (row[0], row[1] and row[1][:12])


def check_values(events, writer):
    written = [((e.change.table, e.change.id, e.change.v), e) for e in events if e.change.op != "D"]
    expect_none((row for row, _ in written if row not in writer.history), "rows that were never committed")
    # A change of key takes its TOASTed value from the table as it is by then.
    exact = [(row, e.big) for row, e in written if e.change.op != "I" or e.change.v not in writer.moves]
    expect_none((row for row, big in exact if big not in (UNCHANGED, writer.history[row])), "altered values")


def check_once_and_in_order(sequences, delivered, record):
    expect_none(delivered - Counter(record), "changes delivered twice")
    logged = record[len(record) - delivered.total() :]
    expect_none(Counter(logged) - delivered, "lost changes")
    for sequence in sequences:
        rest = iter(logged)
        misplaced = next((change for change in sequence if change not in rest), None)
        expect(misplaced is None, f"out of order: {misplaced}")


def replay(events):
    """As a consumer would. A value that was not sent is the row's last, under its old key if that changed."""
    rows, deleted = {}, {}
    for (table, operation, key, v), big, old_id in events:
        if operation == "D":
            deleted[table, key] = rows.pop((table, key), None)
            continue
        before = rows.get((table, key)) if old_id is None else deleted.get((table, old_id))
        rows[table, key] = (v, before[1] if big == UNCHANGED and before else big)
    return rows


def skipped_kinds(report):
    """The kinds of migrated table that it names."""
    return {kind_of(skipped["table"].removeprefix("public.")) for skipped in report["skipped_tables"]}

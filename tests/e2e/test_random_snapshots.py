"""Seeded writes, DDL, kills, frozen writers, racing compactions and another engine's rewrites. Every Iceberg snapshot
must hold the source's rows as of the position that it states. TEST_SEEDS=100 runs more of them."""

import bisect
import os
import random
import signal
import time

import pytest

from harness.current import from_source
from harness.iceberg_readers import by_clickhouse, by_polars
from harness.iceberg_tables import in_folder, java_values, position_of, rows_of, values_of
from harness.migrations import Migrations

TABLES = ["t", "bag"]
SET_UP = """
    ALTER TABLE t ADD big text, ALTER big SET STORAGE EXTERNAL;
    CREATE TABLE bag (id int, v text, big text); ALTER TABLE bag REPLICA IDENTITY FULL;
    INSERT INTO t SELECT n, 'loaded', repeat('x', 3000) FROM generate_series(1, 30) n;
    INSERT INTO bag SELECT n % 5, 'loaded' FROM generate_series(1, 15) n"""
SEEDS = range(int(os.environ.get("TEST_SEEDS", 4)))


class Source:
    """Writes, and remembers the rows after each transaction by the log position at which that ended."""

    def __init__(self, db, chance):
        self.db, self.chance, self.ends, self.states, self.added = db, chance, [], [], []
        self.run(SET_UP)

    def run(self, transaction):
        self.db(transaction)
        self.ends.append(self.db.log_end())
        self.states.append({table: self.rows(table) for table in TABLES})

    def rows(self, table):
        return sorted(self.db(f"SELECT id, v, big FROM {table}"), key=repr)

    def write(self):
        table, (key, other), value = self.chance.choice(TABLES), self.chance.sample(range(40), 2), len(self.ends)
        statements = {
            f"INSERT INTO {table} VALUES ({key}, '{value % 3}', repeat('{value}', 3000)) ON CONFLICT DO NOTHING": 8,
            f"UPDATE {table} SET v = '{value}' WHERE id BETWEEN {key} AND {key + 4}": 8,
            f"UPDATE {table} SET id = {other} WHERE id = {key} AND {other} NOT IN (SELECT id FROM {table})": 3,
            f"DELETE FROM {table} WHERE ctid = (SELECT min(ctid) FROM {table} WHERE id >= {key})": 5,
            f"TRUNCATE {table}; INSERT INTO {table} SELECT n, 'again' FROM generate_series(1, 20) n": 0.3,
        }
        self.run(self.chance.choices(list(statements), list(statements.values()))[0])

    def alter(self):
        name, default = f"c{len(self.ends)}", self.chance.choice(["", "DEFAULT 7"])
        if self.added and self.chance.random() < 0.5:
            self.run(f"ALTER TABLE t DROP {self.added.pop()}")
        else:
            self.run(f"ALTER TABLE t ADD {name} int {default}")
            self.added.append(name)

    def states_at(self, position):
        """The server's own records may lie between a commit and the end that was read after it."""
        index = bisect.bisect_right(self.ends, position)
        return self.states[max(index - 1, 0) : index + 1]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_snapshot_is_the_source_at_its_position(db, pipe, lake, rest, java_engine, disk_faults, seed):
    chance, has_catalog = random.Random(seed), seed % 4 >= 2
    source, racing, rewrites = Source(db, chance), [], []
    catalog = rest.url(namespace="shop") if has_catalog else None
    pipe = pipe.but(lease="50ms", iceberg_version=2 + seed % 2, catalog=catalog, keep_changes="0s")
    pipe.drain()

    def load(table):
        return rest.catalog().load_table(f"shop.{table}") if has_catalog else in_folder(lake, f"public.{table}")

    def for_java(table):
        return rest.table("shop", table) if has_catalog else lake.root / f"public.{table}"

    def interfere(request):
        return interference.choice([409, 500, 504]) if request.is_commit and interference.random() < 0.12 else None

    interference = random.Random(seed)
    rest.before = rest.after = interfere

    def kill():
        pipe.but(disk_faults(DISK_KILL_AT=chance.randrange(140))).attempt(chance.choice(["drain", "drain", "compact"]))

    def freeze():
        process = pipe.spawn(chance.choice(["drain", "compact"]))
        time.sleep(chance.random() * 0.25)
        pipe.freeze(process)
        source.write()
        pipe.attempt("drain")
        process.send_signal(signal.SIGCONT)
        racing.append(process)

    def rewrite():
        if source.states[-1][table := chance.choice(TABLES)] and rows_of(load(table))[1]:
            rewrites.append(java_engine.rewrite(for_java(table), meanwhile=chance.choice([kill, lambda: None])))

    actions = {source.write: 60, source.alter: 2, kill: 6, freeze: 2, rewrite: 4}
    actions |= {lambda: pipe.attempt("drain"): 10, lambda: racing.append(pipe.spawn("compact")): 3}
    for _ in range(250):
        chance.choices(list(actions), list(actions.values()))[0]()
    for process in racing:
        assert "panicked" not in process.communicate()[1]
    rest.behave()
    pipe.catch_up()

    for name in TABLES:
        table, position = load(name), 0
        assert len(table.snapshots()) > 10
        for snapshot in sorted(table.snapshots(), key=lambda snapshot: snapshot.sequence_number):
            # Another engine's rewrite states none, and must hold what its parent holds.
            assert (position_of(snapshot) or position) >= position
            position = position_of(snapshot) or position
            rows = sorted((row[:3] for row in rows_of(table, snapshot.snapshot_id)[1]), key=repr)
            assert rows in [state[name] for state in source.states_at(position)], (name, snapshot)
    pipe.run("compact", keep_replaced="0s")
    for name in TABLES:
        expected = from_source(db, name)
        assert rows_of(load(name)) == java_values(java_engine.rows(for_java(name)), expected[0]) == expected
        for read in [] if has_catalog else [by_polars, by_clickhouse]:
            assert values_of(read(for_java(name))) == expected
    assert any(rewrites)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_catalogs_tables_follow_every_kind_of_migration(empty_db, pipe, rest, seed):
    db, migrations = empty_db, Migrations(empty_db, seed)
    pipe = pipe.but(catalog=rest.url(namespace="shop"), keep_replaced="0s", keep_changes="0s")
    for _ in range(15):
        for _ in range(20):
            migrations.random.choices([migrations.write, migrations.migrate], [8, 1])[0]()
        migrations.end_breaks()
        assert not pipe.catch_up()[-1]["skipped_tables"]
        catalog, expected = rest.catalog(), {table: from_source(db, table) for table in migrations.tables.names()}
        found = {name: rows_of(catalog.load_table(f"shop.{name}")) for _, name in catalog.list_tables("shop")}
        assert found == expected, "\n".join(migrations.tables.log)
        if migrations.random.random() < 0.3:
            pipe.run("compact")
    assert len(migrations.done) > 15

"""Seeded writes, DDL, windows, compactions and kills. TEST_SEEDS=100 runs more of them."""

import os

import pytest

from harness.current import from_iceberg, from_source, from_view
from harness.iceberg_tables import in_folder, rows_of
from harness.migrations import Migrations


@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_SEEDS", 6))))
def test_the_view_and_the_iceberg_table_equal_the_source(empty_db, pipe, lake, disk_faults, seed):
    db, migrations = empty_db, Migrations(empty_db, seed)
    chance, pipe = migrations.random, pipe.but(lease="50ms", keep_replaced="0s", keep_changes="0s")
    if seed % 2:
        migrations.tables.run("CREATE PUBLICATION p FOR ALL TABLES WITH (publish_via_partition_root)")
    pipe.drain()

    def attempt(command, **options):
        is_killed = chance.random() < 0.5
        migrations.tables.log.append(f"-- {command} {is_killed=}")
        done = pipe.but(disk_faults(DISK_KILL_AT=chance.randrange(90)) if is_killed else {}).attempt(command, **options)
        assert done.returncode in (0, -9), done.stderr

    for _ in range(8):
        for _ in range(50):
            chance.choices(
                [
                    migrations.write,
                    migrations.migrate,
                    migrations.end_breaks,
                    lambda: attempt("drain", flush_rows=chance.choice([3, 1000])),
                    lambda: attempt("compact", compact_memory=chance.choice(["1KB", "1MB"])),
                ],
                [75, 10, 6, 6, 3],
            )[0]()
        migrations.end_breaks()
        assert not pipe.catch_up()[-1]["skipped_tables"]
        migrations.tables.log.append("-- caught up")
        expected = {table: from_source(db, table) for table in migrations.tables.names()}
        story = "\n".join(migrations.tables.log)
        assert {table: from_view(pipe, table) for table in expected} == expected, story
        assert {table: rows_of(in_folder(lake, f"public.{table}")) for table in expected} == expected, story
        if chance.random() < 0.5:
            pipe.run("compact")
            assert {table: from_iceberg(lake, table) for table in expected} == expected, story
    assert len(migrations.done) > 15
    assert pipe.run("verify")["status"] == "equal"

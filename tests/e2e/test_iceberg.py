"""The Iceberg table over the base, read by pyiceberg from its metadata file and through Glue."""

import base64
import datetime
import json
import random
import shutil
from decimal import Decimal

from harness.current import from_arrow, from_iceberg, from_source, glue_catalog, iceberg_table
from harness.iceberg_tables import in_glue, rows_of
from harness.values import RANDOM_TABLE, SETUP, insert_random_rows


def view_of(glue, database, name):
    text = glue.get_table(DatabaseName=database, Name=name)["Table"]["ViewOriginalText"]
    return json.loads(base64.b64decode(text.removeprefix("/* Presto View: ").removesuffix(" */")))


def test_each_compaction_is_a_snapshot_and_the_older_ones_still_read(db, pipe, lake):
    db("INSERT INTO t VALUES (1, 'a')")
    states = []
    for statement in ["SELECT", "INSERT INTO t VALUES (2, 'b')", "ALTER TABLE t RENAME v TO w", "DELETE FROM t"]:
        db(statement)
        pipe.drain()
        pipe.run("compact")
        states.append(from_source(db))
    table = iceberg_table(lake)
    assert table.metadata.format_version == 2
    assert [from_arrow(table.scan(snapshot_id=s.snapshot_id).to_arrow()) for s in table.snapshots()] == states
    columns = lake.manifest()["schemas"]["public.t"]["columns"]
    assert [field.field_id for field in table.schema().fields[:-1]] == [column["field_id"] for column in columns]


def test_statistics_give_each_columns_bounds_and_prune_files(db, pipe, lake):
    db("ALTER TABLE t ADD n numeric(8,2), ADD w numeric(30,1), ADD f float8, ADD d date, ADD e int")
    values = "n, n || repeat('x', 20000), (n - 500) / 4.0, -n, nullif(n, 2)::float8, DATE '2026-01-01' + n"
    db(f"INSERT INTO t SELECT {values} FROM generate_series(1, 2000) n", "UPDATE t SET f = 'NaN' WHERE id = 1")
    pipe.drain()
    table = iceberg_table(lake)
    metrics = [row["readable_metrics"] for row in table.inspect.files().to_pylist()]
    bounds = {
        name: (min(m[name]["lower_bound"] for m in metrics), max(m[name]["upper_bound"] for m in metrics))
        for name in "nwfd"
    }
    assert bounds == {
        "n": (Decimal("-124.75"), Decimal("375")),
        "w": (-2000, -1),
        "f": (3, 2000),
        "d": (datetime.date(2026, 1, 2), datetime.date(2026, 1, 1) + datetime.timedelta(2000)),
    }
    assert [sum(m[name]["null_value_count"] for m in metrics) for name in "fe"] == [1, 2000]
    assert len(metrics) > 1 and len(list(table.scan("id = 1999").plan_files())) == 1


def test_every_type_can_be_read(empty_db, pipe, lake):
    empty_db(SETUP, RANDOM_TABLE)
    insert_random_rows(empty_db, random.Random(1), 50)
    pipe.drain()
    rows = iceberg_table(lake).scan().to_arrow()
    assert (rows.num_rows, rows.column_names[:-1]) == (50, from_source(empty_db, "t LIMIT 0")[0])


def test_the_table_reads_from_s3_through_glue_and_the_view_pins_the_current_one(db, cloud, s3_lake, aws, glue, name):
    db("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    for statement in ["SELECT", "DELETE FROM t WHERE id = 1", "ALTER TABLE t ADD n int DEFAULT 7"]:
        db(statement)
        cloud.drain()
        cloud.run("compact", keep_replaced="0s", keep_changes="0s")
        table, view = glue_catalog(aws).load_table(f"{name}.t__base"), view_of(glue, name, "t")
        assert from_arrow(table.scan().to_arrow()) == from_source(db)
        current = in_glue(aws, name)
        assert rows_of(current) == from_source(db)
        assert f'"t__current" FOR VERSION AS OF {current.current_snapshot().snapshot_id}' in view["originalSql"]
        assert [column["name"] for column in view["columns"]] == from_source(db)[0]
    db("INSERT INTO t VALUES (3)")
    cloud.drain()
    sql = view_of(glue, name, "t")["originalSql"]
    assert f'"t__current" FOR VERSION AS OF {in_glue(aws, name).current_snapshot().snapshot_id}' in sql
    assert f'"t__changes" WHERE "__epoch" >= {s3_lake.entry()["latest_delta_epoch"] + 1} ' in sql


def test_without_current_tables_the_view_pins_the_bases_snapshot(db, cloud, aws, glue, name):
    cloud = cloud.but(freshness="off")
    db("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    for statement in ["SELECT", "DELETE FROM t WHERE id = 1"]:
        db(statement)
        cloud.drain()
        cloud.run("compact", keep_replaced="0s", keep_changes="0s")
        snapshot = glue_catalog(aws).load_table(f"{name}.t__base").current_snapshot()
        assert f'"t__base" FOR VERSION AS OF {snapshot.snapshot_id}' in view_of(glue, name, "t")["originalSql"]
    db("INSERT INTO t VALUES (3)")
    cloud.drain()
    assert '"t__changes" WHERE "__epoch" >= 2' in view_of(glue, name, "t")["originalSql"]


def test_nothing_is_deleted_until_glue_has_let_go_of_it(db, cloud, s3_lake, proxy):
    cloud.drain()
    db("INSERT INTO t VALUES (1)")
    cloud.drain()
    before = s3_lake.objects()
    proxy.before = lambda request: 500 if request.service == "glue" else None
    assert "glue://" in cloud.refused("compact", keep_replaced="0s", keep_changes="0s")
    assert before.keys() <= s3_lake.objects().keys()


def test_a_dropped_table_leaves_glue_but_for_its_change_log(db, cloud, glue, name):
    cloud.drain()
    db("DROP TABLE t")
    cloud.drain()
    assert [table["Name"] for table in glue.get_tables(DatabaseName=name)["TableList"]] == ["t__changes"]


def test_damaged_iceberg_files_are_named_and_made_again(db, pipe, lake):
    db("INSERT INTO t VALUES (1, 'a')")
    pipe.drain()
    metadata = lake.root / lake.entry()["iceberg_metadata"]
    for path in metadata.parent.iterdir():
        path.write_bytes(path.read_bytes()[:-30])
    db("INSERT INTO t VALUES (2, 'b')")
    pipe.drain()
    assert f"{metadata} is missing or damaged" in pipe.attempt("compact").stderr
    assert from_iceberg(lake) == from_source(db) and lake.entry()["base_version"] == 2


def test_a_lake_that_was_moved_gets_its_new_paths_from_a_compaction(db, pipe, lake, tmp_path):
    db("INSERT INTO t VALUES (1, 'a')")
    pipe.drain(target="elsewhere")
    shutil.move(tmp_path / "elsewhere", lake.root)
    pipe.run("compact")
    assert from_iceberg(lake) == from_source(db)

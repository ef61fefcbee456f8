"""A value that its column cannot hold is never shown as another. It is in `__exact`, and is counted."""

import json
import shutil

import pytest

from harness.binary import PROJECT
from harness.current import iceberg_table, view_rows
from harness.lake import rows_of

# Each type that has such values: a plain value, and two that do not fit.
MISFITS = {
    "float8[]": ["{1}", "{{1,2},{3,4}}", "[0:1]={1,2}"],
    "numeric(4,1)[]": ["{1.0}", "{NaN}", "{1.0,NaN}"],
    "time[]": ["{01:00:00}", "{24:00:00}", "{01:00:00.5,NULL,24:00:00}"],
    "timestamp": ["2000-01-01 00:00:00", "294276-01-01 00:00:00", "294276-01-02 00:00:00"],
    "timestamptz": ["2000-01-01 00:00:00+00", "294276-01-01 00:00:00+00", "294276-01-02 00:00:00+00"],
}


def exact_by(key, rows):
    return {row[key]: json.loads(row["__exact"] or "{}") for row in rows}


def test_the_view_has_each_rows_exact_values_through_updates_and_renames(empty_db, pipe):
    db = empty_db
    db('CREATE TABLE t (id int PRIMARY KEY, grid float8[], "Größe" numeric(4,1), n int)')
    db("ALTER TABLE t ALTER grid SET STORAGE EXTERNAL")
    db("INSERT INTO t SELECT n, array_fill(n, '{30,30}'), 'NaN' FROM generate_series(1, 3) n")
    grid = "grid"
    for statement in [
        "SELECT",
        "UPDATE t SET \"Größe\" = 1 WHERE id = 1; UPDATE t SET grid = '{1}' WHERE id = 2",
        "INSERT INTO t VALUES (4, array_fill(4, '{30,30}')), (5, '{5}'); UPDATE t SET n = 1",
        "ALTER TABLE t RENAME grid TO board; UPDATE t SET \"Größe\" = 'NaN' WHERE id = 4",
    ]:
        db(statement)
        pipe.drain()
        grid = "board" if "RENAME" in statement else grid
        texts = f"""'{grid}', CASE WHEN array_ndims({grid}) > 1 THEN {grid}::text END,
                    'Größe', CASE WHEN "Größe" = 'NaN' THEN 'NaN' END"""
        expected = dict(db(f"SELECT id, json_strip_nulls(json_build_object({texts})) FROM t"))
        rows = view_rows(pipe)
        assert list(rows[0]) == ["id", grid, "Größe", "n", "__exact"] and exact_by("id", rows) == expected
    assert [row["__exact"] for row in rows if row["id"] == 5] == [None]
    pipe.run("compact")
    assert exact_by("id", view_rows(pipe)) == expected


@pytest.mark.parametrize("has_key", [True, False])
def test_rows_that_differ_only_in_an_exact_value_stay_apart(empty_db, pipe, has_key):
    tables = {f"t{number}": values for number, values in enumerate(MISFITS.values())}
    for (table, values), kind in zip(tables.items(), MISFITS, strict=True):
        empty_db(f"CREATE TABLE {table} (k {kind} {'PRIMARY KEY' * has_key}, n int)")
        empty_db(f"ALTER TABLE {table} REPLICA IDENTITY FULL")
        empty_db(*(f"INSERT INTO {table} VALUES ('{value}', 0)" for value in values))
    pipe.drain()
    empty_db(*(f"UPDATE {table} SET n = 1 WHERE k = '{values[1]}'" for table, values in tables.items()))
    pipe.drain()
    for _ in ["before a compaction", "after it"]:
        for table, (_, changed, untouched) in tables.items():
            found = [(json.loads(row["__exact"] or "{}").get("k", ""), row["n"]) for row in view_rows(pipe, table)]
            assert sorted(found) == sorted([("", 0), (changed, 1), (untouched, 0)]), table
        pipe.run("compact")


def test_the_end_of_the_day_is_never_read_as_its_start(empty_db, pipe, lake):
    empty_db("CREATE TABLE t (at time PRIMARY KEY, n int)", "INSERT INTO t VALUES ('00:00', 1), ('24:00', 2)")
    pipe.drain()
    empty_db("UPDATE t SET n = 3 WHERE n = 2")
    pipe.drain()
    assert sorted(view_rows(pipe, select='"at"::text AS "at", n'), key=str) == [
        {"at": "00:00:00", "n": 1},
        {"at": "24:00:00", "n": 3},
    ]
    pipe.run("compact")
    for rows in [iceberg_table(lake).scan().to_arrow().to_pylist(), rows_of(lake.delta_files())]:
        assert [(row["at"], row["__exact"]) for row in rows if row["n"] == 3] == [(None, '{"at":"24:00:00"}')]
    assert pipe.run("verify")["status"] == "equal"


def test_a_compaction_moves_the_end_of_the_day_out_of_the_columns_of_an_older_lake(tidegate, lake):
    shutil.copytree(PROJECT / "tests/fixtures/end_of_day/lake", lake.root)
    pipe = tidegate.but(target="lake")
    assert all(row["__exact"] is None for table in "tu" for row in lake.deltas(f"public.{table}"))
    pipe.run("compact")
    moved = {"at": "24:00:00", "times": "{01:00:00.5,NULL,24:00:00,00:00:00}"}
    for table, expected in [("t", {1: {}, 3: moved}), ("u", {1: {}, 2: moved})]:
        rows = iceberg_table(lake, table).scan().to_arrow().to_pylist()
        assert len(rows) == 2 and exact_by("n", rows) == expected
        assert [(row["at"], row["times"]) for row in rows if row["__exact"]] == [(None, None)]


def test_a_table_whose_types_hold_every_value_has_only_its_own_columns(db, pipe):
    db("INSERT INTO t VALUES (1, 'a')")
    pipe.drain()
    assert view_rows(pipe) == [{"id": 1, "v": "a"}]


def test_each_report_counts_its_own_exact_values(empty_db, pipe):
    empty_db("CREATE TABLE t (id serial PRIMARY KEY, grid int[], price numeric(4,1), at time)")
    counts = []
    for rows in ["('{{1}}', 'NaN', '24:00'), ('{1}', 'NaN', NULL)", "('{{1}}', 1, '24:00')", "('{1}', 1, '23:00')"]:
        empty_db(f"INSERT INTO t (grid, price, at) VALUES {rows}")
        counts.append(pipe.drain().get("exact_values", 0))
    assert counts == [4, 2, 0]


def test_a_load_in_ranges_counts_them_once(db, pipe, lake):
    db("ALTER TABLE t ADD price numeric(4,1)")
    price = "CASE WHEN n % 1000 = 0 THEN 'NaN'::numeric END"
    db(f"INSERT INTO t SELECT n, repeat('x', 1500), {price} FROM generate_series(1, 14000) n")
    report = pipe.run("init", workers=2)
    assert len(lake.base_files()) >= 2 and (report["exact_values"], pipe.drain().get("exact_values", 0)) == (14, 0)


def test_a_table_too_wide_for_athena_with_its_exact_values_gets_a_query_without_them(db, pipe):
    db("ALTER TABLE t " + ", ".join(f"ADD amount_{number} numeric(12,2)" for number in range(300)))
    for key in range(2):
        db(f"INSERT INTO t VALUES ({key})")
        pipe.drain()
    trino = pipe.run("sql", "t", dialect="trino")["sql"]
    assert len(trino) < 250_000 and "__exact" not in trino and "__exact" in pipe.run("sql", "t")["sql"]

"""Glue says what the files hold, and but for the current tables is written only when that changes."""

import json

import pyarrow.parquet
import pytest

from harness.current import from_source
from harness.iceberg_tables import in_glue, rows_of

HIVE_TYPES = {
    "int32": "int",
    "int64": "bigint",
    "string": "string",
    "decimal128(8, 2)": "decimal(8,2)",
    "date32[day]": "date",
    "time64[us]": "bigint",
    "timestamp[us, tz=UTC]": "timestamp",
    "extension<arrow.uuid>": "binary",
    "list<element: string>": "array<string>",
}


def columns(table):
    return [(column["Name"], column["Type"]) for column in table["StorageDescriptor"]["Columns"]]


def tables(glue, name):
    return {table["Name"]: table for table in glue.get_tables(DatabaseName=name)["TableList"]}


def calls(proxy, service):
    return [request for request in proxy.requests if request.service == service]


def test_glue_names_the_files_columns_with_their_types(db, cloud, s3_lake, glue, name):
    db('ALTER TABLE t ADD "V" text, ADD "v-1" text, ADD v_1 text, ADD n numeric(8,2), ADD d date, ADD tm time')
    db("ALTER TABLE t ADD z timestamptz, ADD u uuid, ADD a text[]")
    cloud.drain()
    db("INSERT INTO t VALUES (1, 'a', 'b', 'c', 'd')")
    cloud.drain()
    assert s3_lake.changes("v", "V_2", "v_1_2", "v_1") == [("I", "a", "b", "c", "d")]
    found = tables(glue, name)
    file = s3_lake.delta_files()[0]
    in_file = [(field.name.lower(), HIVE_TYPES[str(field.type)]) for field in pyarrow.parquet.read_schema(file)]
    assert columns(found["t__changes"]) == in_file
    assert found["t__changes"]["StorageDescriptor"]["Location"] == f"s3://{name}/cdc/app/public.t/deltas/"
    as_values = [(column, "string" if column in ("tm", "u") else kind) for column, kind in in_file[:11]]
    assert columns(found["t"]) == columns(found["t__base"]) == [*as_values, ("__exact", "string")]
    assert columns(found["t__current"]) == [*columns(found["t"]), ("__changed_at", "timestamp")]


def test_a_name_in_the_change_log_keeps_a_type_that_reads_all_its_files(db, cloud, s3_lake, glue, name):
    db("ALTER TABLE t ADD n int")
    for statement in ["ALTER n TYPE int", "ALTER n TYPE bigint, ALTER v TYPE date USING NULL"]:
        db(f"ALTER TABLE t {statement}")
        cloud.drain()
        db("INSERT INTO t SELECT count(*) FROM t")
        cloud.drain()
    found = tables(glue, name)
    assert columns(found["t__changes"])[:4] == [("id", "int"), ("v", "string"), ("n", "bigint"), ("v_2", "date")]
    assert columns(found["t"]) == [("id", "int"), ("v", "date"), ("n", "bigint")]


def test_new_rows_write_only_the_current_table_and_its_view(db, cloud, proxy):
    db("CREATE TABLE quiet (id int PRIMARY KEY)")
    cloud.drain()
    proxy.requests.clear()
    for row in range(3):
        db(f"INSERT INTO t VALUES ({row})")
        cloud.drain()
    writes = [json.loads(request.body) for request in calls(proxy, "glue") if request.is_write]
    assert [write["TableInput"]["Name"] for write in writes] == ["t__current", "t"] * 3
    assert all(write["SkipArchive"] and write["VersionId"] for write in writes)
    proxy.requests.clear()
    cloud.drain()
    assert calls(proxy, "glue") == []


def test_without_current_tables_glue_is_written_for_a_new_column_and_never_for_new_rows(db, cloud, glue, proxy, name):
    cloud = cloud.but(freshness="off")
    cloud.drain()
    proxy.requests.clear()
    for row in range(20):
        db(f"INSERT INTO t VALUES ({row})")
        cloud.drain()
    assert calls(proxy, "glue") == []
    db("ALTER TABLE t ADD n bigint", "INSERT INTO t VALUES (99)")
    cloud.drain()
    writes = [json.loads(request.body) for request in calls(proxy, "glue") if request.is_write]
    assert writes and all(write["SkipArchive"] and write["VersionId"] for write in writes)
    assert ("n", "bigint") in columns(tables(glue, name)["t__changes"])


def test_an_idle_window_writes_only_twice_and_only_to_dynamodb(db, cloud, proxy):
    cloud.drain()
    db("CREATE TABLE noise AS SELECT generate_series(1, 1000)")
    proxy.requests.clear()
    assert cloud.drain()["status"] == "caught_up"
    assert [request.service for request in proxy.requests if request.is_write] == ["dynamodb", "dynamodb"]


def test_tables_whose_names_collide_in_glue_stay_distinct(db, cloud, glue, name):
    db("CREATE SCHEMA a", *(f"CREATE TABLE {t} (id int PRIMARY KEY)" for t in ['"T"', "a.b", "a_b", "t__base"]))
    cloud.drain()
    logs = [table for table in tables(glue, name).values() if table["Name"].endswith("__changes")]
    assert sorted(log["Parameters"]["tidegate.table"] for log in logs) == [
        "a.b",
        "public.T",
        "public.a_b",
        "public.t",
        "public.t__base",
    ]
    assert len(tables(glue, name)) == 20


def test_catalog_register_repairs_what_is_missing(db, cloud, aws, glue, name):
    db("INSERT INTO t VALUES (1, 'a')")
    cloud.drain()
    glue.delete_table(DatabaseName=name, Name="t__base")
    assert cloud.run("catalog", "register", source=None) == {"tables": 4, "written": 1}
    glue.delete_table(DatabaseName=name, Name="t__current")
    # The view is written too, for the new snapshot.
    assert cloud.run("catalog", "register", source=None) == {"tables": 4, "written": 2}
    assert rows_of(in_glue(aws, name)) == from_source(db)
    assert cloud.run("catalog", "register") == {"tables": 4, "written": 0}


@pytest.mark.parametrize("table", ["t__changes", "t__current"])
def test_anothers_glue_table_is_never_replaced(db, cloud, glue, name, table):
    glue.create_database(DatabaseInput={"Name": name})
    glue.create_table(DatabaseName=name, TableInput={"Name": table, "Description": "theirs"})
    assert "does not describe the lake" in cloud.refused()
    assert "StorageDescriptor" not in tables(glue, name)[table]


def test_a_glue_outage_does_not_keep_the_log_from_draining(db, cloud, s3_lake, glue, proxy, name):
    cloud.drain()
    db("ALTER TABLE t ADD n int", "INSERT INTO t VALUES (1)")
    end = db.log_end()
    proxy.before = lambda request: 500 if request.service == "glue" else None
    assert f"glue://{name}" in cloud.refused()
    assert db.confirmed() >= end
    proxy.behave()
    cloud.drain()
    assert s3_lake.changes() == [("I", 1)] and ("n", "int") in columns(tables(glue, name)["t__changes"])

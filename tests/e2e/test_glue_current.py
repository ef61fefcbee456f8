"""With Glue, each table's current rows are the Iceberg table `<name>__current`, which other engines may commit to."""

import json
from datetime import time

import pytest

from harness.current import from_source
from harness.iceberg_tables import in_glue, rows_of

A, B, C = (f"{digit * 8}-0000-4000-8000-00000000000{digit}" for digit in "a1f")


def drain_after(db, pipe, *statements):
    db(*statements)
    return pipe.drain()


def names_in(glue, database):
    return sorted(table["Name"] for table in glue.get_tables(DatabaseName=database)["TableList"])


def is_commit(request):
    return request.target == "AWSGlue.UpdateTable" and json.loads(request.body)["TableInput"]["Name"] == "t__current"


def at_first_commit(action):
    """A hook for the proxy, and the list of the commits that it has seen."""
    commits = []

    def hook(request):
        if is_commit(request):
            commits.append(request)
            return action() if len(commits) == 1 else None

    return hook, commits


def hang_up():
    raise ConnectionError


def test_it_is_current_after_each_window_and_the_folder_has_no_table(db, cloud, s3_lake, aws, name):
    states = []
    for statement in [
        "INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 20) n",
        "UPDATE t SET v = 'new' WHERE id < 4; DELETE FROM t WHERE id = 5",
        "UPDATE t SET id = 100 WHERE id = 2; INSERT INTO t VALUES (5, NULL)",
        "ALTER TABLE t ADD n int DEFAULT 7; UPDATE t SET n = 1 WHERE id = 8",
        "ALTER TABLE t RENAME v TO w; DELETE FROM t WHERE id = 9",
        "ALTER TABLE t DROP n; DELETE FROM t WHERE id = 10",
        "TRUNCATE t; INSERT INTO t VALUES (8, 'again')",
        "DELETE FROM t",
    ]:
        assert drain_after(db, cloud, statement)["status"] == "caught_up"
        states.append(from_source(db))
        assert rows_of(in_glue(aws, name)) == states[-1], statement
    table = in_glue(aws, name)
    assert [rows_of(table, snapshot.snapshot_id) for snapshot in table.snapshots()] == states
    assert table.location() == f"s3://{name}/cdc/app/public.t/current"
    assert not [path for path in s3_lake.objects() if path.startswith(("public.t/data/", "public.t/metadata/"))]


def test_uuids_and_times_are_text_as_keys_and_as_values(empty_db, cloud, aws, name):
    db = empty_db

    def in_source(columns):
        """As in the rest of the lake, 24:00 is NULL in its column, and its text is in `__exact`."""
        for values in db(f"SELECT {', '.join(f'{column}::text' for column in columns)} FROM t"):
            row = dict(zip(columns, values, strict=True))
            exact = {column: text for column, text in row.items() if text == "24:00:00"}
            times = {column: text for column, text in row.items() if text and ":" in text and column not in exact}
            row |= {column: time.fromisoformat(text).isoformat("microseconds") for column, text in times.items()}
            yield row | dict.fromkeys(exact) | {"__exact": exact}

    def check():
        table, columns = in_glue(aws, name), from_source(db, "t LIMIT 0")[0]
        assert {str(table.schema().find_type(column)) for column in columns} == {"string"}
        rows = table.scan().to_arrow().drop_columns("__changed_at").to_pylist()
        found = [row | {"__exact": json.loads(row["__exact"] or "{}")} for row in rows]
        assert sorted(found, key=repr) == sorted(in_source(columns), key=repr)

    db("CREATE TABLE t (id uuid, at time, other uuid, until time, PRIMARY KEY (id, at))")
    for statement in [
        f"INSERT INTO t VALUES ('{A}', '24:00', '{B}', '24:00'), ('{A}', '00:00', NULL, '01:02:03.000004')",
        f"INSERT INTO t VALUES ('{B}', '24:00', '{C}', '12:00'), ('{C}', '23:59:59.999999', '{A}', '24:00')",
        f"UPDATE t SET other = '{C}', until = NULL WHERE id = '{A}' AND at = '24:00'",
        f"ALTER TABLE t ADD owner uuid DEFAULT '{B}', ADD opens time DEFAULT '09:00'; DELETE FROM t WHERE id = '{B}'",
        "ALTER TABLE t ADD closes time DEFAULT '24:00'; UPDATE t SET opens = '08:00:00.5' WHERE at = '00:00'",
        f"UPDATE t SET at = '24:00', closes = '17:30' WHERE id = '{C}'",
        f"DELETE FROM t WHERE id = '{A}' AND at = '24:00'",
    ]:
        db(statement)
        cloud.catch_up()
        check()
    cloud.run("compact", purge=True)
    check()
    drain_after(db, cloud, "DELETE FROM t WHERE at = '24:00'")
    check()


def test_it_follows_a_rename_and_goes_with_a_drop(db, cloud, s3_lake, aws, glue, name):
    drain_after(db, cloud, "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    drain_after(db, cloud, "ALTER TABLE t RENAME TO u", "DELETE FROM u WHERE id = 1")
    assert rows_of(in_glue(aws, name, "u")) == from_source(db, "u")
    assert [table for table in names_in(glue, name) if table.endswith("__current")] == ["u__current"]
    drain_after(db, cloud, "DROP TABLE u")
    assert not [table for table in names_in(glue, name) if not table.endswith("__changes")]
    drain_after(db, cloud, "CREATE TABLE u (k text PRIMARY KEY)", "INSERT INTO u VALUES ('other')")
    assert rows_of(in_glue(aws, name, "u")) == from_source(db, "u")


def test_two_tables_that_swap_names_swap_rows(db, cloud, aws, name):
    db("CREATE TABLE u (id int PRIMARY KEY, n int)")
    drain_after(db, cloud, "INSERT INTO t VALUES (1, 'a')", "INSERT INTO u VALUES (2, 3)")
    drain_after(db, cloud, "ALTER TABLE t RENAME TO x; ALTER TABLE u RENAME TO t; ALTER TABLE x RENAME TO u")
    for statement in ["SELECT", "UPDATE t SET n = 4; UPDATE u SET v = 'b'"]:
        drain_after(db, cloud, statement)
        for table in "tu":
            assert rows_of(in_glue(aws, name, table)) == from_source(db, table)


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("fault", [lambda: 500, hang_up], ids=["500", "no reply"])
def test_a_commit_that_seems_to_fail_makes_one_snapshot(empty_db, cloud, proxy, aws, name, moment, fault):
    """With no key, a change that was applied twice would show."""
    db = empty_db
    drain_after(db, cloud, "CREATE TABLE t (n int)", "ALTER TABLE t REPLICA IDENTITY FULL", "INSERT INTO t VALUES (1)")
    hook, commits = at_first_commit(fault)
    setattr(proxy, moment, hook)
    assert drain_after(db, cloud, "INSERT INTO t VALUES (1), (2)")["status"] == "caught_up"
    cloud.drain()
    table = in_glue(aws, name)
    assert commits and rows_of(table) == from_source(db) and len(table.snapshots()) == 2


@pytest.mark.parametrize("is_race", [False, True], ids=["between windows", "just before ours"])
def test_another_engines_commit_is_kept(db, cloud, proxy, aws, name, is_race):
    drain_after(db, cloud, "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    first, tagged = from_source(db), in_glue(aws, name).current_snapshot().snapshot_id

    def commit():
        in_glue(aws, name).transaction().set_properties(team="finance").commit_transaction()
        in_glue(aws, name).manage_snapshots().create_tag(tagged, "audit").commit()

    if is_race:
        proxy.before, _ = at_first_commit(commit)
    else:
        commit()
    drain_after(db, cloud, "UPDATE t SET v = 'c' WHERE id = 1")
    assert len(in_glue(aws, name).snapshots()) == 2
    cloud.run("compact", keep_replaced="0s", keep_changes="0s")
    table = in_glue(aws, name)
    assert rows_of(table) == from_source(db) and table.properties["team"] == "finance"
    assert rows_of(table, table.snapshot_by_name("audit").snapshot_id) == first


def test_while_glue_is_down_the_log_drains_and_the_table_catches_up_afterwards(db, cloud, s3_lake, proxy, aws, name):
    drain_after(db, cloud, "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    before = from_source(db)
    proxy.before = lambda request: 500 if request.service == "glue" else None
    for statement in ["UPDATE t SET v = 'c' WHERE id = 1", "DELETE FROM t WHERE id = 2"]:
        db(statement)
        end = db.log_end()
        assert f"glue://{name}" in cloud.refused()
        assert db.confirmed() >= end
    assert s3_lake.changes() == [("U", 1), ("D", 2)] and rows_of(in_glue(aws, name)) == before
    status = cloud.tables()["public.t"]["iceberg"]
    assert (status["is_current"], status["trailing_changes"]) == (False, 2) and "glue://" in status["last_error"]
    proxy.behave()
    assert cloud.drain()["changes"] == 0
    table = in_glue(aws, name)
    assert rows_of(table) == from_source(db) and len(table.snapshots()) == 2
    status = cloud.tables()["public.t"]["iceberg"]
    assert (status["is_current"], status["last_error"]) == (True, None)


@pytest.mark.parametrize(
    ("table", "metadata"),
    [("t", "public.t/current/metadata"), ("t__current", "eu/public.t/current/metadata")],
    ids=["a user's name for the lake's table", "a lake within the lake"],
)
def test_anothers_iceberg_table_under_the_lakes_prefix_is_left_alone(db, cloud, glue, name, table, metadata):
    parameters = {"table_type": "ICEBERG", "metadata_location": f"s3://{name}/cdc/app/{metadata}/1.metadata.json"}
    glue.create_database(DatabaseInput={"Name": name})
    glue.create_table(DatabaseName=name, TableInput={"Name": table, "Parameters": parameters})
    assert f"{name}/{table} exists and does not describe" in cloud.refused()
    assert glue.get_table(DatabaseName=name, Name=table)["Table"]["Parameters"] == parameters

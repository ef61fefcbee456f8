"""Values under a rule, and tables that a pattern was meant for, do not leave by another name."""

import pytest

from harness.doctor import diagnose
from harness.lake import skipped
from harness.planted import SECRET, files_with_secret, has_secret

RULE = "public.users.ssn=exclude"
FILL = "INSERT INTO {} SELECT * FROM users"
COPIES = {
    "the same shape": ["CREATE TABLE other (LIKE users INCLUDING ALL)", FILL.format("other")],
    "a migrated shape": [
        "CREATE TABLE other (LIKE users INCLUDING ALL)",
        FILL.format("other"),
        "ALTER TABLE other DROP city, ADD zip int",
    ],
    "the row type": [
        "CREATE TABLE other (id serial PRIMARY KEY, r users)",
        "INSERT INTO other (r) SELECT users FROM users",
    ],
    "the row type within another": [
        "CREATE TYPE batch AS (rows users[])",
        "CREATE TABLE other (id serial PRIMARY KEY, b batch)",
        "INSERT INTO other (b) SELECT ROW(array_agg(users))::batch FROM users",
    ],
}
both_targets = pytest.mark.parametrize("target", ["lake", "stdout"])


@pytest.fixture
def users(empty_db):
    empty_db("CREATE TABLE users (id int PRIMARY KEY, ssn text, name text, city text)")
    empty_db(f"INSERT INTO users VALUES (1, '{SECRET}', 'Ada', 'Rome')")
    return empty_db


def drain_in_secret(pipe):
    done = pipe.attempt("drain")
    assert done.returncode == 0, done.stderr
    assert not has_secret([done.stdout, done.stderr]) and files_with_secret(pipe.folder) == []


@both_targets
@pytest.mark.parametrize("publication", [[], ["CREATE PUBLICATION p FOR ALL TABLES"]], ids=["ours", "all tables"])
def test_the_work_tables_of_online_rebuilds_are_left_out(users, pipe, target, publication):
    pipe = pipe.but(columns=RULE, target=target)
    users("CREATE SCHEMA repack", "CREATE TABLE repack.log_1 (id serial PRIMARY KEY, row text)", *publication)
    users("CREATE TABLE pgosc_st_users_1a (LIKE users INCLUDING ALL)", FILL.format("pgosc_st_users_1a"))
    for _ in range(2):
        users("INSERT INTO repack.log_1 (row) SELECT users::text FROM users")
        drain_in_secret(pipe)
    reasons = {table["table"]: table["reason"] for table in pipe.run("discover")["tables"]}
    assert "pg_repack" in reasons["repack.log_1"] and "pg-osc" in reasons["public.pgosc_st_users_1a"]
    named = pipe.run("discover", tables="users,repack.log_1")["tables"]
    assert [table["table"] for table in named if table["status"] == "include"] == ["public.users", "repack.log_1"]


@both_targets
@pytest.mark.parametrize("copy", COPIES)
def test_a_new_copy_of_a_ruled_table_is_held_back_until_it_has_a_rule(users, pipe, target, copy):
    pipe = pipe.but(columns=RULE, target=target)
    users("CREATE PUBLICATION p FOR ALL TABLES")
    pipe.drain()
    users(*COPIES[copy])
    drain_in_secret(pipe)
    reason = skipped(pipe.drain())["public.other"]
    assert "held back" in reason and "public.users" in reason
    assert pipe.run("discover")["tables"][0]["reason"] == reason
    column = reason.split("or give ")[1].split()[0]
    report = pipe.drain(columns=[RULE, f"{column}=mask"])
    assert (report["skipped_tables"], report["snapshot_rows"]) == ([], 1)


@both_targets
@pytest.mark.parametrize("copy", ["the same shape", "the row type"])
def test_a_copy_that_came_and_went_between_two_windows_lets_nothing_out(users, pipe, target, copy):
    pipe = pipe.but(columns=RULE, target=target)
    users("CREATE PUBLICATION p FOR ALL TABLES")
    pipe.drain()
    users(*COPIES[copy], "DROP TABLE other")
    drain_in_secret(pipe)


@both_targets
def test_a_copy_that_is_cleaned_by_dropping_the_column_arrives_without_it(users, pipe, target):
    pipe = pipe.but(columns=RULE, target=target)
    users("CREATE PUBLICATION p FOR ALL TABLES")
    pipe.drain()
    users(*COPIES["the same shape"], "ALTER TABLE other DROP ssn")
    drain_in_secret(pipe)
    report = pipe.run("status")["last_window"]["report"]
    assert (report["skipped_tables"], report["snapshot_rows"]) == ([], 1)


def test_a_table_that_only_shares_a_columns_name_is_captured(users, pipe):
    pipe.drain(columns=RULE)
    users("CREATE TABLE taxes (id int PRIMARY KEY, ssn text, year int)", "INSERT INTO taxes VALUES (1)")
    assert pipe.drain(columns=RULE)["snapshot_rows"] == 1


@pytest.mark.parametrize("pattern", ["public.secret_.*", r"public\.secret_.+"])
def test_a_table_that_a_regular_expression_would_exclude_is_held_back(db, pipe, lake, pattern):
    db("CREATE TABLE secret_a (id int PRIMARY KEY)", "INSERT INTO secret_a VALUES (1)")
    pipe = pipe.but(exclude=pattern)
    report = pipe.drain()
    assert list(lake.manifest()["tables"]) == ["public.t"]
    assert "`public.secret_*`" in skipped(report)["public.secret_a"]
    assert "`public.secret_*`" in diagnose(pipe, "warning")["source.held_back"]["message"]


@pytest.mark.parametrize("pattern", ["public.secrest", "public.secrte*"])
def test_a_pattern_that_excludes_nothing_is_named_with_the_nearest_table(db, pipe, pattern):
    db("CREATE TABLE secrets (id int PRIMARY KEY)")
    pipe = pipe.but(exclude=pattern)
    assert "`public.secrets`" in diagnose(pipe, "warning")["source.patterns"]["fix"]
    for _ in range(2):
        assert f"{pattern}, so that pattern excludes nothing" in pipe.attempt("drain").stderr


def test_the_same_holds_for_collections(mongo, tidegate, lake):
    pipe = tidegate.but(source=mongo.url(), target="lake", exclude="app.secret_.*")
    mongo.app.secret_a.insert_one({"_id": 1})
    report = pipe.drain()
    mongo.app.secret_b.insert_one({"_id": 1})
    assert list(skipped(pipe.drain())) == ["app.secret_a", "app.secret_b"] and lake.manifest()["tables"] == {}
    assert "`app.secret_a`" in report["warnings"][0] and "source.patterns" in diagnose(pipe, "warning")

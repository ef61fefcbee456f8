"""Column rules on Postgres: what reaches each target, and what DDL and changes of the rules do."""

import json

import pytest

from harness.current import from_view
from harness.planted import KEY, SECRET, files_with_secret, has_secret, hashed, quietly
from harness.served import Served
from servers import wait_until

RULES = ["public.users.ssn=exclude", "public.users.email=hash", "public.users.pin=mask", "public.users.story=hash"]
LONG = f"'{SECRET}' || (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)"


@pytest.fixture
def users(empty_db):
    empty_db(
        "CREATE TABLE users (id int PRIMARY KEY, ssn text NOT NULL, email text, pin bytea, name text)",
        f"ALTER TABLE users ALTER ssn SET DEFAULT '{SECRET}0'",
        f"INSERT INTO users VALUES (1, '{SECRET}1', '{SECRET}@a', '{SECRET}', 'Ada'), (2, DEFAULT, NULL, NULL, 'Bo')",
        f"ALTER TABLE users ADD story text DEFAULT '{SECRET}s', REPLICA IDENTITY FULL",
    )
    return empty_db


@pytest.fixture
def ruled(pipe):
    return pipe.but(columns=RULES, hash_key=KEY)


def write_everything(db):
    db(
        f"INSERT INTO users VALUES (3, '{SECRET}3', '{SECRET}@c', '{SECRET}', 'Cy', {LONG})",
        f"UPDATE users SET email = '{SECRET}@b' WHERE id = 2",
        "UPDATE users SET id = 4 WHERE id = 3",
        "DELETE FROM users WHERE id = 1",
    )


def expected(db):
    rows = db("SELECT id, email, pin, name, story FROM users ORDER BY id")
    return [(key, mail and hashed(mail), pin and "****", name, hashed(story)) for key, mail, pin, name, story in rows]


def test_no_planted_value_is_in_a_lake_a_checkpoint_a_log_or_a_page(users, ruled, lake):
    for command in ["discover", "doctor", "config", "drain"]:
        quietly(ruled, command)
    assert from_view(ruled, "users") == (["id", "email", "pin", "name", "story"], expected(users))
    write_everything(users)
    for command in ["drain", "verify", "compact", "verify", "status"]:
        quietly(ruled, command)
    assert from_view(ruled, "users")[1] == expected(users)
    served = Served(ruled, log_level="trace")
    users(f"ALTER TABLE users ALTER ssn SET DEFAULT '{SECRET}9'", "INSERT INTO users (id) VALUES (5)")
    wait_until(lambda: len(lake.current("public.users")) == 3, "the row arrives")
    assert not has_secret([served.ask(path) for path in ["/", "/status.json", "/metrics"]] + [served.stop()])
    assert files_with_secret(ruled.folder) == []


def test_no_planted_value_is_on_aws(users, cloud, s3_lake, aws, glue, name):
    ruled = cloud.but(columns=RULES, hash_key="secretsmanager://" + name)
    aws.client("secretsmanager").create_secret(Name=name, SecretString=KEY + "\n")
    quietly(ruled, "drain")
    write_everything(users)
    for command in ["drain", "compact", "verify"]:
        quietly(ruled, command)
    assert s3_lake.current("public.users") == expected(users) and files_with_secret(s3_lake.root) == []
    tables = glue.get_tables(DatabaseName=name)["TableList"]
    assert not has_secret([aws.client("dynamodb").scan(TableName=name)["Items"], tables])
    assert tables and "ssn" not in json.dumps(tables, default=str)


@pytest.mark.parametrize("broker", ["kafka", "nats"])
def test_no_planted_value_is_in_a_message(users, ruled, request, broker):
    reader = request.getfixturevalue(broker)
    ruled = ruled.but(**reader.options)
    quietly(ruled, "drain")
    write_everything(users)
    quietly(ruled, "drain")
    records = [record for record in reader.records() if record.topic.endswith("users")]
    assert not has_secret(reader.records()) and files_with_secret(ruled.folder) == []
    [update] = [record.value for record in records if record.value and record.value["op"] == "u"]
    assert update["before"] == {"id": 2, "email": None, "pin": None, "name": "Bo", "story": hashed(SECRET + "s")}
    assert update["after"] == update["before"] | {"email": hashed(SECRET + "@b")}


@pytest.mark.parametrize("options", [{"set": "value.converter.schemas.enable=true"}, {"format": "librarian"}])
def test_no_planted_value_is_in_a_schema_or_another_format(users, ruled, options):
    ruled = ruled.but(target="stdout", **options)
    quietly(ruled, "drain")
    write_everything(users)
    assert hashed(SECRET + "@c") in quietly(ruled, "drain").stdout


def test_tail_obeys_the_rules(users, ruled):
    tail = ruled.spawn("tail")
    assert "watching" in tail.stderr.readline()
    users(f"INSERT INTO users VALUES (3, '{SECRET}', '{SECRET}', '{SECRET}', 'Cy', NULL)")
    shown = json.loads(tail.stdout.readline())["after"]
    assert shown == {"id": "3", "email": hashed(SECRET), "pin": "****", "name": "Cy", "story": None}


def test_an_error_names_a_row_by_its_hashed_key(empty_db, pipe, nats):
    empty_db("CREATE TABLE t (id text PRIMARY KEY, v text)")
    ruled = pipe.but(columns="t.id=hash", hash_key=KEY, **nats.options)
    ruled.drain()
    empty_db(f"INSERT INTO t VALUES ('{SECRET}', repeat('x', 3000000))")
    assert hashed(SECRET) in quietly(ruled, "drain", code=1).stderr
    assert files_with_secret(ruled.folder) == []


def has_loaded_rows(pipe):
    status = pipe.attempt("status")
    return status.returncode == 0 and any(
        (it["progress"] or {}).get("rows") for it in json.loads(status.stdout)["tables"]
    )


@pytest.mark.parametrize("target", ["lake", "nats"])
def test_a_load_with_a_hashed_key_resumes_and_joins(empty_db, pipe, request, target):
    empty_db("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t SELECT generate_series(1, 900)")
    empty_db("CREATE TABLE u (id int PRIMARY KEY, t bigint)", "INSERT INTO u VALUES (1, 7)")
    reader = request.getfixturevalue(target)
    ruled = pipe.but(columns=["t.id=hash", "u.t=hash"], hash_key=KEY, **reader.options)
    first = ruled.spawn("init", max_rows_per_second=200, flush_rows=20)
    wait_until(lambda: has_loaded_rows(ruled), "the load has begun")
    first.terminate()
    assert first.wait() == 0
    assert 0 < ruled.run("init")["snapshot_rows"] < 901
    if target == "lake":
        keys, reference = [row[0] for row in reader.current()], reader.current("public.u")[0][1]
    else:
        *rows, last = [record.value["after"] for record in reader.records()]
        keys, reference = [row["id"] for row in rows], last["t"]
    assert sorted(keys) == sorted(hashed(key) for key in range(1, 901)) and reference == hashed(7)


def test_verify_finds_a_difference_under_the_rules_and_needs_the_key(users, ruled, pipe):
    ruled.drain()
    [(publication,)] = users("SELECT pubname FROM pg_publication_tables")
    users(
        f"ALTER PUBLICATION {publication} DROP TABLE users",
        f"UPDATE users SET email = '{SECRET}!', ssn = 'x' WHERE id = 1",
    )
    [table] = json.loads(quietly(pipe, "verify", hash_key=KEY, code=1).stdout)["tables"]
    assert table["differences"] == [{"kind": "altered", "key": "(id)=(1)", "columns": ["email"]}]
    assert "another key" in ruled.refused("verify", hash_key="other", code=2)
    assert "Set hash_key" in pipe.refused("verify", code=2)


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("public.users.emial=mask", "matches nothing"),
        ("public.user.email=mask", "matches nothing"),
        ("*.card=exclude", "matches nothing"),
        ("public.users.id=mask", "part of the key"),
        ("public.users.email=hash", "Set hash_key"),
        ("public.users.email=scramble", "exclude, mask, hash or keep"),
        ("*.*.emial=mask", "matches nothing"),
        ("email=mask", "schema.table.column"),
    ],
)
def test_a_wrong_rule_is_refused_before_there_is_a_slot(users, pipe, rule, words):
    for command in ["drain", "discover", "tail"]:
        assert words in pipe.refused(command, columns=rule, code=2)
    assert users("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()") == [(0,)]


def test_discover_shows_the_rules_of_the_file(users, pipe):
    users("CREATE TABLE held (id int PRIMARY KEY, card text)")
    (pipe.folder / "tidegate.yml").write_text(
        "columns: {public.users.ssn: exclude, '*.email': hash, held.card: mask}\nhash_key: ${KEY}\nexclude: [held]\n"
    )
    pipe = pipe.but({"KEY": KEY})
    columns = {table["table"]: table["columns"] for table in pipe.run("discover")["tables"]}
    assert columns == {"public.users": {"ssn": "exclude", "email": "hash"}, "public.held": {}}
    assert "public.users ssn exclude" in " ".join(pipe.attempt("discover", json=None).stdout.split())


@pytest.mark.parametrize("target", ["lake", "stdout"])
@pytest.mark.parametrize(
    ("changes", "rules"),
    [
        (["RENAME v TO w"], ["t.w=exclude"]),
        (["RENAME v TO x", "RENAME x TO w"], ["t.w=exclude"]),
        (["RENAME v TO w", "ADD v text"], ["t.w=exclude", "t.v=exclude"]),
        (["RENAME TO u"], ["u.v=exclude"]),
        (["DROP v"], []),
    ],
)
def test_a_rename_stops_the_pipeline_and_the_backlog_keeps_its_rule(db, pipe, target, changes, rules):
    pipe, table = pipe.but(target=target), "t"
    quietly(pipe, "drain", columns="t.v=exclude")
    db(f"INSERT INTO t VALUES (0, '{SECRET}')")
    for number, change in enumerate(changes, 1):
        db(f"ALTER TABLE {table} {change}")
        table, value = "u" if "TO u" in change else table, "" if "DROP" in change else f", '{SECRET}'"
        db(f"INSERT INTO {table} VALUES ({number}{value})")
    stopped = pipe.attempt("drain", columns="t.v=exclude")
    assert stopped.returncode != 0 and "nothing was delivered" in stopped.stderr and not stopped.stdout
    shown = quietly(pipe, "init", columns=rules).stdout
    delivered = [json.loads(line)["key"]["id"] for line in shown.splitlines()] if target == "stdout" else None
    delivered = delivered or [key for (key,) in from_view(pipe, table)[1]]
    assert set(delivered) == set(range(len(changes) + 1)) and files_with_secret(pipe.folder) == []


def test_a_rename_under_run_lets_nothing_out(db, pipe, lake):
    served = Served(pipe, columns="t.v=mask")
    served.wait_until("healthy")
    db("ALTER TABLE t RENAME v TO w", f"INSERT INTO t VALUES (1, '{SECRET}')")
    assert "public.t.w has no rule" in served.process.communicate()[1]
    pipe.drain(columns="t.w=mask")
    assert lake.current() == [(1, "****")] and files_with_secret(pipe.folder) == []


def test_a_forgotten_rule_stops_the_pipeline_and_keep_lifts_it(db, pipe, lake):
    db("INSERT INTO t VALUES (1, 'one')")
    pipe.drain(columns="t.v=exclude")
    assert "`public.t.v: keep`" in pipe.refused()
    assert "`public.t.v: keep`" in pipe.refused("resync", "--yes")
    assert "public.t.v has no rule" in pipe.attempt("doctor").stdout
    pipe.run("init", columns="t.v=keep")
    assert pipe.drain()["snapshot_rows"] == 0 and lake.current() == [(1, "one")]


@pytest.mark.parametrize("target", ["lake", "stdout"])
def test_a_rule_covers_partitions_and_heirs_whenever_they_come(empty_db, pipe, target):
    db, ruled = empty_db, pipe.but(columns=["t.v=mask", "p.v=mask"], target=target)
    db(
        "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY LIST (id)",
        "CREATE TABLE p (id int PRIMARY KEY, v text)",
    )
    db("CREATE TABLE one PARTITION OF t FOR VALUES IN (1)", f"INSERT INTO t VALUES (1, '{SECRET}')")
    quietly(ruled, "drain")
    db("CREATE TABLE two (v text, id int PRIMARY KEY)", "ALTER TABLE t ATTACH PARTITION two FOR VALUES IN (2)")
    db("CREATE TABLE gone PARTITION OF t FOR VALUES IN (3)", "CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (p)")
    db(f"INSERT INTO t VALUES (2, '{SECRET}'), (3, '{SECRET}')", f"INSERT INTO heir VALUES (4, '{SECRET}')")
    db("DROP TABLE gone")
    done = quietly(ruled, "init")
    if target == "lake":
        assert from_view(ruled, "t")[1] == [(1, "****"), (2, "****")]
        assert from_view(ruled, "heir")[1] == [(4, "****")]
    else:
        values = [json.loads(line)["value"] for line in done.stdout.splitlines()]
        rows = {(v["source"]["table"], v["after"]["id"], v["after"]["v"]) for v in values if v["after"]}
        assert rows == {("two", 2, "****"), ("gone", 3, "****"), ("heir", 4, "****")}
    db("ALTER TABLE t DETACH PARTITION one")
    assert "public.one.v has no rule" in ruled.refused()
    assert files_with_secret(pipe.folder) == []


def test_a_glob_covers_tables_and_columns_that_appear_later(db, pipe, lake):
    ruled = pipe.but(columns="*.v=hash", hash_key=KEY)
    db("CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO u VALUES (1)")
    ruled.drain()
    db(f"ALTER TABLE u ADD v text DEFAULT '{SECRET}'", "CREATE TABLE w (LIKE t INCLUDING ALL)")
    db(f"INSERT INTO u VALUES (2, '{SECRET}2')", f"INSERT INTO w VALUES (3, '{SECRET}3')")
    assert ruled.run("init")["snapshot_rows"] == 1
    assert from_view(ruled, "u")[1] == [(1, hashed(SECRET)), (2, hashed(SECRET + "2"))]
    assert lake.current("public.w") == [(3, hashed(SECRET + "3"))] and files_with_secret(pipe.folder) == []


def test_a_new_rule_reloads_and_purge_removes_the_older_files(users, pipe, ruled, lake):
    users("CREATE TABLE t (id int PRIMARY KEY)")
    pipe.drain()
    write_everything(users)
    users("INSERT INTO t VALUES (1)")
    pipe.drain()
    pipe.run("compact")
    users(f"UPDATE users SET ssn = '{SECRET}x'")
    pipe.drain()
    users(f"INSERT INTO users (id, email) VALUES (9, '{SECRET}')")

    assert "larger than --reload-limit" in ruled.drain(reload_limit=0)["skipped_tables"][0]["reason"]
    assert "its earlier load" in ruled.refused("compact", "--purge")
    ruled.run("resync", "users", "--yes")
    assert from_view(ruled, "users")[1] == expected(users) and files_with_secret(lake.root)
    ruled.run("compact", "--purge")
    assert files_with_secret(pipe.folder) == []
    assert from_view(ruled, "users")[1] == expected(users) and ruled.run("verify")["status"] == "equal"


def test_a_purge_of_one_table_leaves_the_history_of_the_others(users, pipe, ruled, lake):
    users("CREATE TABLE t (id int PRIMARY KEY)")
    pipe.drain()
    write_everything(users)
    users("INSERT INTO t VALUES (1)")
    pipe.drain()
    pipe.run("compact")
    assert ruled.run("init")["snapshot_rows"] == 2
    ruled.run("compact", "users", "--purge")
    assert files_with_secret(pipe.folder) == [] and lake.changes() == [("I", 1)]
    assert ruled.run("init", hash_key="another")["snapshot_rows"] == 2
    assert from_view(ruled, "users")[1][0][1] == hashed(SECRET + "@b", "another")


def test_readers_never_see_a_row_under_two_keys(empty_db, pipe):
    empty_db("CREATE TABLE t (id text PRIMARY KEY, v int)", "INSERT INTO t VALUES ('a', 1)")
    pipe.drain()
    empty_db("UPDATE t SET v = 2")
    ruled = pipe.but(columns="t.id=hash", hash_key=KEY)
    ruled.drain(reload_limit=0)
    assert from_view(ruled)[1] == [("a", 1)]
    ruled.run("resync", "t", "--yes")
    assert from_view(ruled)[1] == [(hashed("a"), 2)]


def test_a_purge_says_what_it_cannot_remove_yet(db, pipe, lake):
    db(f"INSERT INTO t VALUES (1, '{SECRET}')")
    pipe.drain()
    assert "no window has applied" in pipe.refused("compact", "--purge", columns="t.v=mask", code=2)
    db("CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u TABLE t; DROP TABLE t")
    ruled = pipe.but(columns="u.v=mask")
    ruled.run("init")
    assert [table["table"] for table in ruled.run("compact", "--purge")["skipped_tables"]] == ["public.t"]
    ruled.run("compact", "t", "--purge")
    assert files_with_secret(pipe.folder) == [] and lake.current("public.u") == [(1, "****")]
    db("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (2)")
    ruled.run("init")
    assert from_view(ruled)[1] == [(2,)]


def test_a_purge_reaches_what_a_table_had_under_its_former_name(db, pipe, lake):
    db(f"INSERT INTO t VALUES (1, '{SECRET}')")
    pipe.drain()
    db(f"INSERT INTO t VALUES (2, '{SECRET}')", "ALTER TABLE t RENAME TO u")
    ruled = pipe.but(columns="u.v=mask")
    ruled.run("init")
    assert ruled.run("compact", "--purge")["skipped_tables"] == []
    assert files_with_secret(pipe.folder) == [] and lake.current("public.u") == [(1, "****"), (2, "****")]


def test_a_table_that_is_made_anew_has_its_own_rules_and_no_others(db, pipe):
    db("CREATE TABLE u (id int PRIMARY KEY, v text)")
    pipe = pipe.but(target="stdout", hash_key=KEY)
    quietly(pipe, "drain", columns=["t.id=hash", "t.v=exclude"])
    db(f"INSERT INTO t VALUES (1, '{SECRET}')", "INSERT INTO u VALUES (2, 'plain')", "DROP TABLE t, u")
    db("CREATE TABLE t (id int PRIMARY KEY)", "CREATE TABLE u (id int PRIMARY KEY)")
    values = [json.loads(line)["value"] for line in quietly(pipe, "init", columns="t.id=hash").stdout.splitlines()]
    assert [value["after"] for value in values if value["op"] == "c"] == [{"id": hashed(1)}, {"id": 2, "v": "plain"}]


@pytest.mark.parametrize(
    ("statements", "unruled"),
    [
        (["CREATE TABLE x PARTITION OF p FOR VALUES IN (2)", "ALTER TABLE p DETACH PARTITION x"], "x.v"),
        (
            [
                "CREATE TABLE x (id int PRIMARY KEY, v text) PARTITION BY LIST (id)",
                "ALTER TABLE x ATTACH PARTITION t DEFAULT",
            ],
            "x.v",
        ),
        (["ALTER TABLE t ADD ssn text", "INSERT INTO t VALUES (1)", "ALTER TABLE t RENAME ssn TO x"], "t.x"),
    ],
)
def test_rows_that_move_out_from_under_their_rule_stop_the_pipeline(db, pipe, statements, unruled):
    db(
        "CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY LIST (id)",
        "CREATE TABLE t2 (id int PRIMARY KEY, ssn text)",
    )
    db("CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)", "CREATE TABLE t3 (id int PRIMARY KEY, v text)")
    ruled = pipe.but(columns=["p.v=mask", "t*.v=mask", "*.ssn=mask"])
    ruled.drain()
    db(*statements)
    assert f"public.{unruled} has no rule" in ruled.refused()
    assert ruled.run("init", columns=[*ruled.options["columns"], f"{unruled}=mask"])["status"] == "caught_up"


def test_a_rule_may_be_for_what_stays_in_anyway(db, pipe):
    db(
        "ALTER TABLE t ADD twice int GENERATED ALWAYS AS (id * 2) STORED",
        "CREATE TABLE held (id int PRIMARY KEY, pan text)",
    )
    assert pipe.drain(columns=["t.twice=mask", "*.pan=mask"], exclude="held")["status"] == "caught_up"


def test_padding_is_not_hashed_and_a_misspelt_address_is_no_key(empty_db, pipe, lake):
    empty_db("CREATE TABLE t (id char(5) PRIMARY KEY)", "INSERT INTO t VALUES ('ab')")
    assert "looks like an address" in pipe.refused(columns="t.id=hash", hash_key="secretsmanager:/name", code=2)
    pipe.drain(columns="t.id=hash", hash_key=KEY)
    assert lake.current() == [(hashed("ab"),)]

"""Commands, options, the configuration file, and what bad input is told."""

import pytest

from harness.binary import lsn
from harness.database import Database
from servers import free_port


def left_nothing(db):
    return not db("SELECT 1 FROM pg_replication_slots UNION ALL SELECT 1 FROM pg_publication")


def test_init_says_how_to_drop_its_slot_and_teardown_drops_it(db, pipe, lake):
    db("INSERT INTO t VALUES (1, 'a')")
    pipe = pipe.but(source=db.url(slot=None, publication=None), id="My-Shop")
    assert "pg_drop_replication_slot('tidegate_my_shop')" in pipe.attempt("init").stderr
    refusal = pipe.attempt("teardown")
    assert refusal.returncode == 2 and 'slot "tidegate_my_shop"' in refusal.stderr and not left_nothing(db)
    pipe.run("teardown", yes=True, target=None)
    assert left_nothing(db) and lake.current() == [(1, "a")]
    assert "has no pipeline" in pipe.refused("status")
    db("DELETE FROM t")
    assert "--adopt" in pipe.refused()
    pipe.drain(adopt=True)
    assert lake.current() == []


def test_status_needs_only_the_checkpoint_and_shows_more_with_more(db, pipe, tidegate, tmp_path):
    assert "has no pipeline" in tidegate.refused("status") and not list(tmp_path.iterdir())
    db("INSERT INTO t VALUES (1)")
    report = pipe.drain()
    status = tidegate.run("status")
    (table,) = status["tables"]
    assert (status["position"], table["table"], table["state"]) == (report["position"], "public.t", "streaming")
    assert "base_rows" not in table
    db("INSERT INTO t VALUES (2)")
    status = pipe.run("status")
    assert status["slot"]["lag_bytes"] > 0 and lsn(status["slot"]["confirmed_lsn"]) == lsn(report["position"])
    assert status["tables"][0]["base_rows"] == 1
    text = pipe.attempt("status", json=None).stdout
    assert "caught up; 0 changes and 1 snapshot rows" in text and "postgres:postgres" not in text


def test_discover_gives_each_decision_and_changes_nothing(db, pipe, tmp_path):
    db("CREATE TABLE nokey (a int)", "CREATE TABLE log (a int)", "CREATE TABLE other (id int PRIMARY KEY)")
    found = pipe.run("discover", tables="t,nokey", append_only="log")["tables"]
    assert [(line["table"], line["status"], line["key"], line["reason"][:21]) for line in found] == [
        ("public.log", "append_only", [], ""),
        ("public.nokey", "exclude", [], "it has no primary key"),
        ("public.other", "exclude", [], "not matched by --tabl"),
        ("public.t", "include", ["id"], ""),
    ]
    assert left_nothing(db) and not list(tmp_path.iterdir())


def test_version_prints_beside_a_broken_file(tidegate, tmp_path):
    (tmp_path / "tidegate.yml").write_text("[")
    assert tidegate.attempt("version", json=None).stdout.startswith("tidegate 0.")


def test_a_flag_beats_a_variable_which_beats_the_file(tidegate, tmp_path):
    (tmp_path / "tidegate.yml").write_text("id: from-file\n")
    assert '"from-file"' in tidegate.refused("status")
    tidegate = tidegate.but({"TIDEGATE_ID": "from-variable"})
    assert '"from-variable"' in tidegate.refused("status")
    assert '"from-flag"' in tidegate.refused("status", id="from-flag")


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_a_file_gives_the_same_pipeline_however_it_was_saved(db, tidegate, lake, tmp_path, saved):
    db("CREATE TABLE big (id int PRIMARY KEY)", "CREATE TABLE other (id int PRIMARY KEY)")
    db("INSERT INTO t VALUES (1); INSERT INTO big VALUES (1); INSERT INTO other VALUES (1)")
    text = """\
source: ${DATABASE_URL}  # from the environment
target: ./lake
tables:
  - public.t
  - &large big
snapshot:
  *large : never
flush_rows: "1000"
window: 30s
"""
    (tmp_path / "tidegate.yml").write_bytes(saved(text).encode())
    assert "the variable DATABASE_URL, which is not set" in tidegate.refused(code=2)
    assert tidegate.but({"DATABASE_URL": db.url()}).drain()["snapshot_rows"] == 1
    assert lake.current() == [(1, None)]
    assert db("SELECT tablename FROM pg_publication_tables ORDER BY 1") == [("big",), ("t",)]


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("id: a\n\ntabels: [t]\n", "unknown key `tabels` (did you mean `tables`?) at line 3"),
        ("id: a\nid: b\n", "`id` is given a second time at line 2"),
        ("window: 30\n", "`window` in tidegate.yml is not valid: `30` is not a duration with a unit"),
        ("tables: [a\nid: b\n", "line 2"),
        ("target: [a, b]\n", "`target` needs a single value"),
    ],
)
def test_a_mistake_in_the_file_is_located(tidegate, tmp_path, text, told):
    (tmp_path / "tidegate.yml").write_text(text)
    assert told in tidegate.refused(code=2)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"source": None}, "no source is set"),
        ({"target": None}, "no target is set"),
        ({"source": "mysql://me:hunter2@db/app"}, "write it as postgres://"),
        ({"source": "postgres://me:hunter2/x@db/app"}, "%2F"),
        ({"source": "postgres://me:hunter2@db:99999/app"}, "the port is not a number"),
        ({"source": "postgres://me:hunter2@db/app?sslmode=on"}, "sslmode must be"),
        ({"source": "postgres://me:hunter2@db/app?slot=My-Slot"}, "a slot's name"),
        ({"target": "s3:/bucket"}, "s3://bucket/prefix"),
        ({"target": "s3://key:hunter2@bucket"}, "AWS_*"),
        ({"target": "ftp://me:hunter2@host"}, "ftp:// is not supported"),
        ({"catalog": "glue://db"}, "only a lake on S3"),
        ({"checkpoint": "dynamodb://"}, "table's name"),
        ({"id": "a b"}, "--id is not valid"),
        ({"window": "0s"}, "the least is 1ms"),
        ({"lease": "999999999999y"}, "--lease is not valid"),
        ({"flush_rows": "many"}, "not a whole number"),
        ({"snapshot": "always"}, "neither initial nor never"),
        ({"config": "missing.yml"}, "cannot read missing.yml"),
        ({"tables": "tpyo"}, "matches no table"),
        ({"set": "decimal.handling.mode=string"}, "no effect on a lake"),
        ({"target": "stdout", "set": "decimal.handeling.mode=string"}, "Did you mean `decimal.handling.mode`?"),
        ({"target": "stdout", "set": "decimal.handling.mode=exact"}, "precise, double, string"),
        ({"target": "stdout", "set": "value.converter.replace.null.with.default=true"}, "supports false"),
        ({"target": "stdout", "set": "transforms=route"}, "transforms.route.type must be set"),
        ({"target": "kafka://127.0.0.1:1?acks=1"}, "tidegate sets acks itself"),
        ({"target": "kafka://127.0.0.1:1?lingre.ms=1"}, "lingre.ms"),
        ({"target": "kafka://me:hunter2/x@127.0.0.1:1"}, "%2F"),
        ({"target": "nats://hunter2@127.0.0.1:1/a.b"}, "a stream's name"),
        ({"target": "nats://127.0.0.1:1?retention=long"}, "retention must be"),
    ],
)
def test_a_wrong_option_gets_one_message_and_creates_nothing(db, pipe, lake, options, told):
    error = pipe.refused(code=2, **options)
    assert told in error and "hunter2" not in error
    assert left_nothing(db) and not lake.root.exists()


def test_a_stray_url_on_the_command_line_is_not_echoed(tidegate):
    done = tidegate.attempt("drain", "postgres://me:hunter2@db/app")
    assert done.returncode == 2 and "hunter2" not in done.stderr


def test_a_source_that_cannot_be_reached_or_entered_is_named(db, pipe):
    done = pipe.attempt("drain", source=db.url("postgres:hunter2"), log_level="trace")
    assert done.returncode == 1 and "password authentication failed" in done.stderr and "hunter2" not in done.stderr
    assert "Check the database's name" in pipe.refused(source=db.url().replace(db.name, "absent"))
    port = str(free_port())
    assert f"cannot connect to Postgres at 127.0.0.1:{port}" in pipe.refused(
        source=db.url().replace(str(db.server.port), port)
    )
    assert pipe.drain()["status"] == "caught_up"


def test_a_low_wal_level_gets_the_setting_that_fixes_it(own_postgres, tidegate):
    server = own_postgres(wal_level="replica")
    server.start()
    db = Database(server)
    assert "ALTER SYSTEM SET wal_level = logical" in tidegate.refused(source=db.url(), target="lake")
    assert left_nothing(db)


def test_each_missing_privilege_is_named_in_turn(db, pipe, name):
    db(f"CREATE ROLE {name} LOGIN PASSWORD 'pw'")
    pipe = pipe.but(source=db.url(f"{name}:pw"))
    for told, remedy in [
        (f'ALTER ROLE "{name}" REPLICATION', f"ALTER ROLE {name} REPLICATION"),
        ("does not own public.t", f"ALTER TABLE t OWNER TO {name}; REVOKE SELECT ON t FROM {name}"),
        ('GRANT SELECT ON "public"."t"', f"GRANT SELECT ON t TO {name}"),
        ("CREATE on the database", f"GRANT CREATE ON DATABASE {db.name} TO {name}"),
    ]:
        assert told in pipe.refused()
        assert left_nothing(db)
        db(remedy)
    assert pipe.drain()["status"] == "caught_up"


def test_a_missing_bucket_is_named_before_a_slot_is_made(db, cloud):
    error = cloud.refused(target="s3://no-such-bucket/x")
    assert "s3://no-such-bucket" in error and "Create the bucket" in error
    assert left_nothing(db)
    assert cloud.drain()["status"] == "caught_up"


def test_missing_aws_settings_are_named(db, cloud):
    for variable, told in [("AWS_ACCESS_KEY_ID", "no AWS credentials"), ("AWS_REGION", "no AWS region")]:
        del cloud.environment[variable]
        assert told in cloud.refused(code=2)


def test_paths_that_cannot_serve_are_named(db, pipe, tmp_path):
    (tmp_path / "file").write_text("not a folder, and not a database" * 100)
    assert "check the path" in pipe.refused(target="file")
    assert "not a database" in pipe.refused(checkpoint="file")
    (tmp_path / "foreign").mkdir()
    (tmp_path / "foreign/manifest.json").write_text("{}")
    assert "not a tidegate lake" in pipe.refused(target="foreign", adopt=True)
    assert left_nothing(db)

"""The current tables in an Iceberg REST catalog that is built on Apache's own code, and in S3 Tables' dialect of it."""

import json
import signal
import threading

import pytest
from pyiceberg.schema import Schema
from pyiceberg.types import IntegerType, NestedField

from harness.aws_proxy import AwsProxy
from harness.current import from_source
from harness.doctor import diagnose
from harness.iceberg_tables import files_of, java_values, paths_of, rows_of
from harness.planted import SECRET, quietly
from harness.rest_front import BUCKET_ARN
from harness.rest_logins import Bearer, OAuth2, SigV4
from servers import Gcs, aws_environment

KEEP_NOTHING = {"keep_replaced": "0s", "keep_changes": "0s"}


@pytest.fixture
def piped(db, pipe, rest):
    db("INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 100) n")
    return pipe.but(catalog=rest.url(namespace="shop"))


def table_in(rest, name="shop.t", warehouse=None):
    return rest.catalog(warehouse).load_table(name)


def assert_follows(db, pipe, rest, warehouse=None, **options):
    db(
        "UPDATE t SET v = v || '!' WHERE id = (SELECT max(id) FROM t)",
        "DELETE FROM t WHERE id = (SELECT min(id) FROM t)",
    )
    assert pipe.drain(**options)["status"] == "caught_up"
    assert rows_of(table_in(rest, warehouse=warehouse)) == from_source(db)


def commits(rest):
    return [request for request in rest.requests if request.is_commit]


def hang_up():
    raise ConnectionResetError


@pytest.mark.parametrize("version", [2, 3])
def test_a_table_follows_rows_columns_a_rename_and_a_drop(db, piped, rest, lake, java_engine, tmp_path, version):
    piped = piped.but(iceberg_version=version)
    for statement in ["SELECT", "ALTER TABLE t ADD n int, ADD d numeric(8,2)", "ALTER TABLE t DROP n, DROP d"]:
        db(statement)
        assert_follows(db, piped, rest)
    assert java_values(java_engine.rows(rest.table("shop", "t")), ["id", "v"]) == from_source(db)
    table = table_in(rest)
    assert table.metadata.format_version == version and len(table.snapshots()) == 3
    assert not (lake.root / "public.t/data").exists()

    db("ALTER TABLE t RENAME TO u")
    piped.drain()
    assert table_in(rest, "shop.u").metadata.table_uuid == table.metadata.table_uuid
    # The catalog gives it the location that `u` has kept.
    db("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'new')")
    piped.drain()
    piped.run("compact", **KEEP_NOTHING)
    assert [rows_of(table_in(rest, f"shop.{name}")) for name in "tu"] == [from_source(db, name) for name in "tu"]
    db("DROP TABLE u")
    piped.drain()
    assert rest.catalog().list_tables("shop") == [("shop", "t")] and rows_of(table_in(rest)) == from_source(db)
    assert len(list((tmp_path / "warehouse").rglob("*.parquet"))) == 1


def test_a_mistyped_catalog_leaves_no_warning(piped, rest):
    assert "Check the path" in piped.refused(catalog=f"{rest.origin}/nowhere")
    piped.drain()
    assert piped.run("status")["warnings"] == []


def test_an_idle_window_does_not_call_the_catalog(piped, rest):
    piped.drain()
    rest.requests.clear()
    piped.drain()
    assert piped.tables()["public.t"]["iceberg"]["is_current"] and rest.requests == []


@pytest.mark.parametrize("answer", [500, 502, 504, 409, hang_up])
def test_a_commit_whose_reply_was_lost_is_not_repeated(db, piped, rest, answer):
    piped.drain()
    rest.requests.clear()
    rest.at_commit("after", answer if callable(answer) else lambda: answer)
    assert_follows(db, piped, rest)
    assert len(commits(rest)) == 1 and len(table_in(rest).snapshots()) == 2


@pytest.mark.parametrize("answer", [409, 429, 500, 503, hang_up])
def test_a_commit_that_did_not_arrive_is_made_anew(db, piped, rest, answer):
    piped.drain()
    rest.requests.clear()
    rest.at_commit("before", answer if callable(answer) else lambda: answer, times=2)
    assert_follows(db, piped, rest)
    assert len({request.body for request in commits(rest)}) == 3 and len(table_in(rest).snapshots()) == 2


def test_a_commit_that_lands_after_it_was_given_up_is_refused(db, piped, rest):
    piped.drain()
    rest.requests.clear()
    rest.at_commit("before", lambda: 504)
    assert_follows(db, piped, rest)
    assert rest.answer(commits(rest)[0])[0] == 409


def test_a_frozen_writer_does_not_take_the_table_back(db, piped, rest):
    piped.drain()
    db("DELETE FROM t WHERE id = 50")
    is_committing, may_go_on = threading.Event(), threading.Event()

    def hold():
        is_committing.set()
        may_go_on.wait()

    rest.at_commit("before", hold)
    late = piped.spawn("drain")
    assert is_committing.wait(60)
    late.send_signal(signal.SIGSTOP)
    db("UPDATE t SET v = 'reloaded'")
    piped.run("resync", "t", yes=True)
    piped.run("compact", **KEEP_NOTHING)
    current = table_in(rest).current_snapshot()
    may_go_on.set()
    late.send_signal(signal.SIGCONT)
    assert late.wait() == 0, late.communicate()[1]
    assert table_in(rest).current_snapshot() == current
    assert_follows(db, piped, rest)


@pytest.mark.parametrize(("version", "codec"), [(2, "gzip"), (3, "zstd")])
def test_another_engines_compaction_and_expiry_are_kept(db, piped, rest, java_engine, version, codec):
    db("ALTER TABLE t ADD big text, ALTER big SET STORAGE EXTERNAL", "UPDATE t SET big = repeat(v, 200)")
    piped, table = piped.but(iceberg_version=version), rest.table("shop", "t")
    for _ in range(2):
        assert_follows(db, piped, rest)
    java_engine.rewrite(table, codec)
    java_engine.expire(table)
    theirs = paths_of(table_in(rest))
    db("UPDATE t SET v = 'new' WHERE id % 9 = 0")
    assert_follows(db, piped, rest)
    piped.run("compact")
    assert theirs <= paths_of(table_in(rest)) and len(table_in(rest).snapshots()) == 2
    assert java_values(java_engine.rows(table), ["id", "v", "big"]) == from_source(db)


def test_a_rewrite_that_races_a_delete_brings_no_row_back(db, piped, rest, java_engine):
    piped.drain()
    table = rest.table("shop", "t")
    assert java_engine.rewrite(table, meanwhile=lambda: assert_follows(db, piped, rest)) is None
    rest.requests.clear()
    rest.at_commit("before", lambda: None if java_engine.rewrite(table) else 400)
    assert_follows(db, piped, rest)
    assert [request.status for request in commits(rest)] == [409, 200]


def test_rows_that_another_engine_changed_are_put_back(db, piped, rest, java_engine):
    piped.drain()
    first, table = table_in(rest).current_snapshot().snapshot_id, rest.table("shop", "t")
    assert_follows(db, piped, rest)
    for tamper, says in [
        (lambda: java_engine.roll_back(table, first), ""),
        (lambda: java_engine.delete_all(table), "another engine has changed the rows of t"),
        (lambda: rest.catalog().drop_table("shop.t"), ""),
    ]:
        tamper()
        done = piped.attempt("compact")
        assert done.returncode == 0 and says in done.stderr
        assert rows_of(table_in(rest)) == from_source(db)


def test_a_tag_keeps_its_snapshot_and_its_files(db, piped, rest):
    piped.drain()
    table, loaded = table_in(rest), from_source(db)
    table.manage_snapshots().create_tag(tagged := table.current_snapshot().snapshot_id, "audit").commit()
    db("UPDATE t SET v = 'new'")
    for _ in range(2):
        assert_follows(db, piped, rest)
    piped.run("compact", **KEEP_NOTHING)
    assert len(table_in(rest).snapshots()) == 2 and rows_of(table_in(rest), tagged) == loaded
    assert "a tag or a branch" in piped.run("compact", purge=True)["skipped_tables"][0]["reason"]


def test_a_rollback_to_another_engines_rewrite_is_noticed_though_its_parent_has_expired(db, piped, rest, java_engine):
    piped.drain()
    first, table = table_in(rest).current_snapshot().snapshot_id, rest.table("shop", "t")
    rewrite = java_engine.rewrite(table)
    db("UPDATE t SET v = 'new' WHERE id = 1")
    piped.drain()
    table_in(rest).maintenance.expire_snapshots().by_id(first).commit()
    java_engine.roll_back(table, rewrite)
    assert_follows(db, piped, rest)


def test_a_compaction_that_races_a_rename_leaves_the_renamed_table_whole(db, piped, rest):
    piped.drain()

    def rename():
        rest.behave()
        db("ALTER TABLE t RENAME TO u")
        piped.drain()

    rest.before = lambda request: rename() if request.is_load else None
    piped.run("compact", **KEEP_NOTHING)
    for _ in range(2):
        assert rows_of(table_in(rest, "shop.u")) == from_source(db, "u")
        piped.drain()
    assert rest.catalog().list_tables("shop") == [("shop", "u")]


def test_while_the_catalog_is_down_the_slot_moves_and_status_says_how_far_the_table_trails(db, piped, rest, lake):
    piped.drain()
    rest.before = lambda request: 503
    for row in (1, 2, 3):
        db(f"DELETE FROM t WHERE id = {row}")
        end = db.log_end()
        assert "HTTP 503" in piped.refused() and db.confirmed() >= end
    status = piped.tables()["public.t"]["iceberg"]
    assert (status["is_current"], status["trailing_changes"]) == (False, 3) and "HTTP 503" in status["last_error"]
    assert piped.run("status")["health"]["state"] == "failing"
    assert "HTTP 503" in piped.refused("compact") and lake.entry()["row_count"] == 97
    rest.behave()
    loaded = paths_of(table_in(rest))
    piped.drain()
    assert rows_of(table_in(rest)) == from_source(db) and paths_of(table_in(rest)) == loaded
    assert piped.tables()["public.t"]["iceberg"]["last_error"] is None


def test_a_catalog_that_hangs_holds_up_neither_the_slot_nor_the_deadline(db, piped, rest):
    piped.drain()
    has_ended = threading.Event()
    rest.before = lambda request: has_ended.wait(60) and 503
    db("DELETE FROM t WHERE id = 1")
    end = db.log_end()
    report = piped.drain(window="3s")
    has_ended.set()
    assert db.confirmed() >= end and report["status"] == "more" and "public.t trails" in report["warnings"][0]


def test_anothers_table_is_left_alone_and_holds_up_no_other(db, piped, rest):
    db("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)")
    rest.catalog().create_namespace("shop")
    theirs = rest.catalog().create_table("shop.t", Schema(NestedField(1, "x", IntegerType())))
    assert "does not describe" in diagnose(piped)["catalog.tables"]["message"]
    assert "does not describe the lake" in piped.refused()
    assert table_in(rest).metadata_location == theirs.metadata_location
    assert rows_of(table_in(rest, "shop.u")) == from_source(db, "u")
    db("ALTER TABLE t RENAME TO w")
    piped.drain()
    assert rows_of(table_in(rest, "shop.w")) == from_source(db, "w") and table_in(rest).snapshots() == []


def test_a_token_comes_from_a_file_and_is_never_shown(db, piped, rest, tmp_path):
    rest.login = Bearer(SECRET)
    assert "--catalog-token" in piped.refused()
    assert "HTTP 401" in diagnose(piped)["catalog.access"]["message"]
    (tmp_path / "token").write_text(f"\ufeff{SECRET}\r\n")
    assert_follows(db, piped, rest, catalog_token=f"file://{tmp_path}/token")
    db("DELETE FROM t")
    rest.before = lambda request: (403, json.dumps({"error": {"message": f"no right: {SECRET}"}}).encode())
    assert "no right" in quietly(piped, "drain", code=1, catalog_token=SECRET).stderr
    for command in ("config", "status"):
        quietly(piped, command, catalog_token=SECRET)


def test_oauth2_logs_in_again_when_its_token_expires(db, piped, rest):
    rest.login = login = OAuth2(client_secret=f"{SECRET}&=:+", path="/auth/token", scope="PRINCIPAL_ROLE:ALL")
    piped = piped.but(
        catalog=f"{rest.url(namespace='shop')}&oauth2-server-uri={rest.origin}/auth/token&scope=PRINCIPAL_ROLE:ALL"
    )
    assert "logging in" in quietly(piped, "drain", code=1, catalog_credential=f"the-client:{SECRET}").stderr
    rest.at_commit("before", login.expire)
    assert_follows(db, piped, rest, catalog_credential=f"the-client:{SECRET}&=:+")
    assert [request.status for request in commits(rest)] == [401, 200]


def test_sigv4_signs_each_request(db, piped, rest, aws, lake):
    rest.login = SigV4("glue", region="eu-west-1", session_token=SECRET)
    piped = piped.but(aws_environment(aws.port) | {"AWS_SESSION_TOKEN": SECRET})
    url = rest.url(namespace="shop")
    quietly(piped, "drain", code=1, catalog=f"{url}&sigv4=glue")
    assert_follows(db, piped, rest, catalog=f"{url}&sigv4=glue&region=eu-west-1")
    # Glue's endpoint chooses none.
    assert table_in(rest).location() == f"{lake.root}/public.t/current"


@pytest.mark.parametrize("where", ["config", "storage-credentials"])
def test_vended_keys_write_the_tables_files(db, piped, rest, aws, s3, name, where):
    s3.create_bucket(Bucket=name)
    warehouse, storage = f"s3://{name}/warehouse", AwsProxy(aws.port)
    rest.vend(where, storage.port)
    # It has no AWS login of its own.
    piped = piped.but(catalog=rest.url(warehouse, "shop"))
    for _ in range(2):
        assert_follows(db, piped, rest, warehouse)
    assert piped.run("compact", **KEEP_NOTHING)["files_removed"] > 0
    assert "1 of its own" in diagnose(piped, "ok")["catalog.tables"]["message"]
    assert rows_of(table_in(rest, warehouse=warehouse)) == from_source(db)
    assert any(request.is_write for request in storage.requests)
    storage.close()


def test_a_table_on_gcs_is_written_with_a_vended_token(db, piped, rest, tmp_path):
    local, remote = (tmp_path / "warehouse").as_uri(), "gs://bucket/warehouse"
    with Gcs() as gcs:
        # The catalog keeps its metadata on disk, and is made to say that the table is in the bucket.
        def move(request):
            status, body = rest.answer(request)
            if request.is_load and status == 200:
                table = json.loads(body.replace(local.encode(), remote.encode()))
                vended = {"gcs.oauth2.token": "vended", "gcs.service.host": f"http://127.0.0.1:{gcs.server_port}"}
                body = json.dumps(table | {"config": vended}).encode()
            return status, body

        rest.before = move
        for row in (1, 2):
            db(f"DELETE FROM t WHERE id = {row}")
            piped.but({"GOOGLE_ALLOW_HTTP": "true"}).drain()
        summary = table_in(rest).current_snapshot().summary
        assert (summary["total-records"], summary["total-position-deletes"]) == ("99", "1")
        assert sum(name.endswith(".parquet") for name in gcs.objects) == 2 and gcs.tokens == {"Bearer vended"}


def test_s3_tables_gets_plain_types_and_does_its_own_upkeep(db, cloud, rest, s3, name, proxy):
    warehouse = f"s3://{name}/tables"
    rest.play_s3_tables(warehouse)
    db("ALTER TABLE t ADD u uuid DEFAULT md5('1')::uuid, ADD at time DEFAULT '01:02'", "INSERT INTO t VALUES (1), (2)")
    cloud = cloud.but(catalog=f"s3tables://{BUCKET_ARN}?namespace=my_shop&endpoint={rest.origin}")
    cloud.drain()
    db("DELETE FROM t WHERE id = 1")
    cloud.drain()
    proxy.requests.clear()
    cloud.run("compact", **KEEP_NOTHING)
    table = table_in(rest, "my_shop.t")
    assert rows_of(table)[1] == [(2, None, "c4ca4238-a0b9-2382-0dcc-509a6f75849b", "01:02:00.000000")]
    assert len(table.snapshots()) == 2 and len(files_of(table, content=1)) == 1
    assert not [request for request in proxy.requests if request.is_write and b"tables/" in request.body]
    db("DROP TABLE t")
    cloud.drain()
    assert rest.catalog().list_tables("my_shop") == []


def test_the_namespace_is_the_pipelines_name_and_the_url_may_end_in_v1(db, piped, rest):
    piped.drain(id="My-Shop", catalog=rest.url().replace("?", "/v1/?"))
    assert rows_of(table_in(rest, "my_shop.t")) == from_source(db)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"catalog": f"https://me:{SECRET}@127.0.0.1"}, "not in the URL"),
        ({"catalog": f"https://127.0.0.1?token={SECRET}"}, "--catalog-token"),
        ({"catalog": "https://127.0.0.1?sigv4=glue", "catalog_token": SECRET}, "only one of"),
        ({"catalog": "s3tables://bucket"}, "s3tables://arn:aws"),
        ({"catalog": "https://127.0.0.1", "target": "stdout"}, "only a lake"),
        ({"catalog": "https://127.0.0.1", "freshness": "off"}, "Leave out one"),
        ({"catalog": "glue://d", "target": "s3://bucket", "iceberg_version": 3}, "Athena"),
        ({"iceberg_version": 1}, "neither 2 nor 3"),
        ({"freshness": "5"}, "a duration with a unit"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_is_reached(tidegate, options, says):
    assert says in quietly(tidegate, "config", code=2, **{"target": "lake"} | options).stderr

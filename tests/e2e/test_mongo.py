"""MongoDB's change streams, to the lake and as events."""

import json
import signal
import struct
from datetime import UTC, datetime

import bson
import pytest
from bson import Binary, DatetimeMS, Decimal128, Int64, ObjectId, json_util
from bson.raw_bson import RawBSONDocument

from harness import corpus
from harness.binary import lsn
from harness.documents import in_collection, live_documents
from harness.lake import query
from harness.lambda_api import Lambda
from servers import wait_until

OID = ObjectId("65f000000000000000000001")
EXACT = json_util.CANONICAL_JSON_OPTIONS.with_options(datetime_conversion=bson.DatetimeConversion.DATETIME_MS)
# pymongo would turn these three types into others.
DEPRECATED = b"".join(
    [
        b"\x10_id\0\x01\0\0\0",
        b"\x0esymbol\0\x04\0\0\0sym\0",
        b"\x06undefined\0",
        b"\x0cpointer\0\x06\0\0\0app.c\0" + OID.binary,
    ]
)


@pytest.fixture
def pipe(tidegate, mongo):
    return tidegate.but(source=mongo.url(), target="lake")


def events(pipe, **options):
    done = pipe.attempt("drain", target="stdout", **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def values(printed):
    return [json.loads(line)["value"] for line in printed.split("\n") if line]


def play(mongo, path):
    if path.parent.name == "bson_deprecated" and path.stem == "changes":
        return mongo.app.c.insert_one(RawBSONDocument(struct.pack("<i", len(DEPRECATED) + 5) + DEPRECATED + b"\0"))
    for step in json_util.loads(path.read_text(), json_options=EXACT):
        if "command" in step:
            mongo.app.command(step["command"])
            continue
        with mongo.client.start_session() as session:
            session.start_transaction()
            for command in step["transaction"]:
                mongo.app.command(command, session=session)
            session.commit_transaction() if step["end"] == "commit" else session.abort_transaction()


@pytest.mark.parametrize("name", corpus.cases("mongo"))
def test_a_backlog_gives_debeziums_records(mongo, pipe, name):
    case = corpus.CORPUS / "mongo" / name
    pipe = pipe.but(**corpus.options(case))
    play(mongo, case / "setup.json")
    printed = events(pipe)
    play(mongo, case / "changes.json")
    printed += events(pipe)
    expected = corpus.records((case / "expected.jsonl").read_text())
    if name == "snapshot_then_stream":
        # We load in the order of _id, where a string comes before an ObjectId.
        expected[1], expected[2] = expected[2], expected[1]
        expected[1]["value"]["source"]["snapshot"], expected[2]["value"]["source"]["snapshot"] = "true", "last"
    assert corpus.as_lines(corpus.records(printed)) == corpus.as_lines(expected)


@pytest.mark.parametrize("name", ["bson_types", "bson_boundaries", "id_types"])
def test_the_lakes_documents_are_the_same_bson_by_snapshot_and_by_stream(mongo, pipe, lake, name):
    pipe.drain()
    play(mongo, corpus.CORPUS / "mongo" / name / "changes.json")
    raw = mongo.app.get_collection("c", bson.CodecOptions(document_class=RawBSONDocument))
    for command in [["drain"], ["resync", "c", "--yes"]]:
        pipe.run(*command)
        files = lake.delta_files("app.c") if command == ["drain"] else lake.base_files("app.c")
        latest = dict(query("SELECT _id, document FROM files", files))
        found = [bson.encode(json_util.loads(text, json_options=EXACT)) for text in latest.values() if text]
        assert sorted(found) == sorted(document.raw for document in raw.find())


def test_the_second_format_is_the_servers_own_event(mongo, pipe):
    mongo.app.create_collection("t", changeStreamPreAndPostImages={"enabled": True})
    mongo.app.t.insert_one({"_id": 0})
    pipe = pipe.but(format="change-event")
    assert values(events(pipe)) == [
        {
            "operationType": "read",
            "ns": {"db": "app", "coll": "t"},
            "documentKey": {"_id": 0},
            "fullDocument": {"_id": 0},
        }
    ]
    with mongo.app.watch(full_document="whenAvailable", full_document_before_change="whenAvailable") as stream:
        mongo.app.t.insert_one({"_id": OID, "n": Int64(7), "at": datetime(2024, 1, 2, 3, 4, 5, 780000)})
        mongo.app.t.update_one({"_id": OID}, {"$set": {"n": 1.5}})
        mongo.app.t.delete_one({"_id": OID})
        printed = events(pipe)
        mongo.app.t.drop()
        expected = [json.loads(json_util.dumps(stream.next())) for _ in range(4)]
    assert corpus.as_lines(values(printed + events(pipe))) == corpus.as_lines(expected)


def test_fields_get_typed_columns_and_one_that_varies_is_never_lost(mongo, pipe, lake):
    row = {"s": "a", "n": 1, "x": 1.5, "ok": True, "at": datetime(2024, 1, 2), "ref": OID, "d": Decimal128("1.10")}
    row |= {"b": b"\0", "u": Binary(bytes(16), 4), "sub": {"k": [1]}}
    mongo.app.t.insert_many({"_id": n, **row, f"rare{n}": n} for n in range(3000))
    pipe = pipe.but(fields=["t.later=long", "app.t.n=double"])
    pipe.drain()
    mongo.app.t.insert_one({"_id": "odd", "s": 7, "n": 2**60, "x": 2, "at": DatetimeMS(-7 * 10**13), "later": 3})
    pipe.drain()
    assert [column[:2] for column in query("DESCRIBE files", lake.base_files("app.t"))][:-1] == [
        *[("_id", "VARCHAR"), ("document", "VARCHAR"), ("s", "VARCHAR"), ("n", "DOUBLE"), ("x", "DOUBLE")],
        *[("ok", "BOOLEAN"), ("at", "TIMESTAMP WITH TIME ZONE"), ("ref", "VARCHAR"), ("d", "VARCHAR"), ("b", "BLOB")],
        *[("u", "UUID"), ("sub", "VARCHAR"), ("later", "BIGINT")],
    ]
    first = lake.base("app.t")[0]
    assert [first[c] for c in ["at", "ref", "d", "sub"]] == [
        datetime(2024, 1, 2, tzinfo=UTC),
        str(OID),
        "1.10",
        '{"k":[1]}',
    ]
    ((_, *typed, document),) = lake.changes("_id", "s", "n", "x", 'epoch_ms("at")', "later", "document", table="app.t")
    assert typed == ['"odd"', None, None, 2.0, -7 * 10**13, 3]
    assert json_util.loads(document, json_options=EXACT)["n"] == 2**60


def test_far_dates_and_nan_are_kept(mongo, pipe):
    events(pipe)
    mongo.app.c.insert_one(
        {"_id": 1, "a": {"d": DatetimeMS(4 * 10**14)}, "b": DatetimeMS(-7 * 10**13), "f": float("nan")}
    )
    assert (
        values(events(pipe))[0]["after"]
        == '{"_id": 1,"a": {"d": {"$date": 400000000000000}},"b": {"$date": -70000000000000},"f": NaN}'
    )


def test_an_event_over_16_mb_arrives_whole_and_once_although_its_document_goes(mongo, pipe, lake):
    pipe.drain()
    mongo.app.t.insert_one({"_id": 1})
    mongo.app.t.update_one({"_id": 1}, {"$set": {"pad": "x" * 9_000_000}})
    pipe.drain()
    mongo.app.t.delete_one({"_id": 1})
    pipe.drain()
    assert lake.changes("length(document) // 1000000", table="app.t") == [("I", 0), ("U", 9), ("D", None)]


def test_a_split_event_has_the_token_that_it_would_have_whole(mongo, pipe):
    mongo.app.t.insert_one({"_id": 1})
    events(pipe, format="change-event")
    with mongo.app.watch() as stream:
        mongo.app.t.update_one({"_id": 1}, {"$set": {"pad": "x" * 9_000_000}})
        (event,) = values(events(pipe, format="change-event"))
        assert event["_id"] == stream.next()["_id"] and len(event["fullDocument"]["pad"]) == 9_000_000


@pytest.mark.parametrize(("path", "dropped"), [("app?collection=t", "t"), ("app", "t"), ("app", "app"), ("", "app")])
def test_a_drop_is_a_truncate_and_the_stream_goes_on(mongo, pipe, lake, path, dropped):
    pipe = pipe.but(source=mongo.url(path))
    pipe.drain()
    mongo.app.t.insert_one({"_id": 1})
    mongo.app.t.drop() if dropped == "t" else mongo.client.drop_database("app")
    assert pipe.drain()["status"] == "caught_up"
    mongo.app.t.insert_one({"_id": 2})
    assert pipe.drain()["snapshot_rows"] == 0
    assert lake.changes("_id", table="app.t") == [("I", "1"), ("T", None), ("I", "2")]


@pytest.mark.parametrize("how", ["rename", "$out"])
def test_a_collection_that_is_replaced_whole_is_loaded(mongo, pipe, lake, how):
    mongo.app.t.insert_one({"_id": "old"})
    mongo.app.staging.insert_many({"_id": n} for n in range(3))
    pipe.drain()
    mongo.app.staging.rename("t", dropTarget=True) if how == "rename" else mongo.app.staging.aggregate([{"$out": "t"}])
    mongo.app.t.delete_one({"_id": 0})
    assert pipe.drain()["status"] == "caught_up"
    assert list(lake.manifest()["tables"]) == ["app.staging", "app.t"]
    for name in ["t", "staging"]:
        assert live_documents(lake, f"app.{name}") == in_collection(mongo.app[name])


def test_the_position_moves_while_idle_and_survives_a_change_of_tables(mongo, pipe, lake):
    first = pipe.drain(tables="t")["position"]
    mongo.app.other.insert_one({"_id": 1})
    idle = pipe.drain(tables="t")
    assert idle["changes"] == 0 and lsn(idle["position"]) > lsn(first) and idle["lag"] == {"bytes": None, "seconds": 0}
    mongo.app.t.insert_one({"_id": 1})
    pipe.drain(tables="t")
    mongo.app.t.insert_one({"_id": 2})
    mongo.app.other.insert_one({"_id": 2})
    assert pipe.drain(tables="app.oth*")["changes"] == 1
    pipe.drain()
    for name in ["t", "other"]:
        assert live_documents(lake, f"app.{name}") == in_collection(mongo.app[name])


def test_a_deployment_is_watched_whole(mongo, pipe, lake):
    mongo.client.one.t.insert_one({"_id": 1})
    mongo.client.one.create_collection("view", viewOn="t", pipeline=[])
    pipe = pipe.but(source=mongo.url(""))
    assert [line["status"] for line in pipe.run("discover")["tables"]] == ["include", "exclude"]
    assert [entry["table"] for entry in pipe.drain()["skipped_tables"]] == ["one.view"]
    mongo.client.two["a.b"].insert_one({"_id": 2})
    pipe.drain()
    assert list(lake.manifest()["tables"]) == ["one.t", 'two."a.b"']
    assert "belongs to another source" in pipe.refused(source=mongo.url("one"))


def test_post_images_are_used_where_they_are_kept_and_lookups_elsewhere(mongo, pipe, lake):
    mongo.app.create_collection("imaged", changeStreamPreAndPostImages={"enabled": True})
    pipe.drain()
    for collection in [mongo.app.imaged, mongo.app.plain]:
        collection.insert_many([{"_id": 1, "n": 0}, {"_id": 2, "n": 0}])
        for key in [1, 1, 2]:
            collection.update_one({"_id": key}, {"$inc": {"n": 1}})
        collection.delete_one({"_id": 2})
    pipe.drain()
    assert lake.changes("n", table="app.imaged")[2:] == [("U", 1), ("U", 2), ("U", 1), ("D", None)]
    assert lake.changes("n", "__unchanged", table="app.plain")[2:5] == [
        ("U", 2, None),
        ("U", 2, None),
        ("U", None, ["document", "n"]),
    ]


@pytest.mark.parametrize(
    "options",
    [{}, {"collation": {"locale": "en", "strength": 2}}, {"clusteredIndex": {"key": {"_id": 1}, "unique": True}}],
    ids=["plain", "collated", "clustered"],
)
def test_a_load_resumes_across_ids_of_different_types(mongo, pipe, lake, options):
    mongo.app.create_collection("t", **options)
    kinds = [int, lambda n: f"{'aB'[n % 2]}{n}", lambda n: {"k": n}, lambda n: ObjectId(f"{n:024}"), DatetimeMS]
    mongo.app.t.insert_many({"_id": kind(n), "pad": "x" * 300} for kind in kinds for n in range(5000))
    cursors = set()

    def cursor():
        record = lake.root / "_tidegate/commit.json"
        backfill = json.loads(record.read_text())["log"]["progress"]["backfill"] if record.exists() else {}
        return str(backfill.get("after"))

    def load_a_little():
        before, window = cursor(), pipe.spawn("drain", flush_rows=2500, lease="100ms")
        wait_until(lambda: cursor() != before or window.poll() is not None, "it commits")
        window.kill()
        cursors.add(cursor()[10:12])

    while not (cursors and lake.base_files("app.t")):
        load_a_little()
    assert len(cursors) > 3, "it did not resume at ids of several types"
    assert live_documents(lake) == in_collection(mongo.app.t) and len(lake.base("app.t")) == 25000


def test_the_lambda_drains_mongodb_to_s3(mongo, pipe, on_aws, s3_lake, glue, name):
    mongo.app.t.insert_one({"_id": 1, "v": "a"})
    with Lambda(pipe.but(**on_aws)) as function:
        assert function.invoke()["snapshot_rows"] == 1
        mongo.app.t.insert_one({"_id": 2, "v": "b"})
        assert function.invoke()["changes"] == 1
    assert live_documents(s3_lake) == in_collection(mongo.app.t)
    assert {table["Name"] for table in glue.get_tables(DatabaseName=name)["TableList"]} == {
        "app_t",
        "app_t__base",
        "app_t__changes",
        "app_t__current",
    }


def test_tail_status_and_teardown_work_as_for_postgres(mongo, pipe):
    tail = pipe.spawn("tail", json=None, target=None)
    assert "watching" in tail.stderr.readline()
    mongo.app.t.insert_one({"_id": 1, "v": "a"})
    assert "INSERT   app.t  _id=1  document=" in tail.stdout.readline()
    tail.send_signal(signal.SIGINT)
    assert tail.wait() == 0
    pipe.drain()
    assert [table["table"] for table in pipe.run("status")["tables"]] == ["app.t"]
    assert pipe.run("teardown", yes=True) == {"removed": ["the checkpoint"]}


def test_a_postgres_checkpoint_is_not_taken_for_mongodbs(db, mongo, pipe):
    pipe.drain(source=db.url())
    assert "belongs to another source" in pipe.refused()


def test_a_collection_that_appears_in_mid_window_has_its_columns_from_its_first_row(mongo, pipe, lake):
    pipe.drain()
    running = pipe.spawn("run", flush_interval="10ms", fields="t.declared=bool")
    mongo.wait_until_streaming()
    mongo.app.t.insert_one({"_id": 1, "total": 5})
    wait_until(lambda: lake.delta_files("app.t") or running.poll(), "it arrives")
    assert lake.changes("total", "declared", table="app.t") == [("I", 5, None)]


def test_a_rename_over_a_collection_truncates_both_names(mongo, pipe):
    mongo.app.a.insert_one({"_id": 1})
    mongo.app.b.insert_one({"_id": 2})
    pipe = pipe.but(set="skipped.operations=none")
    events(pipe)
    mongo.app.a.rename("b", dropTarget=True)
    assert [(v["op"], v["source"]["collection"]) for v in values(events(pipe))] == [("t", "a"), ("t", "b")]


def test_a_collection_dropped_during_a_gap_starts_afresh_when_it_returns(mongo, pipe, lake):
    mongo.app.t.insert_one({"_id": "dropped"})
    pipe.drain()
    mongo.app.t.drop()
    pipe.run("resync", yes=True)
    mongo.app.t.insert_one({"_id": "new"})
    pipe.drain()
    assert live_documents(lake) == in_collection(mongo.app.t)

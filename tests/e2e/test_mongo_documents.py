"""Which key and which document a MongoDB change has: equal `_id`s of different spellings, and post-images."""

import json

import pytest
from bson import Decimal128, Int64, json_util

from harness.doctor import diagnose
from harness.documents import in_collection, live_documents, printed

IMAGES = {"changeStreamPreAndPostImages": {"enabled": True}}
COLL_MOD = 'db.getSiblingDB("app").runCommand({collMod: "t", changeStreamPreAndPostImages: {enabled: true}})'
PAD = "x" * 500
SPELLINGS = [
    (4.0, 4),
    (5, Decimal128("5.00")),
    (Decimal128("6.0"), Decimal128("6.00")),
    (Int64(7), 7.0),
    (-0.0, 0.0),
    ({"k": -0.0}, {"k": 0.0}),
    ({"k": [1, 8.0], "pad": PAD}, {"k": [1, 8], "pad": PAD}),
    (float("nan"), Decimal128("NaN")),
]


@pytest.fixture
def pipe(tidegate, mongo):
    return tidegate.but(source=mongo.url())


def respell(collection, how):
    collection.insert_many({"_id": old, "pad": PAD} for old, _ in SPELLINGS)
    for old, new in SPELLINGS:
        if how == "replace":
            collection.replace_one({"_id": old}, {"_id": new, "pad": PAD})
        else:
            collection.update_one({"_id": old}, [{"$set": {"_id": {"$literal": new}}}])
    assert sorted(repr(found["_id"]) for found in collection.find()) == sorted(repr(new) for _, new in SPELLINGS)


@pytest.mark.parametrize("how", ["replace", "pipeline"])
def test_an_id_that_is_respelt_leaves_no_row_under_its_old_spelling(mongo, pipe, lake, how):
    pipe = pipe.but(target="lake")
    pipe.drain()
    respell(mongo.app.t, how)
    pipe.drain()
    assert live_documents(lake) == in_collection(mongo.app.t)
    # This time each document is gone before its update is read.
    mongo.app.t.delete_many({})
    respell(mongo.app.t, how)
    mongo.app.t.delete_many({})
    pipe.drain()
    assert live_documents(lake) == []


def keyed(record):
    """(key, whether it is deleted, whether the event has the document), in either format. None for a tombstone."""
    if value := record["value"]:
        is_delete = value.get("op") == "d" or value.get("operationType") == "delete"
        assert value.get("documentKey", record["key"]) == record["key"]
        return json.dumps(record["key"]), is_delete, bool(value.get("after") or value.get("fullDocument"))


@pytest.mark.parametrize("how", ["replace", "pipeline"])
@pytest.mark.parametrize("options", [{}, {"set": "capture.mode=change_streams"}, {"format": "change-event"}], ids=str)
def test_a_respelt_id_is_a_change_of_key_in_events(mongo, pipe, how, options):
    live = {}

    def replay():
        for key, is_delete, has_document in filter(None, map(keyed, printed(pipe, **options)[0])):
            live.pop(key) if is_delete else live.update({key: has_document})

    replay()
    respell(mongo.app.t, how)
    replay()
    assert list(live.values()) == [True] * len(SPELLINGS)
    mongo.app.t.delete_many({})
    replay()
    assert live == {}


def test_a_respelt_id_is_a_change_of_key_in_librarians_format(mongo, pipe):
    pipe = pipe.but(source=mongo.url("app?collection=t"), format="librarian")
    printed(pipe)
    mongo.app.t.insert_one({"_id": 4})
    mongo.app.t.replace_one({}, {"_id": Decimal128("4.0")})
    payloads = [record["value"]["payload"] for record in printed(pipe)[0]]
    assert [(it["op"], (it["after"] or it["before"])["_id"]) for it in payloads] == [("c", 4), ("d", 4), ("c", "4.0")]


def test_a_respelling_within_a_transaction_is_counted_in_it(mongo, pipe):
    pipe = pipe.but(set="provide.transaction.metadata=true")
    mongo.app.t.insert_one({"_id": 4.0})
    printed(pipe)
    with mongo.connect() as session, session.start_transaction():
        mongo.app.t.replace_one({}, {"_id": 4}, session=session)
    values = [record["value"] for record in printed(pipe)[0] if record["value"]]
    assert [value.get("op") or value["status"] for value in values] == ["BEGIN", "d", "c", "END"]
    assert values[-1]["event_count"] == 2 and printed(pipe)[0] == []


def test_equal_ids_that_are_no_change_of_key_stay_one_row(mongo, pipe, lake):
    mongo.app.create_collection("t", collation={"locale": "en", "strength": 2})
    pipe.drain(target="lake")
    mongo.app.t.insert_many([{"_id": 4}, {"_id": "ab"}])
    mongo.app.t.replace_one({"_id": 4}, {"_id": Int64(4)})
    mongo.app.t.update_one({"_id": "AB"}, {"$set": {"v": 1}})
    mongo.app.t.delete_one({"_id": "aB"})
    mongo.app.t.insert_one({"_id": "AB"})
    pipe.drain(target="lake")
    assert lake.changes("_id", table="app.t")[2:] == [("U", "4"), ("U", '"ab"'), ("D", '"ab"'), ("I", '"AB"')]
    assert live_documents(lake) == in_collection(mongo.app.t)


@pytest.mark.parametrize("options", [{}, {"format": "change-event"}], ids=str)
def test_a_collection_without_post_images_is_named_with_its_command_until_that_is_run(mongo, pipe, options):
    mongo.app.create_collection("t")
    mongo.app.create_collection("imaged", **IMAGES)
    pipe = pipe.but(target="stdout", **options)
    finding = diagnose(pipe, "warning")["source.images"]
    assert "app.t keeps no post-images" in finding["message"] and finding["fix"] == COLL_MOD
    [warning] = printed(pipe)[1]["warnings"]
    assert "app.t keeps no post-images" in warning and COLL_MOD in warning
    mongo.app.command("collMod", "t", **IMAGES)
    assert "source.images" not in diagnose(pipe, "warning") and "warnings" not in printed(pipe)[1]


def test_post_images_are_not_asked_for_where_they_change_nothing(mongo, pipe):
    mongo.app.create_collection("t")
    assert "warnings" not in pipe.drain(target="lake")
    assert "warnings" not in printed(pipe, id="deltas", set="capture.mode=change_streams")[1]


def test_post_image_never_gives_an_update_a_later_document(mongo, pipe):
    pipe = pipe.but(target="stdout", set="capture.mode.full.update.type=post_image")
    mongo.app.t.insert_one({"_id": 1})
    pipe.drain()
    mongo.app.t.update_one({}, {"$set": {"state": "paid"}})
    mongo.app.command("collMod", "t", **IMAGES)
    for state in ["shipped", "refunded"]:
        mongo.app.t.update_one({}, {"$set": {"state": state}})
    done = pipe.attempt("drain")
    values = [json.loads(line)["value"] for line in done.stdout.splitlines()]
    assert [it["after"] and json_util.loads(it["after"])["state"] for it in values] == [None, "shipped", "refunded"]
    assert "paid" in values[0]["updateDescription"]["updatedFields"]
    assert "app.t has no post-image" in done.stderr and "collMod" in done.stderr and "resync app.t" in done.stderr

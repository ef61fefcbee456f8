"""Collections that are renamed, or filled with no event, between two windows."""

import json

import pytest
from bson import Code

from harness.documents import in_collection, live_documents, printed


@pytest.fixture
def pipe(tidegate, mongo):
    return tidegate.but(source=mongo.url())


def sent(pipe, **options):
    """(op, collection, _id) of each event of one window."""
    records, report = printed(pipe, **options)
    assert report["status"] == "caught_up"
    events = [(record["value"], record["key"]) for record in records if record["value"]]
    return [(value["op"], value["source"]["collection"], key and json.loads(key["id"])) for value, key in events]


@pytest.mark.parametrize("snapshot", ["initial", "never"])
def test_a_rename_sends_no_document_again(mongo, pipe, snapshot):
    pipe = pipe.but(snapshot=snapshot)
    mongo.app.a.insert_one({"_id": 1})
    sent(pipe)
    mongo.app.a.rename("b")
    mongo.app.b.insert_one({"_id": 2})
    assert sent(pipe) == [("c", "b", 2)]
    mongo.app.b.rename("away")
    mongo.app.away.rename("b")
    mongo.app.new.insert_one({"_id": 3})
    mongo.app.new.rename("b", dropTarget=True)
    assert sent(pipe) == [("c", "new", 3)]
    assert sent(pipe) == []


def test_an_update_before_a_rename_has_its_own_collections_document(mongo, pipe):
    mongo.app.a.insert_one({"_id": 1})
    sent(pipe)
    mongo.app.a.update_one({}, {"$set": {"v": "updated"}})
    mongo.app.a.rename("b")
    mongo.app.a.insert_one({"_id": 1, "v": "another"})
    assert [json.loads(record["value"]["after"])["v"] for record in printed(pipe)[0]] == ["updated", "another"]


def test_a_running_window_follows_renames(mongo, pipe):
    mongo.app.a.insert_one({"_id": 1})
    sent(pipe)
    running = pipe.spawn("run", target="stdout", listen="off")
    mongo.wait_until_streaming()

    def next_event():
        value = json.loads(running.stdout.readline())["value"]
        return value["op"], value["source"]["collection"], json.loads(value["after"])

    mongo.app.a.rename("b")
    mongo.app.b.update_one({}, {"$set": {"v": 2}})
    assert next_event() == ("u", "b", {"_id": 1, "v": 2})
    mongo.app.b.aggregate([{"$out": "t"}])
    assert next_event() == ("r", "t", {"_id": 1, "v": 2})
    mongo.app.t.insert_one({"_id": 2})
    assert next_event() == ("c", "t", {"_id": 2})


def by_out(mongo, name):
    mongo.app.hidden.aggregate([{"$out": name}])


def by_map_reduce(mongo, name):
    functions = {"map": Code("function() { emit(this._id, 1) }"), "reduce": Code("function() { return 1 }")}
    mongo.app.command("mapReduce", "hidden", out=name, **functions)


def by_rename(mongo, name):
    mongo.app.hidden.rename(name, dropTarget=True)


def from_another_database(mongo, name):
    mongo.client.other.t.insert_many(mongo.app.hidden.find())
    mongo.client.admin.command("renameCollection", "other.t", to=f"app.{name}", dropTarget=True)


def by_clone(mongo, name):
    mongo.app[name].drop()
    mongo.app.command("cloneCollectionAsCapped", "hidden", toCollection=name, size=100_000)


WAYS = [by_out, by_map_reduce, by_rename, from_another_database, by_clone]


@pytest.mark.parametrize("snapshot", ["initial", "never"])
@pytest.mark.parametrize("fill", WAYS)
def test_documents_that_no_event_carried_are_sent_once_under_their_last_name(mongo, pipe, fill, snapshot):
    pipe = pipe.but(exclude="app.hidden", snapshot=snapshot)
    mongo.app.hidden.insert_many([{"_id": 1}, {"_id": 2}])
    mongo.app.t.insert_one({"_id": 0})
    sent(pipe)
    fill(mongo, "staging")
    mongo.app.staging.rename("t", dropTarget=True)
    assert sent(pipe) == [("r", "t", 1), ("r", "t", 2)]
    mongo.app.t.rename("u")
    assert sent(pipe) == []


@pytest.mark.parametrize("fill", WAYS)
def test_a_lake_gets_documents_that_no_event_carried_and_no_temporary_table(mongo, pipe, lake, fill):
    pipe = pipe.but(exclude="app.hidden", target="lake")
    mongo.app.hidden.insert_many([{"_id": 1}, {"_id": 2}])
    mongo.app.t.insert_one({"_id": 0})
    pipe.drain()
    fill(mongo, "t")
    assert pipe.drain()["status"] == "caught_up"
    assert list(lake.manifest()["tables"]) == ["app.t"]
    assert live_documents(lake) == in_collection(mongo.app.t) and len(live_documents(lake)) == 2


def test_a_watched_collection_that_is_renamed_away_and_back_gets_what_it_missed(mongo, pipe):
    pipe = pipe.but(source=mongo.url("app?collection=t"))
    mongo.app.t.insert_one({"_id": 1})
    sent(pipe)
    mongo.app.t.rename("away")
    mongo.app.away.insert_one({"_id": 2})
    mongo.app.away.rename("t")
    assert sent(pipe) == [("r", "t", 1), ("r", "t", 2)]
    assert sent(pipe) == []


def test_a_collection_that_is_selected_and_renamed_at_once_is_loaded(mongo, pipe):
    mongo.app.a.insert_one({"_id": 1})
    sent(pipe, tables="b")
    mongo.app.a.rename("b")
    assert sent(pipe) == [("r", "b", 1)]


def test_a_collection_that_is_renamed_during_its_load_is_loaded_under_its_new_name(mongo, pipe):
    mongo.app.a.insert_many({"_id": key} for key in range(2000))
    first = pipe.spawn("init", target="stdout", max_rows_per_second=20)
    assert '"op":"r"' in first.stdout.readline()
    first.terminate()
    assert len(first.communicate()[0].splitlines()) < 1999
    mongo.app.a.rename("b")
    assert sent(pipe) == [("r", "b", key) for key in range(2000)]


def test_a_new_capped_collection_is_sent_once(mongo, pipe):
    sent(pipe)
    mongo.app.earlier.insert_one({"_id": 1})
    mongo.client.drop_database("app")
    mongo.app.create_collection("t", capped=True, size=100_000).insert_one({"_id": 1})
    assert sent(pipe) == [("c", "earlier", 1), ("c", "t", 1)]


@pytest.mark.parametrize("format", ["debezium", "change-event"])
@pytest.mark.parametrize("options", [{"exclude": "*.t"}, {"columns": "t.ssn=exclude"}], ids=str)
def test_no_value_leaves_through_a_temporary_collection(mongo, pipe, format, options):
    pipe = pipe.but(source=mongo.url(""), format=format, **options)
    mongo.app.t.insert_one({"_id": 1, "ssn": "078-05-1120"})
    records = printed(pipe)[0]
    with mongo.client.watch() as stream:
        mongo.client.admin.command("renameCollection", "app.t", to="other.t")
        mongo.client.other.t.aggregate([{"$out": "t"}])
        mongo.client.other.command("convertToCapped", "t", size=100_000)
        assert next(event for event in stream if "fullDocument" in event)["ns"]["coll"].endswith(".renameCollection")
    records += printed(pipe)[0]
    assert "078-05-1120" not in str(records)
    assert {record["topic"] for record in records} <= {"tidegate.app.t", "tidegate.other.t"}


def test_a_collection_that_is_only_named_like_a_temporary_one_is_listed_as_skipped(mongo, pipe):
    mongo.app["tmpfiles.create"].insert_one({"_id": 1})
    [skipped] = pipe.drain(target="lake")["skipped_tables"]
    assert "tmpfiles.create" in skipped["table"] and "temporary" in skipped["reason"]

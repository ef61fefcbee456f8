"""In the place of mongodb-nats-connector. Its state is made here with pymongo and nats-py, as it leaves it."""

import json
import re
import shutil
import signal
import time

import pytest
from bson import json_util

from harness.brokers import NatsReader
from harness.foreign import Routes, as_people_save, settings
from harness.lambda_api import Lambda
from servers import Nats, wait_until

WATCH = {"full_document": "updateLookup", "full_document_before_change": "whenAvailable"}


@pytest.fixture
def connector(tidegate, mongo, nats):
    """Writes connector.yaml with these collections."""

    def write(*collections, url=nats.address):
        entries = "".join(f"    - {json.dumps(entry)}\n" for entry in collections)
        text = f"connector:\n  mongo:\n    uri: {mongo.address}\n  nats:\n    url: {url}\n  collections:\n{entries}"
        (tidegate.folder / "connector.yaml").write_text(text)
        return tidegate

    return write


def entry(nats, **more):
    return {"dbName": "app", "collName": "t", "streamName": nats.prefix} | more


def keys(nats):
    return [record.value["documentKey"]["_id"] for record in nats.records()]


def publish_as_the_connector(nats, event):
    body = json_util.dumps(event, json_options=json_util.RELAXED_JSON_OPTIONS).encode()
    subject, headers = f"{nats.prefix}.{event['operationType']}", {"Nats-Msg-Id": event["_id"]["_data"]}
    nats.call(lambda js: js.publish(subject, body, headers=headers))


def test_a_switch_over_and_back_delivers_each_event_once(connector, mongo, nats):
    tokens, collection = mongo.client["resume-tokens"].t, mongo.app.create_collection("t")
    # Too short to hide a repeat.
    nats.call(lambda js: js.add_stream(name=nats.prefix, subjects=[f"{nats.prefix}.*"], duplicate_window=0.1))
    with collection.watch(**WATCH) as stream:
        collection.insert_many([{"_id": key, "v": "a"} for key in range(4)])
        collection.update_one({"_id": 0}, {"$set": {"v": "b"}})
        collection.replace_one({"_id": 1}, {"n": 1.5})
        collection.delete_one({"_id": 2})
        events = [next(stream) for _ in range(7)]
    # It was stopped between its second message and that message's token.
    publish_as_the_connector(nats, events[0])
    tokens.insert_one({"value": events[0]["_id"]["_data"]})
    publish_as_the_connector(nats, events[1])
    time.sleep(0.3)

    tidegate = connector(entry(nats))
    assert tidegate.drain()["status"] == "caught_up"
    records = nats.records()
    assert [r.topic for r in records] == [f"{nats.prefix}.{event['operationType']}" for event in events]
    assert [r.headers["Nats-Msg-Id"] for r in records] == [event["_id"]["_data"] for event in events]
    expected = [json.loads(json_util.dumps(event, json_options=json_util.RELAXED_JSON_OPTIONS)) for event in events]
    assert [list(r.value.items()) for r in records] == [list(event.items()) for event in expected]

    collection.insert_many([{"_id": 4}, {"_id": 5}])
    [token] = tokens.find()
    with collection.watch(resume_after={"_data": token["value"]}, **WATCH) as stream:
        publish_as_the_connector(nats, next(stream))
    time.sleep(0.3)
    tidegate.drain()
    assert keys(nats)[7:] == [4, 5]


def test_killed_processes_with_no_disk_of_their_own_deliver_each_event_once(connector, mongo, nats):
    tidegate = connector(entry(nats)).but(listen="off", lease="100ms")
    tidegate.drain()
    mongo.app.t.insert_one({"_id": 0})
    tidegate.drain()
    for turn in range(3):
        mongo.app.t.insert_many({"_id": 1 + turn * 1500 + key} for key in range(1500))
        before, running = nats.info().state.messages, tidegate.spawn("run")
        wait_until(lambda before=before: nats.info().state.messages > before, "it publishes")
        running.kill()
        running.wait()
        shutil.rmtree(tidegate.folder / ".tidegate")
    tidegate.catch_up()
    assert keys(nats) == list(range(4501))


def test_run_creates_what_is_missing_and_serves_health_and_metrics(connector, mongo, scratch, name):
    routes = Routes()
    with Nats(scratch()) as server:
        nats, upper = (NatsReader(f"127.0.0.1:{server.port}", stream) for stream in [name, "ORDERS"])
        capped = {"changeStreamPreAndPostImages": True, "tokensCollCapped": True, "tokensCollSizeInBytes": 4096}
        tidegate = connector(entry(nats, **capped), {"dbName": "app", "collName": "orders"}, url="nowhere.invalid")
        running = tidegate.but({"SERVER_ADDR": routes.address, "NATS_URL": f"nats://{nats.address}"}).spawn("run")
        routes.wait_until_served(running)
        wait_until(lambda: len(nats.call(lambda js: js.streams_info())) == 2, "the streams exist")
        mongo.app.t.insert_one({"_id": 1, "v": "a"})
        mongo.app.t.update_one({"_id": 1}, {"$set": {"v": "b"}})
        mongo.app.orders.insert_one({"_id": 7})
        wait_until(lambda: keys(nats) == [1, 1] and keys(upper) == [7], "all has arrived")
        assert nats.records()[1].value["fullDocumentBeforeChange"] == {"_id": 1, "v": "a"}
        assert (nats.info().config.subjects, nats.info().config.max_age) == ([f"{name}.*"], 0)
        assert mongo.client["resume-tokens"].t.options()["capped"]
        wait_until(mongo.client["resume-tokens"].orders.find_one, "the token is stored")

        up = {"status": "UP"}
        assert routes.json("/healthz") == up | {"components": {"mongo": up, "nats": up}}
        lines = re.findall(r"^(\w+)\{(.*)\} (\S+)$", routes.request("/metrics")[1], re.MULTILINE)
        samples = {(name, *sorted(re.findall('"(.*?)"', labels))): float(value) for name, labels, value in lines}
        assert samples["nats_messages_published_total", "ORDERS.insert"] == 1
        assert samples["nats_message_duration_seconds_bucket", "+Inf", "ORDERS.insert"] == 1
        assert samples["connector_change_event_processing_duration_seconds_count", "ORDERS.insert", "orders"] == 1
        assert samples["mongodb_commands_started_total", "aggregate", "app"] >= 2
        assert samples["mongodb_commands_succeeded_total", "aggregate", "app"] >= 2
    status, body = routes.request("/healthz")
    assert (status, json.loads(body)["components"]) == (503, {"mongo": up, "nats": {"status": "DOWN"}})
    running.send_signal(signal.SIGTERM)
    running.wait()


def test_healthz_is_up_only_once_every_collection_is_watched(connector, mongo, nats):
    routes, second = Routes(), NatsReader(nats.address, f"u{nats.prefix}")
    mongo.app.create_collection("t")
    mongo.client["resume-tokens"].create_collection("t")
    tidegate = connector(entry(nats), entry(second, collName="u"))
    # Set-up must create the second collection, and waits for this lock.
    mongo.client.admin.command("fsync", lock=True)
    try:
        routes.wait_until_served(tidegate.but({"SERVER_ADDR": routes.address}).spawn("run"))
        wait_until(lambda: mongo.client.admin.command("currentOp", **{"command.create": "u"})["inprog"], "it waits")
        status, body = routes.request("/healthz")
        assert (status, json.loads(body)["status"]) == (503, "DOWN")
    finally:
        mongo.client.admin.command("fsyncUnlock")
    wait_until(lambda: routes.request("/healthz")[0] == 200, "it is up")
    mongo.app.t.insert_one({"_id": 1})
    mongo.app.u.insert_one({"_id": 2})
    wait_until(lambda: (keys(nats), keys(second)) == ([1], [2]), "both have arrived")


def test_a_respelt_id_is_a_delete_and_an_insert_and_its_token_still_resumes(connector, mongo, nats):
    tidegate = connector(entry(nats))
    tidegate.drain()
    mongo.app.t.insert_one({"_id": 4.0})
    mongo.app.t.replace_one({}, {"_id": 4})
    tidegate.drain()
    tidegate.drain()
    found = [(record.topic.split(".")[1], repr(record.value["documentKey"]["_id"])) for record in nats.records()]
    assert found == [("insert", "4.0"), ("delete", "4.0"), ("insert", "4")]
    mongo.app.t.insert_one({"_id": 5})
    with mongo.app.t.watch(resume_after={"_data": mongo.client["resume-tokens"].t.find_one()["value"]}) as stream:
        assert next(stream)["documentKey"] == {"_id": 5}


def test_collections_of_one_name_keep_their_own_tokens_and_share_their_stream(connector, mongo, nats):
    for database in [mongo.app, mongo.client.other]:
        with database.create_collection("t").watch() as stream:
            database.t.insert_many([{"_id": f"{database.name} delivered"}, {"_id": database.name}])
            mongo.client["resume-tokens"].t.insert_one({"value": next(stream)["_id"]["_data"]})
    tidegate = connector(entry(nats), entry(nats, dbName="other"))
    assert tidegate.drain()["changes"] == 2
    mongo.app.t.insert_one({"_id": "later"})
    tidegate.drain()
    assert sorted(keys(nats)) == ["app", "later", "other"]
    assert mongo.client["resume-tokens"].t.count_documents({}) == 2


def test_a_dropped_collection_is_watched_again(connector, mongo, nats):
    tidegate = connector(entry(nats))
    tidegate.drain()
    mongo.app.t.insert_one({"_id": 1})
    mongo.app.t.drop()
    mongo.app.t.insert_one({"_id": 2})
    tidegate.catch_up()
    assert keys(nats) == [1, 2]


def test_the_lambda_drains_every_collection_or_the_one_that_its_event_names(connector, mongo, nats, on_aws):
    tidegate = connector(entry(nats), entry(nats, collName="u", streamName=f"u{nats.prefix}"))
    with Lambda(tidegate.but(on_aws["environment"], checkpoint=on_aws["checkpoint"])) as function:
        assert function.invoke()["pipeline"] == "tidegate.app.t, tidegate.app.u"
        mongo.app.t.insert_one({"_id": 1})
        mongo.app.u.insert_many([{"_id": 2}, {"_id": 3}])
        assert function.invoke({"pipeline": "tidegate.app.u"})["changes"] == 2
        assert function.invoke()["changes"] == 1
    assert keys(nats) == [1]


FILE = """connector:
  mongo:
    uri: mongodb://me:hunter2@db:27017/?replicaSet=rs0
  nats:
    url: nats://hunter2@a:4222,nats://b:4222
  collections:
    - dbName: app
      collName: t
      tokensCollCapped: true
      tokensCollSizeInBytes: 4096
"""


def test_its_file_gives_the_same_settings_however_it_is_saved(tidegate):
    tidegate, path = tidegate.but({"CONFIG_FILE": "c.yml"}), tidegate.folder / "c.yml"
    path.write_text(FILE)
    [expected] = settings(tidegate)
    assert (expected["target"], expected["compat"]["stream"]) == ("nats://***@a:4222,b:4222", "T")
    assert expected["compat"]["tokens.capped_bytes"] == "4096" and "hunter2" not in str(expected)
    anchored = "x-app: &app {dbName: app}\n" + FILE.replace("dbName: app", "<<: *app")
    quoted = FILE.replace("4096", '"4096"').replace("true", "'yes'")
    for variant in [*as_people_save(FILE), anchored.encode(), quoted.encode()]:
        path.write_bytes(variant)
        assert settings(tidegate) == [expected]

    path.write_text(FILE + "      streamNam: X\n")
    done = tidegate.attempt("config")
    assert done.returncode == 0 and "connector.collections[0].streamNam" in done.stderr and "streamName" in done.stderr
    for text, key in [
        (FILE.replace("4096", "0"), "collections[0].tokensCollSizeInBytes"),
        (FILE.replace("true", "maybe"), "collections[0].tokensCollCapped"),
        (FILE.replace("      collName: t\n", ""), "collections[0].collName"),
        (FILE + "      streamName: a.b\n", "collections[0].streamName"),
        (FILE + "      tokensDbName: APP\n", "tokensDbName"),
        (FILE.replace("    url", "\turl"), "line 5"),
    ]:
        path.write_text(text)
        assert key in tidegate.refused("config", code=2)


def test_a_document_that_is_too_large_holds_only_its_collection(connector, mongo, nats):
    routes, second = Routes(), NatsReader(nats.address, f"u{nats.prefix}")
    tidegate = connector(entry(nats), entry(second, collName="u")).but({"SERVER_ADDR": routes.address})
    tidegate.drain()
    mongo.app.t.insert_one({"_id": "large", "v": "x" * 1_200_000})
    running = tidegate.spawn("run")
    routes.wait_until_served(running)
    wait_until(lambda: '_id \\"large\\"' in routes.request("/healthz")[1], "the document is named")
    mongo.app.u.insert_one({"_id": 2})
    wait_until(lambda: keys(second) == [2], "the other collection goes on")
    running.terminate()
    running.communicate()
    tidegate.drain(overflow="large")
    assert [list(record.value) for record in nats.records()] == [["overflow"]]
    assert "cannot load" in tidegate.refused(code=2, on_table_error="pause")

"""In the place of Librarian. Its slot and its checkpoint file are made here, as it leaves them."""

import base64
import json
import signal
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal

import bson
import confluent_kafka
import pyarrow.parquet
import pytest
import yaml
from confluent_kafka.admin import NewTopic

from harness.foreign import Routes, as_people_save
from harness.lambda_api import Lambda
from servers import wait_until


@pytest.fixture
def source(db):
    """With Librarian's default slot and publication."""
    db(f"CREATE PUBLICATION librarian_pub_{db.name} FOR ALL TABLES")
    db(f"SELECT pg_create_logical_replication_slot('librarian_{db.name}', 'pgoutput')")
    return db.url(slot=None, publication=None, sslmode="disable")


def leave_checkpoint(tidegate, name, position):
    folder = tidegate.folder / "dev/checkpoints"
    folder.mkdir(parents=True, exist_ok=True)
    saved = {
        "replicator_id": name,
        "position": base64.b64encode(position).decode(),
        "timestamp": "2026-01-01T00:00:00Z",
    }
    (folder / f"{name}.checkpoint").write_text(json.dumps(saved, indent=2))


def consume(kafka, count):
    settings = {"bootstrap.servers": kafka.address, "group.id": "reader", "enable.auto.commit": False}
    consumer = confluent_kafka.Consumer(settings | {"fetch.wait.max.ms": 5, "enable.partition.eof": True})
    consumer.assign([confluent_kafka.TopicPartition(kafka.prefix, partition, 0) for partition in range(count)])
    found, ended = [], set()
    while len(ended) < count:
        message = consumer.poll(30)
        ended.add(message.partition()) if message.error() else found.append(message)
    consumer.close()
    return found


def lines(folder):
    return [json.loads(line) for file in sorted(folder.glob("*.jsonl")) for line in file.read_text().splitlines()]


def ids(folder):
    return [line["payload"]["after"]["id"] for line in lines(folder)]


def test_a_switch_over_goes_on_from_its_checkpoint_in_its_envelope_and_partition(db, source, tidegate, kafka, name):
    kafka.admin.create_topics([NewTopic(name, 5)])[name].result()
    db("CREATE TABLE u (id bigint PRIMARY KEY, ok bool, n numeric(5,2), s smallint, big text)")
    db("ALTER TABLE u ALTER big SET STORAGE EXTERNAL", "INSERT INTO t VALUES (1, 'delivered')")
    leave_checkpoint(tidegate, name, db.value("SELECT pg_current_wal_lsn()::text").encode())
    db("INSERT INTO t VALUES (2, 'b'), (3, NULL)")
    xid = db.value("SELECT xmin::text::bigint FROM t WHERE id = 2")
    db("INSERT INTO u VALUES (1, true, 1.5, 2, repeat('x', 9000))", "UPDATE u SET ok = false")
    db("UPDATE t SET id = 4 WHERE id = 3", "DELETE FROM t WHERE id = 2", "TRUNCATE t")

    target, routes = f"kafka://{kafka.address}/{name}?acks=1&linger.ms=1", Routes()
    running = tidegate.spawn("archiver", "replicate", "-s", source, "-t", target, "-i", name, listen=routes.address)
    routes.wait_until_served(running)
    path = f"/api/v1/replicators/{name}"
    wait_until(lambda: routes.json(path)["stats"]["target"]["total_events"] == 7, "all is committed")
    assert routes.json(path)["stats"]["target"]["target_specific"] == {"topic": name, "brokers": kafka.address}
    running.send_signal(signal.SIGTERM)
    assert running.wait() == 0

    messages = consume(kafka, 5)
    assert all(m.partition() == zlib.crc32(m.key()) % 5 and not m.headers() for m in messages)
    of = {
        t: [json.loads(m.value())["payload"] for m in messages if m.key().decode() == f"{db.name}.public.{t}"]
        for t in "tu"
    }
    assert [(event["op"], event["before"], event["after"]) for event in of["t"]] == [
        ("c", None, {"id": 2, "v": "b"}),
        ("c", None, {"id": 3, "v": None}),
        ("u", {"id": 3, "v": None}, {"id": 4, "v": None}),
        ("d", {"id": 2, "v": None}, None),
        ("t", None, None),
    ]
    assert of["u"][1]["after"] == {"id": 1, "ok": "f", "n": "1.50", "s": "2", "big": "x" * 9000}
    second = of["t"][1]
    assert second["transaction"] == {"id": str(xid), "total_order": 2, "data_collection_order": 2}
    assert isinstance(second["source"].pop("lsn"), int) and second["source"].pop("ts_ms") == second["ts_ms"]
    names = {"name": db.name, "db": db.name, "schema": "public", "table": "t"}
    assert second["source"] == names | {
        "version": "1.0.0",
        "connector": "postgresql",
        "snapshot": "false",
        "txId": xid,
        "xmin": None,
    }


def test_its_routes_show_live_figures_and_pause_resume_restart_and_stop(db, source, tidegate):
    routes, out, path = Routes(), tidegate.folder / "out", "/api/v1/replicators/r"
    db("INSERT INTO t VALUES (1)")
    options = {"source": source, "target": "file://out", "id": "r", "listen": routes.address}
    quiet = tidegate.but({"LIBRARIAN_LOG_LEVEL": "FATAL"})
    running = quiet.spawn("archiver", "replicate", target_flush_timeout="50ms", **options)
    routes.wait_until_served(running)
    wait_until(lambda: routes.json(path)["stats"]["target"]["total_events"] == 1, "the slot's backlog has arrived")
    listed = routes.json("/api/v1/replicators")
    [replicator] = listed["replicators"]
    assert (listed["count"], replicator["id"], replicator["state"]) == (1, "r", "streaming")
    specific = replicator["stats"]["source"]["source_specific"]
    assert (specific["slot_name"], specific["last_operation"]) == (f"librarian_{db.name}", "INSERT")
    assert routes.request("/api/v1/replicators/x") == (404, "replicator not found\n")
    assert routes.request("/health") == (200, "")

    assert routes.json(f"{path}/pause", "POST") == {"status": "pause signal sent", "replicator_id": "r"}
    wait_until(lambda: not routes.json(path)["stats"]["source"]["connection_healthy"], "its window has ended")
    db("INSERT INTO t VALUES (2)")
    assert (routes.json(path)["state"], tidegate.run("status", id="r")["paused"], ids(out)) == ("paused", True, [1])
    for key, verb in [(3, "resume"), (4, "restart")]:
        routes.json(f"{path}/{verb}", "POST")
        db(f"INSERT INTO t VALUES ({key})")
        wait_until(lambda key=key: ids(out) == list(range(1, key + 1)), "it goes on")
    assert routes.json(path)["stats"]["replicator"]["signals_received"] == 3
    routes.json(f"{path}/stop", "POST")
    assert running.wait() == 0 and running.stderr.read() == ""


def test_files_hold_each_event_once_however_often_it_is_killed(db, source, tidegate):
    out, pipe = tidegate.folder / "out", tidegate.but(source=source, target="out", lease="100ms")
    for turn in range(4):
        db(
            *(
                f"INSERT INTO t SELECT generate_series({start}, {start + 19})"
                for start in range(turn * 2000, turn * 2000 + 2000, 20)
            )
        )
        before = len(list(out.glob("*.jsonl")))
        running = pipe.spawn("archiver", "replicate", source_checkpoint_batch_size=1, listen="off")
        wait_until(lambda before=before: len(list(out.glob("*.jsonl"))) > before, "it writes")
        running.kill()
        running.wait()
    pipe.catch_up(format="librarian")
    assert ids(out) == list(range(8000))
    assert {line["key"] for line in lines(out)} == {f"{db.name}.public.t"}


def test_the_lambda_writes_its_events_to_s3(db, source, cloud, s3_lake):
    function = cloud.but(source=source, format="librarian")
    del function.options["catalog"]
    db("INSERT INTO t VALUES (1), (2)")
    with Lambda(function) as invoked:
        assert [invoked.invoke()["changes"] for _ in range(2)] == [2, 0]
    s3_lake.fetch()
    assert ids(s3_lake.root) == [1, 2]


def test_existing_rows_are_read_events_when_asked_for(db, tidegate):
    db("INSERT INTO t VALUES (1, 'a')")
    done = tidegate.attempt("drain", source=db.url(), target="stdout", format="librarian", snapshot="initial")
    line = json.loads(done.stdout)
    event = line["value"]["payload"]
    assert (line["key"], event["op"], event["source"]["snapshot"]) == (f"{db.name}.public.t", "r", "true")
    assert (event["after"], event["transaction"]) == ({"id": 1, "v": "a"}, None)


def test_a_checkpoint_without_its_slot_or_a_damaged_one_is_refused(db, tidegate):
    pipe = tidegate.but(source=db.url(), target="out", format="librarian", id="r")
    leave_checkpoint(tidegate, "r", b"0/1995338")
    assert 'there is no slot "s"' in pipe.refused()
    leave_checkpoint(tidegate, "r", b"rubbish")
    assert "dev/checkpoints/r.checkpoint" in pipe.refused(code=2)


def test_mongodb_goes_on_from_its_token_with_keys_and_documents(mongo, tidegate):
    key, at = bson.ObjectId(), datetime(2026, 1, 2, 3, 4, 50, 120000, UTC)
    with mongo.app.create_collection("t").watch() as stream:
        mongo.app.t.insert_many([{"_id": "delivered"}, {"_id": key, "at": at, "raw": b"hi", "n": [1, 2.5]}])
        mongo.app.t.delete_one({"_id": "delivered"})
        mongo.app.t.update_one({"_id": key}, {"$set": {"n": 3}})
        tokens = [next(stream)["_id"] for _ in range(4)]
    leave_checkpoint(tidegate, "m", base64.b64encode(bson.encode(tokens[0])))
    tidegate.drain(source=mongo.url("app?collection=t"), target="out", format="librarian", id="m")
    found = lines(tidegate.folder / "out")
    document = {"_id": str(key), "at": "2026-01-02T03:04:50.12Z", "raw": {"Subtype": 0, "Data": "aGk="}, "n": [1, 2.5]}
    assert [(e["key"], e["payload"]["op"], e["payload"]["before"], e["payload"]["after"]) for e in found] == [
        ("app.t.t", "c", None, document),
        ("app.t.t", "d", {"_id": "delivered"}, None),
        ("app.t.t", "u", None, document | {"n": 3}),
    ]
    assert [event["payload"]["source"]["resume_token"] for event in found] == [token["_data"] for token in tokens[1:]]


SALES = """CREATE TABLE sales (
    id int, -- the key, (below)
    "Town" varchar(20) NOT NULL DEFAULT 'a,b', price decimal(8, 3), sold date, seen timestamp, PRIMARY KEY (id)
)"""


def snapshot_file(db, tidegate, repository="{type: local, local: {path: out}}"):
    done = tidegate.but({"LIBRARIAN_QUERY": SALES}).attempt("schema", "generate")
    fields = "".join(f"        {line}\n" for line in done.stdout.splitlines())
    return f"""archiver:
  name: sales
  source:
    connection_string: {db.url(slot=None, publication=None, sslmode="disable")}
    schema: public
    table: sales
    query: SELECT * FROM sales ORDER BY id;
  repository: {repository}
  preserver:
    type: parquet
    batch_size_num_records: 2
    parquet:
      schema:
{fields}"""


def test_schema_generate_maps_types_as_librarian_does(tidegate):
    fields = yaml.safe_load(tidegate.attempt("schema", "generate", "--db", "postgres", "-q", SALES).stdout)
    assert [tuple(field.values()) for field in fields] == [
        ("id", "INT64", "REQUIRED"),
        ("Town", "BYTE_ARRAY", "UTF8", "REQUIRED"),
        ("price", "INT64", "DECIMAL", "OPTIONAL", 3, 8),
        ("sold", "INT32", "DATE", "OPTIONAL"),
        ("seen", "INT64", "TIMESTAMP_MILLIS", "OPTIONAL"),
    ]
    for statement in ["SELECT (1)", "CREATE TABLE t (a int", "CREATE TABLE t (a))", 'CREATE TABLE "t', ""]:
        assert "CREATE TABLE name" in tidegate.refused("schema", "generate", "-q", statement, code=2)


def test_a_snapshot_is_parquet_files_and_a_catalog_however_its_file_is_saved(db, tidegate):
    db(SALES, "INSERT INTO sales VALUES (1, 'a', 1.125, '2026-01-02', '2026-01-02 03:04:05.678')")
    db("INSERT INTO sales (id) VALUES (2), (3)")
    text, path = snapshot_file(db, tidegate), tidegate.folder / "s.yml"
    first = (1, "a", Decimal("1.125"), date(2026, 1, 2), datetime(2026, 1, 2, 3, 4, 5, 678000, UTC))
    for variant in [text.replace("records: 2", "records: '2'").encode(), *as_people_save(text)]:
        path.write_bytes(variant)
        folder = tidegate.folder / "out" / tidegate.run("archiver", "snapshot", "-c", "s.yml")["id"]
        files = [pyarrow.parquet.read_table(file).to_pylist() for file in folder.glob("*.parquet")]
        assert sorted(map(len, files)) == [1, 2]
        rows = sorted(tuple(row.values()) for file in files for row in file)
        assert rows == [first, (2, "a,b", None, None, None), (3, "a,b", None, None, None)]
        catalog = json.loads((folder / "catalog.json").read_text())
        assert [catalog[key] for key in ["source", "num_source_records", "num_records_processed", "success"]] == [
            "public.sales",
            3,
            3,
            True,
        ]

    path.write_text(text.replace("scale: 3", "scale: 2").replace("path: out", "path: failed"))
    assert 'row 1 holds a value that does not fit for the column "price"' in tidegate.refused(
        "archiver", "snapshot", "-c", "s.yml"
    )
    [catalog] = tidegate.folder.glob("failed/*/catalog.json")
    assert json.loads(catalog.read_text())["success"] is False
    path.write_text(text.replace("INT32", "INT33"))
    assert "archiver.preserver.parquet.schema[3]" in tidegate.refused("archiver", "snapshot", "-c", "s.yml", code=2)


def test_a_snapshot_goes_to_the_region_and_endpoint_in_its_file(db, tidegate, on_aws, s3_lake, proxy, aws, name):
    db(SALES, "INSERT INTO sales (id) VALUES (1)")
    place = f"region: us-east-1, endpoint: 'http://127.0.0.1:{aws.port}', force_path_style: true"
    repository = f"{{type: s3, s3: {{bucket: {name}, prefix: cdc/app, {place}}}}}"
    (tidegate.folder / "s.yml").write_text(snapshot_file(db, tidegate, repository))
    run = tidegate.but(on_aws["environment"] | {"AWS_REGION": ""}).run("archiver", "snapshot", config="s.yml")["id"]
    assert len(s3_lake.objects()) == 2 and f"{run}/catalog.json" in s3_lake.objects() and not proxy.requests

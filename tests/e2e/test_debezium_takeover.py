"""Taking over Debezium's slot, publication and offsets. test_debezium_switch.py does so from Debezium itself.

Here the state is made as Debezium leaves it, and test_decoding stands in for decoderbufs.
"""

import base64
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import bson
import confluent_kafka
import pytest
from confluent_kafka.admin import NewTopic

from harness.doctor import diagnose
from harness.documents import alone
from servers import HOME, HOST, Mongo, wait_until

DEFAULTS = {
    "name": "inventory",
    "topic.prefix": "shop",
    "plugin.name": "decoderbufs",
    "publication.autocreate.mode": "all_tables",
    "snapshot.on.takeover": "false",
}


def properties(changed=None):
    return [f"{name}={value}" for name, value in (DEFAULTS | (changed or {})).items()]


@pytest.fixture
def connector(db, pipe):
    """The options that a connector's file stands for."""
    return pipe.but({"TIDEGATE_ADOPT": "foreign"}, target="stdout", id="inventory", set=properties())


@pytest.fixture
def file(db, tidegate):
    """The same as a file."""
    login = {"hostname": HOST, "port": db.server.port, "user": "postgres", "password": "postgres", "dbname": db.name}
    config = {f"database.{name}": value for name, value in login.items()} | DEFAULTS
    config |= {"connector.class": "io.debezium.connector.postgresql.PostgresConnector"}
    config |= {"slot.name": "s", "publication.name": "p", "value.converter.schemas.enable": "false"}
    config |= {"value.converter": "org.apache.kafka.connect.json.JsonConverter", "extended.headers.enabled": "false"}
    (tidegate.folder / "connector.json").write_text(json.dumps(config))
    return tidegate.but(config="connector.json", target="stdout")


def values(pipeline, command="drain", **options):
    done = pipeline.attempt(command, **options)
    assert done.returncode == 0, done.stderr
    return [value for line in done.stdout.splitlines() if (value := json.loads(line)["value"])]


def sent(pipeline, command="drain", **options):
    """(operation, id) of each event of one window."""
    rows = [(value["op"], value["after"] or value["before"]) for value in values(pipeline, command, **options)]
    return [(op, json.loads(row)["_id"] if isinstance(row, str) else row["id"]) for op, row in rows]


def start_debezium(db, plugin="pgoutput", publication="FOR ALL TABLES"):
    if plugin == "pgoutput":
        db(f"CREATE PUBLICATION p {publication}")
    db(f"SELECT pg_create_logical_replication_slot('s', '{plugin}')")


def offset_at(db, row):
    """The offset that Debezium gives the insert of this row."""
    db("SELECT pg_copy_logical_replication_slot('s', 'look', true, 'test_decoding')")
    lines = db(
        "SELECT (lsn - '0/0')::int8, xid::text::int8, data FROM pg_logical_slot_peek_changes('look', NULL, NULL)"
    )
    db("SELECT pg_drop_replication_slot('look')")
    offset = {}
    for lsn, xid, text in lines:
        if text.startswith("COMMIT"):
            offset["lsn_commit"] = lsn
        elif f"id[integer]:{row} " in text:
            return offset | {"lsn": lsn, "lsn_proc": lsn, "txId": xid, "messageType": "INSERT"}
    raise AssertionError(f"the slot has no row {row}")


def listed(offset, partition=None):
    return json.dumps({"offsets": [{"partition": partition or {"server": "shop"}, "offset": offset}]})


def saved(pipeline, offset, partition=None):
    (pipeline.folder / "offsets.json").write_text(listed(offset, partition))
    return "offsets.json"


def confirm_everything(db):
    db("SELECT pg_replication_slot_advance('s', pg_current_wal_flush_lsn())")


def published(db, publication="p"):
    return {name for (name,) in db(f"SELECT tablename FROM pg_publication_tables WHERE pubname = '{publication}'")}


def slots(db):
    return dict(db("SELECT slot_name, plugin FROM pg_replication_slots WHERE database = current_database()"))


@pytest.fixture
def stopped(db):
    """Debezium has sent rows 1 to 3, the last in mid-transaction, and confirmed none. Returns its offset."""
    db("INSERT INTO t VALUES (0)")
    start_debezium(db)
    db("INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (2), (3), (4)", "INSERT INTO t VALUES (5)")
    return offset_at(db, 3)


AFTER_THE_OFFSET = [("c", 3), ("c", 4), ("c", 5)]


def test_where_debezium_never_ran_its_names_are_created_and_no_write_fails(db, connector):
    db("INSERT INTO t VALUES (1)", "CREATE TABLE keyless AS SELECT 1 id")
    assert diagnose(connector) == {}
    assert sent(connector, set=properties({"slot.failover": "false"})) == [("r", 1)]
    assert (slots(db), published(db)) == ({"s": "pgoutput"}, {"t"})
    assert db.value("SELECT to_jsonb(s) ->> 'failover' FROM pg_replication_slots s WHERE slot_name = 's'") != "true"
    db("UPDATE keyless SET id = 2", "INSERT INTO t VALUES (2)")
    assert sent(connector) == [("c", 2)]


def test_two_connectors_that_name_one_publication_each_get_their_tables(db, connector):
    db("CREATE TABLE u (id int PRIMARY KEY)")
    first, second = connector.but(tables="t"), connector.but(tables="u", id="other", source=db.url(slot="other"))
    assert sent(first) == sent(second) == []
    db("INSERT INTO t VALUES (1)", "INSERT INTO u VALUES (2)")
    assert (sent(first), sent(second)) == ([("c", 1)], [("c", 2)])


def test_a_filtered_publication_gains_the_new_tables_that_are_safe(db, connector):
    db("CREATE TABLE u (id int PRIMARY KEY)", "CREATE TABLE keyless (id int)", "CREATE TABLE x (id int PRIMARY KEY)")
    start_debezium(db, publication="FOR TABLE t, x")
    connector = connector.but(tables="t,u,keyless")
    assert sent(connector) == [] and published(db) == {"t", "x"}
    connector = connector.but(set=properties({"publication.autocreate.mode": "filtered"}))
    assert "public.u" not in json.dumps(diagnose(connector, "warning"))
    assert sent(connector) == [] and published(db) == {"t", "u", "x"}
    db("INSERT INTO u VALUES (1)")
    assert sent(connector) == [("c", 1)]


def test_a_publication_is_the_users_to_create_or_fill_if_the_mode_says_so(db, connector):
    disabled = connector.but(set=properties({"publication.autocreate.mode": "disabled"}))
    assert "CREATE PUBLICATION" in disabled.refused() and "disabled" in diagnose(disabled)["source.slot"]["message"]
    assert slots(db) == {}
    connector = connector.but(set=properties({"publication.autocreate.mode": "no_tables"}))
    db("INSERT INTO t VALUES (1)")
    assert sent(connector) == [] and published(db) == set()
    db("ALTER PUBLICATION p ADD TABLE t")
    assert sent(connector) == [("r", 1)]


def test_replica_identities_are_set_where_no_write_can_fail_or_wait(db, connector):
    db("CREATE TABLE u (id int NOT NULL CONSTRAINT u_id UNIQUE)", "INSERT INTO t VALUES (1, 'old')")
    db("CREATE TABLE keyless (id int)", "ALTER TABLE keyless REPLICA IDENTITY FULL")
    rules = r"public\.t.*:FULL,public.u:INDEX u_id,public.keyless:DEFAULT"
    connector = connector.but(set=properties({"replica.identity.autoset.values": rules}))

    def identities():
        return dict(db("SELECT relname, relreplident FROM pg_class WHERE relname IN ('t', 't2', 'u', 'keyless')"))

    reader = db.begin("SELECT FROM t")
    warnings = " ".join(connector.drain()["warnings"])
    assert identities() == {"t": "d", "u": "i", "keyless": "f"}
    assert "public.t does not have" in warnings and "public.keyless does not have" in warnings
    reader.execute("COMMIT")
    db("CREATE TABLE t2 (id int)")
    connector.drain()
    assert identities() == {"t": "f", "t2": "f", "u": "i", "keyless": "f"}
    db("UPDATE t SET v = 'new'")
    assert [value["before"] for value in values(connector)] == [{"id": 1, "v": "old"}]


def test_properties_that_would_lose_changes_are_refused_or_warned_of(db, connector):
    wrong = {"slot.stream.params": "add-tables=t", "replica.identity.autoset.values": "public.t:NOTHING"}
    done = connector.attempt("drain", set=properties(wrong))
    assert done.returncode == 2 and all(name in done.stderr for name in wrong)
    connector.drain(set=properties({"slot.drop.on.stop": "true"}))
    assert slots(db) == {"s": "pgoutput"}


def test_a_slot_is_taken_over_without_a_snapshot(connector, stopped):
    assert sent(connector) == [("c", row) for row in range(1, 6)]


def test_a_trials_position_does_not_make_the_switch_skip_debeziums_backlog(db, file, kafka):
    start_debezium(db)
    real = file.but(target=f"kafka://{kafka.address}", id=kafka.prefix, set=f"topic.prefix={kafka.prefix}")
    trial = real.but(set=["slot.name=trial", f"topic.prefix=trial{kafka.prefix}"])
    db("INSERT INTO t VALUES (1)")
    trial.drain()
    trial.run("teardown", yes=True)
    db("INSERT INTO t VALUES (2)")
    refusal = real.refused()
    assert f"_tidegate.{kafka.prefix}" in refusal and "another --id" in refusal
    real.drain(id=f"{kafka.prefix}2")
    assert kafka.changes() == [("I", 1), ("I", 2)]


@pytest.mark.parametrize("maker", ["debezium", "tidegate"])
def test_a_file_takes_another_pipelines_slot_only_if_told_to(db, file, maker):
    if maker == "debezium":
        start_debezium(db)
    assert sent(file) == []
    db("INSERT INTO t VALUES (1)")
    laptop = file.but(checkpoint="laptop.db")
    for other in [laptop, file.but(id="other", set="publication.name=q")]:
        assert "is a tidegate pipeline's" in other.refused()
    assert "--adopt" in json.dumps(diagnose(laptop)["source.slot"])
    assert file.run("config")["adopt"] == "foreign"
    assert sent(file) == [("c", 1)]
    db("INSERT INTO t VALUES (2)")
    assert ("c", 2) in sent(laptop, adopt=True)
    laptop.run("teardown", yes=True)
    assert db("SELECT pubname FROM pg_publication") == ([("p",)] if maker == "debezium" else [])


def test_no_slot_is_dropped_under_the_name_of_another(db, file):
    assert sent(file) == []
    for command in ["teardown", "resync"]:
        assert "nothing was dropped" in file.refused(command, yes=True, set="slot.name=trial")
    assert slots(db) == {"s": "pgoutput"}


def test_a_teardown_announces_the_checkpoints_slot(db, pipe):
    pipe.drain()
    done = pipe.attempt("teardown", yes=True, source=db.url(slot=None))
    assert 'This drops slot "s"' in done.stderr and slots(db) == {}


def test_initial_only_leaves_another_connectors_slot_and_publication_alone(db, file, stopped):
    confirmed = db.confirmed()
    assert sent(file, set="snapshot.mode=initial_only") == [("r", row) for row in range(6)]
    assert (slots(db), db.confirmed()) == ({"s": "pgoutput"}, confirmed)
    assert db("SELECT pubname FROM pg_publication") == [("p",)]


def test_initial_only_loads_and_keeps_a_slot_that_it_was_told_to_adopt(db, pipe, stopped):
    options = ["snapshot.mode=initial_only", "snapshot.on.takeover=false"]
    assert ("r", 0) in sent(pipe, target="stdout", adopt=True, set=options)
    assert slots(db) == {"s": "pgoutput"}


def test_a_table_that_debeziums_publication_lacked_is_loaded(db, file):
    db("CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO u VALUES (7)", "INSERT INTO t VALUES (1)")
    start_debezium(db, publication="FOR TABLE t")
    assert sent(file, set="publication.autocreate.mode=filtered") == [("r", 7)]


def test_when_needed_does_not_drop_debeziums_slot_for_old_offsets(db, file, stopped):
    file = file.but(set="snapshot.mode=when_needed", offsets=saved(file, stopped))
    confirm_everything(db)
    db("INSERT INTO t VALUES (6)")
    assert "ahead of Debezium's offsets" in file.refused()
    assert sent(file, offsets="off") == [("c", 6)]


def test_a_teardown_in_mid_crossing_drops_the_new_slot(db, file):
    start_debezium(db, "test_decoding")
    db("INSERT INTO t VALUES (1)")
    assert "Let Debezium run until" in file.refused()
    file.run("teardown", yes=True)
    assert (slots(db), db("SELECT pubname FROM pg_publication")) == ({"s": "test_decoding"}, [])


def test_offsets_repeat_only_the_last_change_and_are_needed_only_once(db, connector, stopped):
    connector = connector.but(offsets=saved(connector, stopped))
    assert sent(connector) == AFTER_THE_OFFSET
    (connector.folder / "offsets.json").unlink()
    db("INSERT INTO t VALUES (6)")
    assert sent(connector) == [("c", 6)]


def test_an_unfinished_snapshot_starts_again(db, connector, stopped):
    offset = {"lsn": db.confirmed(), "snapshot": "INITIAL", "snapshot_completed": False, "last_snapshot_record": False}
    assert {row for op, row in sent(connector, offsets=saved(connector, offset)) if op == "r"} == set(range(6))


def test_offsets_that_the_slot_cannot_serve_stop_the_pipeline(db, connector, stopped):
    assert "another server" in connector.refused(offsets=saved(connector, stopped | {"lsn_commit": 1 << 60}))
    connector = connector.but(offsets=saved(connector, stopped))
    confirm_everything(db)
    assert "ahead of Debezium's offsets" in connector.refused()
    db("SELECT pg_drop_replication_slot('s')")
    assert "there is no slot" in connector.refused() and slots(db) == {}
    assert sent(connector, offsets="off") == [("r", row) for row in range(6)]


def test_offsets_come_from_connects_topic_without_what_was_aborted_or_removed(connector, stopped, kafka):
    topic = f"{kafka.prefix}-offsets"
    kafka.admin.create_topics([NewTopic(topic, 3)])[topic].result()
    producer = confluent_kafka.Producer({"bootstrap.servers": kafka.address, "transactional.id": topic})
    producer.init_transactions()

    def store(name, offset, end=producer.commit_transaction):
        producer.begin_transaction()
        producer.produce(topic, offset and json.dumps(offset), json.dumps([name, {"server": "shop"}]))
        producer.flush()
        end()

    for name, offset in [("orders", stopped), ("inventory", stopped), ("inventory", None)]:
        store(name, offset)
    assert "no such topic" in connector.refused(offsets=f"kafka://{kafka.address}/{topic}s")
    connector = connector.but(offsets=f"kafka://{kafka.address}/{topic}")
    assert 'it has offsets for connector "orders" with topic.prefix "shop".' in connector.refused()
    store("inventory", {"lsn": 1})
    store("inventory", stopped)
    store("inventory", {"lsn": 2}, producer.abort_transaction)
    assert sent(connector) == AFTER_THE_OFFSET


def test_offsets_come_from_the_file_of_a_standalone_worker(connector, stopped):
    old_key = json.dumps({"schema": None, "payload": ["inventory", {"server": "shop"}]})
    pairs = ['["gone",{"server":"shop"}]', "", '["other",{"server":"x"}]', '{"lsn":1}', old_key, json.dumps(stopped)]
    file, writer = connector.folder / "offsets.dat", Path(__file__).parents[1] / "harness/OffsetsFile.java"
    subprocess.run([HOME / "jdk/bin/java", "-cp", f"{HOME}/connect/*", writer, file, *pairs], check=True)
    (connector.folder / "cut.dat").write_bytes(file.read_bytes()[:-9])
    assert "whole offsets file" in connector.refused(offsets="cut.dat")
    assert sent(connector, offsets=file) == AFTER_THE_OFFSET


def test_connects_login_is_sent_and_never_shown(connector, stopped):
    answers = {"/api/connectors": '["in ventory"]', "/api/connectors/in%20ventory/offsets": listed(stopped)}

    class Api(BaseHTTPRequestHandler):
        def do_GET(self):
            is_known = self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:s3cret/").decode()
            self.send_response(401 if not is_known else 200 if self.path in answers else 404)
            self.end_headers()
            self.wfile.write(answers.get(self.path, "").encode())

    with HTTPServer((HOST, 0), Api) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        api = f"{HOST}:{server.server_port}/api"
        refusal = connector.refused(offsets=f"http://me:hunter2@{api}")
        assert "refuses the login" in refusal and "hunter2" not in refusal
        refusal = connector.refused(offsets=f"me:hunter2@{api}", code=2)
        assert "no scheme" in refusal and "hunter2" not in refusal
        refusal = connector.refused(offsets=f"http://me:s3cret%2F@{api}/")
        assert 'offsets for connector "in ventory"' in refusal and "s3cret" not in refusal
        assert sent(connector, offsets=f"http://me:s3cret%2F@{api}/connectors/in%20ventory/offsets") == AFTER_THE_OFFSET
        server.shutdown()


def test_another_plugins_slot_is_left_once_debezium_has_passed_ours(db, connector):
    start_debezium(db, "test_decoding")
    db("INSERT INTO t VALUES (1)")
    assert diagnose(connector) == {}
    assert "Let Debezium run until" in connector.refused()
    db("INSERT INTO t VALUES (2)")
    assert "Let Debezium run until" in connector.refused()
    confirm_everything(db)
    db("INSERT INTO t VALUES (3)")
    url = db.server.url(db.name)
    command = [db.server.programs / "pg_recvlogical", "-d", url, "-S", "s", "--start", "-f-", "-s0", "-F0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as debezium:
        wait_until(lambda: db.slot("active") == "true", "the old slot is read")
        refusal = connector.attempt("drain").stderr
        debezium.kill()
    assert "Stop the connector" in refusal
    wait_until(lambda: db.slot("active") == "false", "the old slot is free")
    assert sent(connector) == [("c", 3)]
    assert "pg_drop_replication_slot('s')" in " ".join(connector.drain()["warnings"])
    assert slots(db) == {"s": "test_decoding", "s_tidegate": "pgoutput"}
    db("SELECT pg_drop_replication_slot('s')", "INSERT INTO t VALUES (4)")
    assert sent(connector) == [("c", 4)] and diagnose(connector) == {}
    db("INSERT INTO t VALUES (5)")
    assert sent(connector, set=properties({"plugin.name": "pgoutput"})) == [("c", 5)]


def test_a_quiet_database_crosses_at_once_by_its_offsets(db, connector):
    db("CREATE TABLE busy (n int PRIMARY KEY)")
    start_debezium(db, "test_decoding")
    db("INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (2), (3)", "INSERT INTO busy VALUES (1)")
    connector = connector.but(tables="t")
    assert "Let Debezium run until" in connector.refused(offsets=saved(connector, offset_at(db, 2)))
    db("INSERT INTO t VALUES (4)")
    assert sent(connector, offsets=saved(connector, offset_at(db, 3))) == [("c", 4)]


def test_a_table_that_came_during_the_crossing_is_loaded(db, connector):
    start_debezium(db, "test_decoding")
    db("INSERT INTO t VALUES (1)")
    assert "Let Debezium run until" in connector.refused()
    db("CREATE TABLE u (id int PRIMARY KEY)")
    confirm_everything(db)
    db("INSERT INTO u VALUES (2)")
    assert sent(connector) == [("r", 2)]


def test_a_debezium_that_cannot_run_again_is_replaced_by_a_load_and_keeps_its_slot(db, connector):
    start_debezium(db, "test_decoding")
    db("INSERT INTO t VALUES (1)")
    assert "tidegate resync" in connector.refused()
    assert sent(connector, "resync", yes=True) == [("r", 1)]
    connector.run("teardown", yes=True)
    assert slots(db) == {"s": "test_decoding"}


@pytest.mark.parametrize("form", ["bson", "hex", "time", "unfinished"])
def test_mongodb_goes_on_from_each_form_of_offset(mongo, tidegate, form):
    mongo.insert([0], "a")
    with mongo.client.watch() as stream:
        mongo.insert([1], "a")
        mongo.insert([2, 3, 4], "a")
        event = [next(stream) for _ in range(3)][-1]
    time = {"sec": event["clusterTime"].time, "ord": event["clusterTime"].inc}
    token = {"resume_token": base64.b64encode(bson.encode(event["_id"])).decode()}
    offset, expected = {
        "bson": (time | token, [("c", 4)]),
        "hex": ({"sec": 0, "ord": -1, "resume_token": event["_id"]["_data"]}, [("c", 4)]),
        "time": (time, [("c", 2), ("c", 3), ("c", 4)]),
        "unfinished": (time | token | {"initsync": True}, [("c", 4), *(("r", key) for key in range(5))]),
    }[form]
    connector = tidegate.but(source=mongo.url(), target="stdout", adopt=True, set=properties())
    assert sorted(sent(connector, offsets=saved(connector, offset, {"server_id": "shop"}))) == expected


def test_a_token_that_has_left_the_oplog_is_a_gap(scratch, tidegate):
    options = "--oplogSize 1 --syncdelay 1 --setParameter minSnapshotHistoryWindowInSeconds=0"
    with Mongo(scratch(), None, *options.split()) as server:
        mongo = alone(server)
        with mongo.client.watch() as stream:
            mongo.app.t.insert_one({"_id": 1})
            event = next(stream)

        def has_rolled():
            mongo.app.busy.insert_one({"pad": "x" * 100_000})
            return mongo.client.local.oplog.rs.find_one()["ts"] > event["clusterTime"]

        wait_until(has_rolled, "the oplog has rolled over")
        offsets = saved(tidegate, {"resume_token": event["_id"]["_data"]}, {"server_id": "shop"})
        connector = tidegate.but(
            source=mongo.url("app?collection=t"), target="stdout", set=properties(), offsets=offsets
        )
        assert "oplog no longer reaches" in connector.refused()
        assert sent(connector, "resync", yes=True) == [("r", 1)]


def test_mongodb_without_offsets_starts_afresh_and_says_how_to_take_over(mongo, tidegate):
    mongo.insert([1], "a")
    done = tidegate.attempt("drain", source=mongo.url(), target="stdout", adopt=True, set=properties())
    assert json.loads(done.stdout)["value"]["op"] == "r" and "--offsets" in done.stderr

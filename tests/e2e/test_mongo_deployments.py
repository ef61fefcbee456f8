"""Elections, shards, logins and lost history."""

import contextlib
import json
import shutil
import signal

import pymongo
import pytest

from harness.certificates import Authority
from harness.documents import Documents, Router, alone, in_collection, live_documents
from servers import Mongo, wait_until


@pytest.fixture
def running(scratch):
    """Starts servers, and stops them after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *options, kind=Mongo, **settings: stack.enter_context(
            kind(scratch(), *([None] if kind is Mongo else []), *options, **settings)
        )


def test_a_window_outlasts_an_election(running, tidegate, lake):
    first, second = running(), running()
    first.initiate(second)
    address = f"mongodb://{first.address},{second.address}"
    mongo = Documents(pymongo.MongoClient(address, w="majority"), address)
    mongo.app.create_collection("t")
    pipe = tidegate.but(source=mongo.url(), target="lake")
    pipe.drain()
    window = pipe.spawn("drain", linger="1h", window="5m", flush_interval="50ms")
    mongo.wait_until_streaming()
    for key in range(60):
        mongo.app.t.insert_one({"_id": key, "v": "a"})
        if key == 20:
            first.connect().admin.command("replSetStepDown", 30)
        if key == 40:
            # A cursor survives a step-down, but not this.
            first.stop()
            first.start()
    wait_until(lambda: len(mongo.delivered(lake)) >= 60, "all has arrived")
    window.send_signal(signal.SIGTERM)
    assert json.loads(window.communicate()[0])["changes"] == 60
    mongo.app.t.insert_one({"_id": 60, "v": "a"})
    pipe.drain(source=mongo.url("app?readPreference=secondary"), linger="500ms")
    assert mongo.delivered(lake) == [("I", key, "a") for key in range(61)]


def test_two_shards_arrive_through_a_router(running, tidegate, lake):
    config = running("--configsvr", replica_set="config")
    shards = [running("--shardsvr", replica_set=name) for name in "ab"]
    for server in [config, *shards]:
        server.initiate()
    address = f"mongodb://127.0.0.1:{running(config, kind=Router).port}"
    mongo = Documents(pymongo.MongoClient(address), address)
    for shard in shards:
        mongo.client.admin.command("addShard", f"{shard.replica_set}/{shard.address}")
    mongo.client.admin.command("shardCollection", "app.t", key={"_id": "hashed"})
    mongo.insert(range(-200, 0), "old")
    assert all(shard.connect().app.t.count_documents({}) for shard in shards)
    pipe = tidegate.but(source=mongo.url(), target="lake")
    assert pipe.drain()["snapshot_rows"] == 200
    with mongo.workload() as workload:
        for _ in range(5):
            pipe.drain(linger="200ms")
    assert pipe.drain()["status"] == "caught_up"
    assert sorted(change[:2] for change in mongo.delivered(lake)) == sorted(change[:2] for change in workload.changes)
    assert live_documents(lake) == in_collection(mongo.app.t)

    # Each document changes its shard key; about half of them move to the other shard.
    mongo.client.admin.command("shardCollection", "app.moving", key={"region": "hashed"})
    mongo.app.moving.insert_many({"_id": key, "region": key} for key in range(30))
    for key in range(30):
        mongo.app.moving.update_one({"_id": key, "region": key}, {"$set": {"region": key + 100}})
    pipe.drain()
    assert live_documents(lake, "app.moving") == in_collection(mongo.app.moving)

    mongo.app.moving.replace_one({"_id": 1, "region": 101}, {"_id": 1.0, "region": 101})
    mongo.app.moving.aggregate([{"$out": "copy"}])
    pipe.drain()
    assert list(lake.manifest()["tables"]) == ["app.copy", "app.moving", "app.t"]
    for name in ["moving", "copy"]:
        assert live_documents(lake, f"app.{name}") == in_collection(mongo.app[name])

    def restart_shards(meanwhile):
        for shard in shards:
            shard.stop()
            meanwhile(shard.folder / "data", shard.folder / "copy")
            shard.start()
        for shard in shards:
            shard.initiate()

    restart_shards(shutil.copytree)
    mongo.app.t.insert_one({"_id": "lost", "v": "a"})
    assert pipe.drain()["changes"] == 1
    restart_shards(lambda data, copy: (shutil.rmtree(data), copy.rename(data)))
    mongo.app.t.insert_one({"_id": "later", "v": "a"})
    assert "the oplog lacks writes that were delivered" in pipe.refused()


def test_a_standalone_server_is_told_how_to_become_a_replica_set(running, tidegate):
    assert "rs.initiate()" in tidegate.refused(
        source=f"mongodb://{running(replica_set=None).address}/app", target="lake"
    )


def test_a_login_over_tls_works_and_a_missing_privilege_is_named(running, tidegate, tmp_path):
    authority, keys = tmp_path / "ca.pem", tmp_path / "keys"
    (tmp_path / "both.pem").write_bytes(
        b"".join(p.read_bytes() for p in Authority(authority).issue(tmp_path / "s", "127.0.0.1"))
    )
    keys.write_text("members")
    keys.chmod(0o600)
    tls = f"--tlsMode allowTLS --tlsCertificateKeyFile {tmp_path}/both.pem --tlsCAFile {authority}".split()
    server = running("--keyFile", str(keys), *tls, "--tlsAllowConnectionsWithoutCertificates")
    alone(server).client.admin.command("createUser", "root", pwd="root", roles=["root"])
    root = server.connect(username="root", password="root")
    root.app.command("createUser", "me", pwd="s3cret", roles=[])
    root.app.t.insert_one({"_id": 1})
    pipe = tidegate.but(
        source=f"mongodb://me:s3cret@{server.address}/app?tls=true&tlsCAFile={authority}", target="lake"
    )
    error = pipe.refused(source=pipe.options["source"].replace("s3cret", "hunter2"))
    assert "cannot log in" in error and "hunter2" not in error
    assert "the role `read`" in pipe.refused()
    root.app.command("grantRolesToUser", "me", roles=["read"])
    assert pipe.drain()["snapshot_rows"] == 1


def test_idle_windows_keep_up_with_the_oplog_and_one_that_rolls_over_is_a_gap(running, tidegate, lake):
    mongo = alone(
        running("--oplogSize", "1", "--syncdelay", "1", "--setParameter", "minSnapshotHistoryWindowInSeconds=0")
    )
    pipe = tidegate.but(source=mongo.url("app?collection=t"), target="lake")

    def roll_the_oplog(between):
        end = mongo.client.local.oplog.rs.find_one(sort=[("$natural", -1)])["ts"]

        def has_rolled():
            mongo.app.busy.insert_one({"pad": "x" * 100_000})
            between()
            return mongo.client.local.oplog.rs.find_one()["ts"] > end

        wait_until(has_rolled, "the oplog has rolled over")

    mongo.app.t.insert_one({"_id": 1})
    pipe.drain()
    roll_the_oplog(pipe.drain)
    mongo.app.t.replace_one({"_id": 1}, {"v": "in the gap"})
    roll_the_oplog(list)
    error = pipe.refused()
    assert "oplog no longer reaches" in error and "tidegate resync" in error
    pipe.run("resync", yes=True)
    assert live_documents(lake) == in_collection(mongo.app.t)


def test_another_replica_set_behind_the_same_address_is_refused(running, tidegate, scratch):
    first = running()
    pipe = tidegate.but(source=alone(first).url(), target="lake")
    pipe.drain()
    first.stop()
    with Mongo(scratch(), first.port) as second:
        second.initiate()
        assert "belongs to another source" in pipe.refused()

"""A data folder that is put back keeps the replica set's name, its id and its terms."""

import shutil
import signal
import socket
import socketserver
import threading

import pytest

from harness.doctor import diagnose
from harness.documents import Documents, alone, in_collection, live_documents
from harness.loopback import LoopbackServer
from harness.mongo_front import read_message
from servers import HOST, Mongo, wait_until

GAP = "the oplog lacks writes that were delivered"
ROOT = {"username": "root", "password": "root"}


def restart(server, meanwhile):
    server.stop()
    meanwhile(server.folder / "data", server.folder / "copy")
    server.start()
    with server.connect() as client:
        wait_until(lambda: client.admin.command("hello")["isWritablePrimary"], "MongoDB has a primary")


class Restorable:
    """`reader` may only read the database `app`."""

    def __init__(self, server):
        self.server = server
        alone(server).client.admin.command("createUser", "root", pwd="root", roles=["root"])
        self.client = server.connect(**ROOT)
        self.client.app.command("createUser", "reader", pwd="reader", roles=["read"])
        self.root = Documents(self.client, f"mongodb://root:root@{server.address}")
        self.urls = {
            "root": self.root.url("app?authSource=admin"),
            "reader": f"mongodb://reader:reader@{server.address}/app",
        }

    def restart(self, meanwhile):
        restart(self.server, meanwhile)
        self.client.close()
        self.client = self.server.connect(**ROOT)

    def copy(self):
        self.restart(shutil.copytree)

    def put_back(self):
        self.restart(lambda data, copy: (shutil.rmtree(data), copy.rename(data)))

    def insert(self, ids, collection="t"):
        self.client.app[collection].insert_many({"_id": key} for key in ids)


@pytest.fixture
def database(scratch, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("members")
    keys.chmod(0o600)
    with Mongo(scratch(), None, "--keyFile", str(keys)) as server:
        restorable = Restorable(server)
        yield restorable
        restorable.client.close()


def test_a_restore_stops_each_pipeline_that_it_took_writes_from_and_no_other(database, tidegate, lake):
    def pipeline(name, user="reader", **options):
        return tidegate.but(source=database.urls[user], target=name, id=name, **options)

    streamed, untouched, loaded = pipeline("lake"), pipeline("untouched", "root", tables="u"), pipeline("load", "root")
    events = pipeline("events").but(target="stdout")
    database.insert([0])
    for pipe in [streamed, untouched, events]:
        pipe.drain()
    database.insert([0], "u")
    untouched.drain()
    database.copy()
    database.insert(range(1, 101))
    assert [pipe.drain()["changes"] for pipe in [streamed, events, untouched]] == [101, 101, 0]
    assert loaded.drain()["snapshot_rows"] == 102
    # Neither an idle window nor a change of filter forgets the last event.
    database.insert([1], "other")
    assert streamed.drain(tables="t")["changes"] == 0
    database.put_back()
    database.insert(range(1000, 1300))
    database.insert([1], "u")

    for pipe in [streamed, events, loaded]:
        error = pipe.refused()
        assert GAP in error and "tidegate resync" in error
    assert GAP in diagnose(streamed)["source.log"]["message"]
    assert untouched.drain()["changes"] == 1
    streamed.run("resync", yes=True)
    assert streamed.drain()["status"] == "caught_up"
    assert live_documents(lake) == in_collection(database.client.app.t)


def test_a_restore_under_a_running_window_stops_it(database, tidegate, lake):
    pipe = tidegate.but(source=database.urls["reader"], target="lake")
    pipe.drain()
    database.copy()
    running = pipe.spawn("run", listen="off", flush_interval="10ms")
    database.insert([1])
    wait_until(lambda: (lake.root / "manifest.json").exists() and lake.delta_files("app.t"), "it is delivered")
    # So that it finds the server back before it would give up on its stream.
    running.send_signal(signal.SIGSTOP)
    database.put_back()
    database.insert([2])
    running.send_signal(signal.SIGCONT)
    wait_until(lambda: running.poll() is not None or len(lake.deltas("app.t")) > 1, "it reads on, or ends")
    assert lake.changes("_id", table="app.t") == [("I", "1")] and GAP in running.communicate()[1]


def test_a_restore_between_the_check_and_the_opening_of_the_stream_stops_it(scratch, tidegate, lake):
    """No request fails, as for a window that was frozen just then and has new connections when it wakes."""
    with Mongo(scratch()) as server:
        database, data, copy = alone(server), server.folder / "data", server.folder / "copy"
        pipe, restoring = tidegate.but(source=database.url(), target="lake"), threading.Lock()
        pipe.drain()
        restart(server, shutil.copytree)
        database.app.t.insert_one({"_id": 1})
        pipe.drain()
        database.app.t.insert_one({"_id": 2})

        class Relay(socketserver.BaseRequestHandler):
            def handle(self):
                while True:
                    request = read_message(self.request)
                    with restoring:
                        # Only the stream itself has this stage.
                        if b"$changeStreamSplitLargeEvent" in request and copy.exists():
                            restart(server, lambda *_: (shutil.rmtree(data), copy.rename(data)))
                            database.app.t.insert_one({"_id": 3})
                        with socket.create_connection((HOST, server.port)) as upstream:
                            upstream.sendall(request)
                            self.request.sendall(read_message(upstream))

        with LoopbackServer(Relay) as front:
            url = f"mongodb://{HOST}:{front.port}/app?directConnection=true&serverMonitoringMode=poll"
            assert GAP in pipe.refused(source=url)
        assert not copy.exists() and lake.changes("_id", table="app.t") == [("I", "1")]


def test_watching_another_collection_is_no_gap(mongo, tidegate):
    pipe = tidegate.but(target="stdout", snapshot="never")
    pipe.drain(source=mongo.url())
    mongo.app.a.insert_one({"_id": 1})
    assert pipe.drain(source=mongo.url())["changes"] == 1
    for _ in range(2):
        assert pipe.drain(source=mongo.url("app?collection=b"))["status"] == "caught_up"

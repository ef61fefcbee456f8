"""A MongoDB database `app`, with the same handles as a Postgres one."""

import contextlib
import json
import signal

from bson import json_util

from harness.lake import Lake
from harness.workload import Workload
from servers import HOME, HOST, Server, wait_until

OPERATIONS = {"c": "I", "u": "U", "d": "D", "r": "R"}


class Documents:
    def __init__(self, client, address):
        self.client, self.app, self.address = client, client.app, address

    def url(self, path="app"):
        return f"{self.address}/{path}"

    def behind(self, front):
        proxy = front(int(self.address.rpartition(":")[2]))
        return proxy, f"mongodb://{HOST}:{proxy.port}/app?directConnection=true"

    def connect(self):
        return self.client.start_session()

    def workload(self):
        return DocumentWorkload(self)

    def insert(self, ids, value):
        """In one transaction."""
        with self.client.start_session() as session, session.start_transaction():
            self.app.t.insert_many(({"_id": key, "v": value} for key in ids), session=session)

    def rows(self):
        return sorted((document["_id"], document["v"]) for document in self.app.t.find())

    def log_end(self):
        time = self.client.admin.command("hello")["operationTime"]
        return (time.time << 32 | time.inc) + 1

    def wait_until_streaming(self):
        watching = [{"$currentOp": {}}, {"$match": {"appName": "tidegate", "op": "getmore"}}]
        wait_until(lambda: list(self.client.admin.aggregate(watching)), "a window streams")

    def delivered(self, target):
        """(operation, _id, v) of each change that `target` holds."""
        if isinstance(target, Lake):
            changes = target.changes("_id", "document", table="app.t")
        else:
            records = [record for record in target.records() if record.value and "op" in record.value]
            changes = [(OPERATIONS[r.value["op"]], r.key["id"], r.value["after"]) for r in records]
        return [(operation, json.loads(key), after and json.loads(after)["v"]) for operation, key, after in changes]


class DocumentWorkload(Workload):
    @contextlib.contextmanager
    def atomically(self):
        with self.connection.start_transaction() if self.random.random() < 0.5 else contextlib.nullcontext():
            yield

    def execute(self, kind, old, new, value):
        collection, session = self.connection.client.app.t, self.connection
        if kind == "U":
            collection.update_one({"_id": old}, {"$set": {"v": value}}, session=session)
        if kind in "DK":
            collection.delete_one({"_id": old}, session=session)
        if kind in "IK":
            collection.insert_one({"_id": new, "v": value}, session=session)


def live_documents(lake, table="app.t"):
    return sorted((json_util.dumps(json_util.loads(row[1])) for row in lake.current(table)), key=str)


def in_collection(collection):
    return sorted(json_util.dumps(document) for document in collection.find())


class Router(Server):
    stop_signal = signal.SIGKILL

    def __init__(self, folder, config_server):
        super().__init__(folder)
        self.config_server = config_server

    def command(self):
        options = f"--bind_ip {HOST} --port {self.port} --nounixsocket --configdb config/{self.config_server.address}"
        return [str(HOME / "mongodb/bin/mongos"), *options.split()]


def alone(server):
    """The database of a replica set of one."""
    server.initiate()
    return Documents(server.connect(), f"mongodb://{server.address}")


def printed(pipe, **options):
    """The records of one window to stdout, and its report."""
    done = pipe.attempt("drain", target="stdout", **options)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.split("\n") if line], json.loads(done.stderr.splitlines()[-1])

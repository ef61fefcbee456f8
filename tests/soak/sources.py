"""Each source for one round: its tables, its writes, its restart, and how its rows look in a target."""

import contextlib
import json
import os
import signal
import threading
from pathlib import Path

import psycopg
import pymongo

from harness.cutter import Cutter
from harness.database import Database
from servers import HOST, Mongo, Postgres, wait_until
from soak.writer import TABLES, Ending

# Flushes the asynchronous commits before it. A commit waits for the log only if its transaction wrote to it.
FLUSH = "CREATE SCHEMA flush; DROP SCHEMA flush"


class Source:
    def __init__(self, servers, cleanup):
        self.server, self.restarting = servers.take(self.name, self.new_server), threading.Lock()
        self.start(self.server)
        # A promotion replaces the server. One whose round failed may be in any state.
        cleanup.push(lambda error, *_: self.server.stop() if error else servers.give_back(self.name, self.server))
        self.cutter = cleanup.enter_context(Cutter(self.server.port))

    @contextlib.contextmanager
    def stopped(self, how):
        with self.restarting:
            self.stop(how)
            try:
                yield
            finally:
                self.start(self.server)

    def stop(self, how):
        self.server.stop(how)


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


class PostgresSource(Source):
    name, schema, Interrupted, shutdown = "postgres", "public", psycopg.OperationalError, signal.SIGINT
    SQL = {
        "I": "INSERT INTO {} VALUES (%(new)s, %(v)s, %(big)s)",
        "U": "UPDATE {} SET v = %(v)s WHERE id = %(old)s",
        "B": "UPDATE {} SET v = %(v)s, big = %(big)s WHERE id = %(old)s",
        "D": "DELETE FROM {} WHERE id = %(old)s",
        "K": "UPDATE {} SET id = %(new)s, v = %(v)s WHERE id = %(old)s",
    }

    @staticmethod
    def new_server(folder):
        return Postgres(folder, fsync="off", autovacuum="off")

    @staticmethod
    def start(server):
        if not server.process:
            server.start()

    def stop(self, how):
        """SIGKILL goes to each of the server's processes. A new server cannot start while any of them is left."""
        pid, children = self.server.process.pid, []
        if how == signal.SIGKILL:
            os.kill(pid, signal.SIGSTOP)
            os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOWAIT)
            children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        for child in children:
            os.kill(int(child), signal.SIGKILL)
        self.server.stop(how)
        wait_until(lambda: not any(map(is_running, children)), "Postgres has gone")

    def __init__(self, servers, cleanup):
        super().__init__(servers, cleanup)
        self.db = Database(self.server)
        cleanup.callback(self.db.drop)
        for table in TABLES:
            self.db(f"CREATE TABLE {table} (id int PRIMARY KEY, v text, big text)")
            self.db(f"ALTER TABLE {table} ALTER big SET STORAGE EXTERNAL")
        # Dead bytes make this one seem large, so that several workers load it in ranges.
        self.db(f"BEGIN; INSERT INTO {TABLES[0]} VALUES (0, '', repeat('b', 40000000)); ROLLBACK")
        # So low that these small backlogs are read in slices too.
        self.url = self.db.url(catch_up="16kB").replace(f":{self.server.port}/", f":{self.cutter.port}/")

    def connect(self):
        return self.db.connect()

    def write(self, connection, statements, ending):
        with connection.transaction(force_rollback=ending is Ending.ROLLBACK):
            if ending is Ending.ASYNCHRONOUS_COMMIT:
                connection.execute("SET LOCAL synchronous_commit = off")
            for statement in statements:
                connection.execute(self.SQL[statement.kind].format(statement.table), statement._asdict())
        # psycopg says nothing of a rollback that the server's end has cut short.
        if connection.broken:
            raise self.Interrupted

    def rows(self):
        with self.server.connect(self.db.name) as connection:
            return {(t, key): (v, big) for t in TABLES for key, v, big in connection.execute(f"TABLE {t}")}

    @staticmethod
    def in_lake(row):
        return row["id"], row["v"], row["big"]

    @staticmethod
    def in_event(key, after):
        return key["id"], after and after["v"], after and after["big"]


class MongoSource(Source):
    name, schema, Interrupted, shutdown = "mongo", "app", pymongo.errors.PyMongoError, signal.SIGTERM

    @staticmethod
    def new_server(folder):
        return Mongo(folder, None, "--setParameter", "shutdownTimeoutMillisForSignaledShutdown=100")

    @staticmethod
    def start(server):
        if not server.process:
            server.start()
            server.initiate()

    def __init__(self, servers, cleanup):
        super().__init__(servers, cleanup)
        self.client = cleanup.enter_context(self.server.connect(serverSelectionTimeoutMS=120_000))
        cleanup.callback(self.client.drop_database, "app")
        for table in TABLES:
            # Without images an update shows the document as it is when read, which no record could predict.
            self.client.app.create_collection(table, changeStreamPreAndPostImages={"enabled": True})
        self.url = f"mongodb://{HOST}:{self.cutter.port}/app?directConnection=true"

    def connect(self):
        return self.client

    def write(self, client, statements, ending):
        commits = ending is not Ending.ROLLBACK
        is_single = commits and len(statements) == 1 and statements[0].kind != "K"
        with client.start_session() as session, contextlib.nullcontext() if is_single else session.start_transaction():
            for kind, table, old, new, v, big in statements:
                if kind in "UB":
                    client.app[table].update_one({"_id": old}, {"$set": {"v": v, "big": big}}, session=session)
                if kind in "DK":
                    client.app[table].delete_one({"_id": old}, session=session)
                if kind in "IK":
                    client.app[table].insert_one({"_id": new, "v": v, "big": big}, session=session)
            if not commits:
                session.abort_transaction()

    def rows(self):
        return {(t, found["_id"]): (found["v"], found["big"]) for t in TABLES for found in self.client.app[t].find()}

    @classmethod
    def in_lake(cls, row):
        return cls.in_event({"id": row["_id"]}, row["document"])

    @staticmethod
    def in_event(key, after):
        document = json.loads(after or "{}")
        return json.loads(key["id"]), document.get("v"), document.get("big")


SOURCES = {"postgres": PostgresSource, "mongo": MongoSource}

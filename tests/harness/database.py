"""A database of its own for each test."""

import uuid

from harness.binary import lsn
from harness.workload import Workload
from servers import wait_until


class Database:
    def __init__(self, server, name=None, options=""):
        self.server, self.name = server, name or f"db_{uuid.uuid4().hex[:10]}"
        with server.connect() as admin:
            admin.execute(f"CREATE DATABASE {self.name} {options}")
        self.connections = []
        self.connection = self.connect()

    def connect(self):
        self.connections.append(self.server.connect(self.name))
        return self.connections[-1]

    def restart(self, how=None, meanwhile=lambda: None):
        self.server.stop(how)
        meanwhile()
        self.server.start()
        self.connection = self.connect()

    def url(self, login="postgres:postgres", **parameters):
        parameters = {"slot": "s", "publication": "p"} | parameters
        query = "&".join(f"{name}={value}" for name, value in parameters.items() if value is not None)
        return f"{self.server.url(self.name, login)}?{query}"

    def behind(self, front):
        """`front` makes a proxy for a port. Returns it, and the URL that leads through it."""
        proxy = front(self.server.port)
        return proxy, self.url().replace(f":{self.server.port}/", f":{proxy.port}/")

    def __call__(self, *statements):
        """Runs each argument as one transaction, and returns the rows of the last."""
        for statement in statements:
            cursor = self.connection.execute(statement)
        return cursor.fetchall() if cursor.description is not None else None

    def begin(self, statement):
        """Returns a connection on which its transaction stays open."""
        connection = self.connect()
        connection.execute(f"BEGIN; {statement}")
        return connection

    def create_role(self):
        """One that may replicate, and has no other right. Its password is `secret`."""
        role = f"{self.name}_cdc"
        self(f"CREATE ROLE {role} LOGIN REPLICATION PASSWORD 'secret'")
        return role

    def create_collation(self):
        """`linguistic`. A server that was built without ICU, as conda-forge's 14 is, has only the system's."""
        known = "ARRAY['und-x-icu', 'en_US.utf8', 'POSIX']::name[]"
        query = f"SELECT collname FROM pg_collation ORDER BY array_position({known}, collname) LIMIT 1"
        self(f'CREATE COLLATION linguistic FROM "{self.value(query)}"')

    def value(self, query):
        return self(query)[0][0]

    def slot(self, column):
        return self.value(f"SELECT {column}::text FROM pg_replication_slots WHERE slot_name = 's'")

    def confirmed(self):
        return lsn(self.slot("confirmed_flush_lsn"))

    def log_end(self):
        return lsn(self.value("SELECT pg_current_wal_flush_lsn()::text"))

    def wait_until_streaming(self):
        wait_until(lambda: self("SELECT 1 FROM pg_stat_replication WHERE state <> 'startup'"), "a window streams")

    def workload(self):
        return Workload(self)

    def insert(self, ids, value):
        """In one transaction."""
        self.connection.execute("INSERT INTO t SELECT unnest(%s::int[]), %s", [list(ids), value])

    def delivered(self, target):
        """(operation, id, v) of each change that `target` holds."""
        return target.changes("id", "v")

    def rows(self):
        return sorted(self("SELECT id, v FROM t"))

    def drop(self):
        for connection in self.connections:
            connection.close()
        with self.server.connect() as admin:
            admin.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [self.name]
            )
            admin.execute(f"DROP DATABASE {self.name} WITH (FORCE)")


def swap_columns(one, other):
    """DDL that gives each of two columns of `t` the other's name."""
    return "; ".join(f"ALTER TABLE t RENAME {a} TO {b}" for a, b in [(one, "x"), (other, one), ("x", other)])

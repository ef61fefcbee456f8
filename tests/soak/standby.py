"""A standby of a round's Postgres, which takes over its slot and then its place."""

import contextlib
import shutil
import signal

from servers import wait_until
from soak.sources import FLUSH

SLOT = "standby"


class Standby:
    def __init__(self, source, servers):
        self.source, self.primary = source, source.server
        self.server = servers.new(source.name, source.new_server)
        backup = self.server.folder / "backup"
        options = ["--checkpoint=fast", "--no-sync", "--no-manifest", "--create-slot", f"--slot={SLOT}"]
        self.server.run("pg_basebackup", "--pgdata", backup, "--dbname", self.primary.url(), *options)
        self.server.restore(backup, as_standby=True)
        self.server.settings |= {"primary_conninfo": self.primary.url(), "primary_slot_name": SLOT}
        self.server.settings |= {"hot_standby_feedback": "on", "sync_replication_slots": "on"}
        self.server.start()

    def sync_slot(self):
        """The copy lasts only once windows have moved the slot past the standby's start."""
        with self.primary.connect() as primary, self.server.connect() as standby:
            primary.execute(f"ALTER SYSTEM SET synchronized_standby_slots = '{SLOT}'")
            primary.execute("SELECT pg_reload_conf()")

            def is_synced():
                primary.execute("SELECT pg_log_standby_snapshot(), pg_sleep(0.2)")
                # This wakes the worker that syncs slots, which otherwise sleeps for up to 30 s.
                standby.execute("SELECT pg_reload_conf()")
                return standby.execute("SELECT 1 FROM pg_replication_slots WHERE synced AND NOT temporary").fetchall()

            wait_until(is_synced, "the standby has a lasting copy of the slot", 120)

    def take_over(self, writers_locks):
        source = self.source
        with contextlib.ExitStack() as held:
            for lock in [*writers_locks, source.restarting]:
                held.enter_context(lock)
            standby = held.enter_context(self.server.connect())
            with self.primary.connect() as primary:
                primary.execute(FLUSH)
                (end,) = primary.execute("SELECT pg_current_wal_flush_lsn()").fetchone()
            has_replayed = f"SELECT 1 WHERE pg_last_wal_replay_lsn() >= '{end}'"
            wait_until(lambda: standby.execute(has_replayed).fetchall(), "the standby has every commit")
            source.stop(signal.SIGKILL)
            source.server = source.db.server = self.server
            source.cutter.upstream_port = self.server.port
            standby.execute("SELECT pg_promote()")
        shutil.rmtree(self.primary.data)

"""A streaming standby of a test's own server."""

from servers import wait_until

SLOT = "standby"


def prepare_standby(primary, standby):
    """Copies the primary, and leaves the standby ready to start."""
    backup = standby.folder / "backup"
    options = ["--checkpoint=fast", "--no-sync", "--no-manifest", "--create-slot", f"--slot={SLOT}"]
    standby.run("pg_basebackup", "--pgdata", backup, "--dbname", primary.url(), *options)
    standby.restore(backup, as_standby=True)
    standby.settings |= {"primary_conninfo": primary.url(), "primary_slot_name": SLOT}


def wait_for_replay(primary, standby):
    with primary.connect() as ahead, standby.connect() as behind:
        (end,) = ahead.execute("SELECT pg_current_wal_flush_lsn()").fetchone()
        has_replayed = f"SELECT 1 WHERE pg_last_wal_replay_lsn() >= '{end}'"
        wait_until(lambda: behind.execute(has_replayed).fetchall(), "the standby has caught up")

"""`tidegate tail`."""

import json
import signal

from servers import wait_until

LEFTOVERS = "SELECT slot_name FROM pg_replication_slots UNION ALL SELECT pubname FROM pg_publication"


def watching(pipeline, **options):
    tail = pipeline.spawn("tail", **options)
    while "watching" not in tail.stderr.readline():
        assert tail.poll() is None
    return tail


def test_tail_shows_changes_readably_and_leaves_nothing_behind(db, tidegate, tmp_path):
    db("ALTER TABLE t REPLICA IDENTITY FULL", "CREATE TABLE nokey (a int)", "INSERT INTO t VALUES (0, 'earlier')")
    tail = watching(tidegate.but(source=db.url()), json=None)
    db(
        "INSERT INTO t VALUES (1, E'two\\nlines')",
        "UPDATE t SET v = NULL WHERE id = 1",
        "UPDATE nokey SET a = 1",
        "TRUNCATE t",
    )
    assert [tail.stdout.readline().split(" ", 1)[1] for _ in range(3)] == [
        'INSERT   public.t  id=1  v="two\\nlines"\n',
        'UPDATE   public.t  id=1  v="two\\nlines" -> NULL\n',
        "TRUNCATE public.t\n",
    ]
    tail.send_signal(signal.SIGINT)
    assert tail.wait() == 0
    wait_until(lambda: not db(LEFTOVERS), "nothing is left")
    assert not list(tmp_path.iterdir())


def test_tail_beside_a_pipeline_takes_nothing_from_it(db, pipe):
    pipe.drain()
    tail = watching(pipe)
    db("INSERT INTO t VALUES (1, 'a')")
    assert json.loads(tail.stdout.readline())["after"] == {"id": "1", "v": "a"}
    tail.send_signal(signal.SIGTERM)
    assert tail.wait() == 0
    assert pipe.drain()["changes"] == 1


def test_the_publications_of_a_killed_tail_are_removed_by_the_next(db, tidegate):
    pipeline = tidegate.but(source=db.url())
    watching(pipeline).kill()
    wait_until(lambda: not db("SELECT 1 FROM pg_stat_activity WHERE application_name LIKE 'tidegate%'"), "it is gone")
    tail = watching(pipeline)
    tail.send_signal(signal.SIGINT)
    tail.wait()
    wait_until(lambda: not db(LEFTOVERS), "nothing is left")

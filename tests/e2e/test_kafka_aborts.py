"""However a window ends, short of a kill, it leaves no transaction open for committed readers to wait behind."""

import signal
import threading

import pytest
from confluent_kafka.admin import NewTopic

from harness.cutter import KafkaCutter, KafkaLink
from servers import wait_until

ROWS = 10_000
CREATE_TOPICS = 19


@pytest.fixture
def pipeline(db, pipe, kafka):
    pipeline = pipe.but(**kafka.options, flush_interval="1h")
    pipeline.drain()
    return pipeline


def assert_aborted(kafka):
    """The broker writes its markers a moment after it has agreed to, and on its own would take ten minutes."""
    assert kafka.records("read_uncommitted"), "the window had sent nothing"
    wait_until(lambda: not kafka.has_open_transaction(), "the transaction has ended", 20)
    assert kafka.changes() == []


def test_an_event_over_the_limit_aborts_those_before_it(db, pipeline, kafka):
    db(f"INSERT INTO t SELECT generate_series(1, {ROWS}); INSERT INTO t VALUES (0, repeat('x', 3000000))")
    assert "--overflow" in pipeline.refused()
    assert_aborted(kafka)


def test_a_record_that_the_broker_refuses_aborts_the_others(db, pipeline, kafka):
    topic = f"{kafka.prefix}.public.log"
    kafka.admin.create_topics([NewTopic(topic, 1, config={"cleanup.policy": "compact"})])[topic].result()
    db("CREATE TABLE log (n int)")
    pipeline.drain(append_only="log")
    db(f"INSERT INTO t SELECT generate_series(1, {ROWS}); INSERT INTO log VALUES (1)")
    assert "compacted" in pipeline.refused(append_only="log")
    assert_aborted(kafka)


def test_a_source_that_fails_aborts_what_was_sent(db, pipeline, kafka):
    window = pipeline.spawn("drain", linger="1h", window="1h")
    db.wait_until_streaming()
    db("INSERT INTO t VALUES (1)")
    wait_until(kafka.has_open_transaction, "a transaction is open")
    db("SELECT pg_terminate_backend(pid) FROM pg_stat_replication")
    window.communicate()
    assert window.returncode == 1
    assert_aborted(kafka)
    pipeline.drain()
    assert kafka.changes() == [("I", 1)]


def test_a_load_without_a_key_that_is_stopped_is_aborted(db, pipeline, kafka):
    db(f"CREATE TABLE log AS SELECT generate_series(1, {ROWS}) id")
    window = pipeline.spawn("run", append_only="log", max_rows_per_second=100)
    wait_until(kafka.has_open_transaction, "a transaction is open")
    window.send_signal(signal.SIGTERM)
    window.communicate()
    assert window.returncode == 0
    assert_aborted(kafka)


class SlowToCreate(KafkaLink):
    """Holds back a request for a topic while `creating` is held."""

    creating = threading.Lock()

    def note_request(self, frame):
        if int.from_bytes(frame[:2]) == CREATE_TOPICS:
            with self.creating:
                pass
        return super().note_request(frame)


def test_a_window_that_its_deadline_cuts_off_aborts_what_was_sent(db, pipe, kafka):
    db("CREATE TABLE u (id int PRIMARY KEY)")
    with KafkaCutter(int(kafka.address.split(":")[1])) as cutter:
        cutter.RequestHandlerClass = SlowToCreate
        pipeline = pipe.but(id=kafka.prefix, target=f"kafka://127.0.0.1:{cutter.port}", flush_interval="1h")
        pipeline.drain()
        window = pipeline.spawn("drain", linger="1h", window="16s")
        db("INSERT INTO t VALUES (1)")
        wait_until(kafka.has_open_transaction, "a transaction is open")
        with SlowToCreate.creating:
            db("INSERT INTO u VALUES (1)")
            errors = window.communicate()[1]
        assert window.returncode == 1 and "ran out of time" in errors
        assert_aborted(kafka)

"""A partition that has yet to see a producer takes any of its batches as the first, whatever was refused before."""

import socket

from harness.cutter import KafkaCutter, KafkaLink
from servers import wait_until

PRODUCE = 0


def test_a_first_batch_that_is_refused_is_not_lost_behind_the_second(db, pipe, kafka):
    topic, unknown = (f"{kafka.prefix}.public.{name}".encode() for name in "tx")
    refused = []

    class RefusingOnce(KafkaLink):
        """As a broker does that has not yet opened the partition."""

        def note_request(self, frame):
            if int.from_bytes(frame[:2]) == PRODUCE and topic in frame and not refused:
                refused.append((self, frame[4:8]))
                frame = frame.replace(topic, unknown, 1)
            return super().note_request(frame)

        def reply(self, frame):
            if (self, frame[:4]) in refused:
                # The library sends a second batch only while fewer than five messages are on their way.
                db("INSERT INTO t VALUES (2)")
                wait_until(lambda: topic in self.request.recv(1 << 16, socket.MSG_PEEK), "a second batch is sent")
                frame = frame.replace(unknown, topic)
            return super().reply(frame)

    with KafkaCutter(int(kafka.address.split(":")[1])) as cutter:
        cutter.RequestHandlerClass = RefusingOnce
        pipeline = pipe.but(id=kafka.prefix, target=f"kafka://127.0.0.1:{cutter.port}?partitions=1")
        pipeline.drain()
        db("INSERT INTO t VALUES (1)")
        first = pipeline.attempt("drain", linger="3s", flush_interval="1h")
        pipeline.drain()
    assert kafka.changes() == [("I", 1), ("I", 2)]
    assert first.returncode == 1 and "Nothing is lost" in first.stderr

"""Looks at a replicated stream member by member. A client sees only the leader's copy."""

import contextlib
import struct
import time
from collections import namedtuple

import nats.errors

from harness.brokers import NatsReader
from servers import wait_until

Stored = namedtuple("Stored", "sequence subject headers body")
RECORD_START = struct.Struct("<IQqH")
HAS_HEADERS = 1 << 31
ERASED_OR_TOMBSTONE = 3 << 62
CHECKSUM_BYTES = 8


def stored_in(block):
    """The messages in one file of a stream. The last may be half written."""
    start = 0
    while start + RECORD_START.size <= len(block):
        flagged_length, sequence, _, subject_length = RECORD_START.unpack_from(block, start)
        end = start + (flagged_length & ~HAS_HEADERS)
        if not start < end <= len(block):
            return
        record = block[start + RECORD_START.size : end - CHECKSUM_BYTES]
        subject, rest = record[:subject_length].decode(), record[subject_length:]
        body_start = 4 + int.from_bytes(rest[:4], "little") if flagged_length & HAS_HEADERS else 0
        if sequence and not sequence & ERASED_OR_TOMBSTONE:
            yield Stored(sequence, subject, rest[4:body_start], rest[body_start:])
        start = end


def own_copy(member, stream):
    """What is on this member's disk."""
    blocks = (member.folder / "data/jetstream/$G/streams" / stream / "msgs").glob("*.blk")
    return [m for block in sorted(blocks, key=lambda path: int(path.stem)) for m in stored_in(block.read_bytes())]


class ReplicatedStream(NatsReader):
    """The stream `prefix`, with a replica on each member of a `NatsCluster`."""

    def __init__(self, cluster, prefix):
        super().__init__(cluster.address, prefix)
        self.members = cluster.members
        self.options["target"] += "?replicas=3"

    def copies(self):
        return [own_copy(member, self.prefix) for member in self.members]

    def agreed_copy(self, least=0):
        """Waits until every member holds the same messages, and at least so many."""
        copies = []

        def agree():
            copies[:] = self.copies()
            return len(copies[0]) >= least and all(copy == copies[0] for copy in copies)

        with contextlib.suppress(TimeoutError):
            wait_until(agree, "the replicas agree", 120, pause=0.3)
        assert agree(), f"the replicas hold {[len(copy) for copy in copies]} messages, and {least} are due"
        return copies[0]

    def leader(self):
        """Waits until a running member leads."""
        leaders = []

        def is_led():
            with contextlib.suppress(nats.errors.Error, TimeoutError):
                name = self.info().cluster.leader
                leaders.extend(member for member in self.members if member.name == name and member.process)
            return leaders

        wait_until(is_led, "the stream has a leader")
        return leaders[0]

    def followers(self):
        leader = self.leader()
        return [member for member in self.members if member is not leader]

    def step_down(self):
        with contextlib.suppress(nats.errors.Error, TimeoutError):
            self.request(f"STREAM.LEADER.STEPDOWN.{self.prefix}")

    def wait_for_more(self):
        """Returns how many messages the longest copy has, once that has grown."""
        before = max(map(len, self.copies()))
        wait_until(lambda: max(map(len, self.copies())) > before, "more has been stored")
        return max(map(len, self.copies()))

    def wait_out_duplicate_window(self):
        """Only time makes a server forget the ids of tidegate's messages, which it keeps for a second."""
        time.sleep(1.5)

    def hand_lead_to(self, member):
        """Old servers choose the successor themselves, so this asks until they choose it."""
        wait_until(lambda: self.leader() is member or self.step_down(), f"{member.name} leads", 120)

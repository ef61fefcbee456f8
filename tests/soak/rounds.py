"""A round: a new pipeline on tables that have rows; writes, DDL and faults from its first window on; and an audit.

A round has its source to itself, and knows of every fault in its target, so it can tell which errors they explain.
"""

import contextlib
import random
import shutil
import time
from collections import Counter

from harness.binary import Pipeline
from soak.audit import audit, expect
from soak.events import KafkaTarget, NatsTarget, OldestNatsTarget, StdoutTarget
from soak.faults import Faults
from soak.lakes import FolderTarget, S3Target
from soak.migrated_events import EventAuditor
from soak.migrated_lake import LakeAuditor
from soak.migrator import Migrator, NoMigrator
from soak.plan import AWS_FAULTS
from soak.scheduler import KEEP_REPLACED_SECONDS, LEASE_SECONDS, LONGEST_LIFE_SECONDS, Scheduler
from soak.sources import SOURCES
from soak.writer import Writer

TARGETS = {
    "s3": S3Target,
    "folder": FolderTarget,
    "kafka": KafkaTarget,
    "nats": NatsTarget,
    "oldnats": OldestNatsTarget,
    "stdout": StdoutTarget,
}
MOST_MISSES = 30


class Round(contextlib.ExitStack):
    def __init__(self, servers, plan, seed, ddl_kinds):
        super().__init__()
        self.servers, self.plan, self.seed, self.ddl_kinds = servers, plan, f"{seed} {plan.number}", ddl_kinds
        self.folder, self.struck, self.logged_from = servers.new_folder(plan.pair), Counter(), None
        self.next_look = 0

    def __enter__(self):
        with contextlib.ExitStack() as cleanup:
            self.prepare(cleanup, *self.plan.pair.split("-"))
            self.push(cleanup.pop_all())
        return self

    def prepare(self, cleanup, source, target):
        self.folder.mkdir(parents=True)
        self.log = cleanup.enter_context((self.folder / "journal").open("w", buffering=1))
        self.source = SOURCES[source](self.servers, cleanup)
        self.journal(f"{self.plan}; the source's log is in {self.source.server.folder}")
        self.target = TARGETS[target](self.folder, self.source, self.servers, cleanup)
        self.writer = Writer(self.source, f"{self.seed} writes", lambda: self.scheduler.is_overdue())
        # Clean-ups go on too, but leave the deltas for the audit.
        settings = {
            "source": self.source.url,
            "tables": f"{self.source.schema}.*",
            "lease": f"{LEASE_SECONDS}s",
            "keep_replaced": f"{KEEP_REPLACED_SECONDS}s",
        }
        if source == "postgres" and not self.target.is_lake:
            settings["set"] = "decimal.handling.mode=double"
        self.pipeline = Pipeline(self.folder, **settings, **self.target.options)
        cleanup.callback(self.pipeline.end_children)
        self.scheduler = Scheduler(self.pipeline, self.target, random.Random(f"{self.seed} windows"), self.journal)
        self.migrator = NoMigrator()
        if source == "postgres" and self.ddl_kinds:
            auditor = LakeAuditor if self.target.is_lake else EventAuditor
            self.migrator = cleanup.enter_context(Migrator(self, self.ddl_kinds, auditor))
        if source == "postgres" and self.plan.publishes_all:
            via_root = f"publish_via_partition_root = {self.target.is_lake}"
            self.source.db(f"CREATE PUBLICATION p FOR ALL TABLES WITH ({via_root})")

    def clock(self):
        now = time.time()
        return f"{time.strftime('%T', time.gmtime(now))}.{int(now % 1 * 1000):03}"

    def journal(self, line):
        self.log.write(f"{self.clock()} {line}\n")

    def run(self, deadline):
        """Writes until the plan's faults have struck, or until the deadline."""
        scheduler = self.scheduler
        with self.writer:
            self.inject_faults(deadline)
            scheduler.is_hurried = True
            patience = time.monotonic() + LONGEST_LIFE_SECONDS
            while not self.is_set_up():
                expect(time.monotonic() < patience, "the pipeline is never set up")
                scheduler.wait(0.5)
            # So that the audit always has changes that must be there.
            scheduler.wait(LONGEST_LIFE_SECONDS, lambda: len(self.writer.changes) > self.logged_from + 50)
        is_finished = scheduler.wait(3 * LONGEST_LIFE_SECONDS, self.migrator.is_finished)
        expect(is_finished, "no window catches up with the DDL, although the faults have ended")

    def inject_faults(self, deadline):
        chance, left, misses = random.Random(f"{self.seed} faults"), list(self.plan.faults), Counter()
        faults = Faults(self, chance)
        while left and time.monotonic() < deadline:
            # The set-up is over soon, so its faults come quickly. They must not use up the round's.
            if self.struck.total() > len(self.plan.faults) // 8:
                self.scheduler.wait(LONGEST_LIFE_SECONDS, self.is_set_up)
            self.scheduler.wait(chance.uniform(0.2, 2) if self.is_set_up() else chance.uniform(0, 0.3))
            self.scheduler.wait(3, lambda: not self.scheduler.is_overdue())
            self.migrator.check()
            kind = left.pop(0)
            self.journal(f"fault: {kind}")
            has_struck = faults.inject(kind)
            self.journal("it struck" if has_struck else "it missed")
            (self.struck if has_struck else misses)[kind] += 1
            if not has_struck:
                expect(misses[kind] < MOST_MISSES, f"{kind} never strikes")
                # Some requests are rare.
                left.append("window_killed" if kind in AWS_FAULTS and misses[kind] > 2 else kind)

    def is_set_up(self):
        """Once the checkpoint has a position, every later change must arrive."""
        if self.logged_from is None and time.monotonic() > self.next_look:
            status = self.pipeline.attempt("status", source=None, target=None, catalog=None)
            self.next_look = time.monotonic() + 0.2
            if '"position":"' in status.stdout:
                self.logged_from, self.scheduler.is_set_up = self.writer.next_change(), True
                self.migrator.start()
        return self.scheduler.is_set_up

    def settle_and_audit(self):
        with self.target.at_rest():
            self.scheduler.settle()
            return self.audit()

    def audit(self):
        self.target.read()
        counts = audit(self.target, self.pipeline, self.writer, self.logged_from, self.scheduler.loads)
        return counts + self.migrator.audit() + Counter({"lost commits": self.writer.lost_commits})

    def discard(self):
        shutil.rmtree(self.folder)

"""The faults. Each returns whether it struck a live process, connection or request; only then is it counted."""

import contextlib
import itertools
import json
import signal
import threading
import time
from functools import partial

from soak.scheduler import LEASE_SECONDS, Job
from soak.standby import Standby
from soak.writer import TABLES, USUAL_ASYNCHRONOUS_SHARE

# How long a fault waits for something to strike.
PATIENCE_SECONDS = 5
THROTTLED = {
    "s3": (503, "SlowDown"),
    "dynamodb": (400, "ProvisionedThroughputExceededException"),
    "glue": (400, "ThrottlingException"),
}


def aws_error(service, status, code):
    body = f"<Error><Code>{code}</Code></Error>" if service == "s3" else json.dumps({"__type": code})
    return status, body.encode()


def hang_up(service):
    raise ConnectionError


# Whether each comes before or after the request's effect, and its answer for a service.
AWS_FAILURES = {
    "throttled": ("before", lambda service: aws_error(service, *THROTTLED[service])),
    "5xx": ("before", lambda service: aws_error(service, 500, "InternalError")),
    "5xx_after_the_write": ("after", lambda service: aws_error(service, 500, "InternalError")),
    "cut_after_the_write": ("after", hang_up),
}


class Faults:
    def __init__(self, played, chance):
        self.played, self.chance = played, chance
        self.scheduler, self.source, self.target = played.scheduler, played.source, played.target

    def inject(self, kind):
        source, target = self.source, self.target
        service, _, failure = kind.partition("_")
        if failure in AWS_FAILURES:
            return self.fail_requests(service, *AWS_FAILURES[failure])
        return {
            "window_killed": partial(self.kill, "window"),
            "window_frozen": partial(self.freeze, "window"),
            "compaction_killed": partial(self.kill, "compaction"),
            "compaction_frozen": partial(self.freeze, "compaction"),
            "source_cut": partial(self.cut, "source", source.cutter),
            "source_restarted": partial(self.restart_source, source.shutdown),
            "source_killed": partial(self.restart_source, signal.SIGKILL),
            "postgres_stopped_at_once": partial(self.restart_source, signal.SIGQUIT),
            "postgres_lost_commits": self.lose_commits,
            "standby_promoted": self.promote,
            "broker_cut": partial(self.cut, "broker", target.cutter),
            "kafka_broker_killed": partial(self.restart_kafka, signal.SIGKILL),
            "kafka_broker_restarted": partial(self.restart_kafka, signal.SIGTERM),
            "nats_follower_restarted": lambda: self.restart_nats(target.one_follower, signal.SIGTERM),
            "nats_leader_killed": lambda: self.restart_nats(target.the_leader, signal.SIGKILL),
            "nats_rolling_restart": lambda: self.restart_nats(target.every_member, signal.SIGTERM),
            "request_held_past_the_lease": self.hold_request,
        }[kind]()

    def strike(self, role, action):
        """Returns the job that `action` struck, if any. Windows mostly wait, so most strikes are aimed at a write."""
        if role == "compaction":
            if not self.scheduler.is_set_up:
                return None
            # One may be over in milliseconds.
            self.scheduler.start("compact")
        jobs = self.scheduler.wait(PATIENCE_SECONDS, lambda: self.scheduler.running(role))
        if not jobs:
            return None
        is_aimed = role == "compaction" or self.chance.random() < 0.7
        with self.during_a_write() if is_aimed else contextlib.nullcontext():
            return jobs[-1] if jobs[-1].is_alive() and action(jobs[-1]) else None

    @contextlib.contextmanager
    def during_a_write(self):
        """Waits a little for one of the next writes to the target, and holds it up if it crosses the network."""
        target, reached, released = self.target, threading.Event(), threading.Event()
        numbers = itertools.count(-self.chance.randint(0, 6))

        def hold(is_write):
            if is_write and next(numbers) == 0:
                reached.set()
                released.wait(60)

        if target.proxy:
            setattr(target.proxy, self.chance.choice(["before", "after"]), lambda request: hold(request.is_write))
        elif target.cutter:
            target.cutter.cuts = lambda link, is_reply: hold(True)
        if front := target.proxy or target.cutter:
            reached.wait(1)
            front.behave()
        elif target.is_lake:
            deadline, before = time.monotonic() + 1, target.folder_times()
            while target.folder_times() == before and time.monotonic() < deadline:
                time.sleep(0.001)
        yield
        released.set()

    def kill(self, role):
        return self.strike(role, Job.kill)

    def freeze(self, role):
        """It wakes while its successor is at work."""
        if not (job := self.strike(role, Job.freeze)):
            return False
        with self.scheduler.trouble("frozen"):
            self.scheduler.wait(LEASE_SECONDS + self.chance.uniform(0.3, 1.5))
            job.wake()
        return True

    def is_in_use(self, server):
        return self.scheduler.wait(PATIENCE_SECONDS, lambda: server.cutter.links)

    def restart_source(self, how):
        if not self.is_in_use(self.source):
            return False
        with self.scheduler.trouble("source"), self.source.stopped(how):
            self.scheduler.wait(self.chance.uniform(0, 0.6))
        return True

    def lose_commits(self):
        """A crash that undoes commits which a load could already see."""
        writer = self.played.writer
        lost, writer.asynchronous_share = writer.lost_commits, 1
        self.scheduler.wait(self.chance.uniform(0.3, 0.8))
        has_crashed = self.restart_source(signal.SIGKILL)
        writer.asynchronous_share = USUAL_ASYNCHRONOUS_SHARE
        return has_crashed and self.scheduler.wait(2, lambda: writer.lost_commits > lost)

    def promote(self):
        """The primary is killed once the standby has every commit, as if that were a synchronous one."""
        played, scheduler = self.played, self.scheduler
        if not scheduler.wait(PATIENCE_SECONDS, played.is_set_up):
            return False
        standby = scheduler.meanwhile(Standby, self.source, played.servers)
        scheduler.meanwhile(standby.sync_slot)
        has_struck = self.is_in_use(self.source)
        with scheduler.trouble("source"), scheduler.trouble("promotion"):
            scheduler.meanwhile(standby.take_over, [played.writer.writing, played.migrator.writing])
        # A load that the log had not caught up with is made again.
        scheduler.loads.update(TABLES)
        return has_struck

    def restart_kafka(self, how):
        """The round goes on while the broker comes back."""
        brokers, number = self.target.brokers, self.chance.randrange(3)

        def strikes():
            return self.target.cutter.fronts[number].links and brokers.restart(number, how)

        return self.scheduler.wait(2 * PATIENCE_SECONDS, strikes)

    def restart_nats(self, choose, how):
        """Some pauses outlast the stream's duplicate window, so that a server forgets the last message's id."""
        if not self.scheduler.wait(PATIENCE_SECONDS, self.played.is_set_up):
            return False
        members = self.scheduler.meanwhile(choose)
        if not self.is_in_use(self.target):
            return False
        with self.scheduler.trouble("broker"):
            for member in members:
                self.scheduler.meanwhile(member.stop, how)
                self.scheduler.wait(self.chance.uniform(0, 2))
                self.scheduler.meanwhile(member.start)
            self.scheduler.meanwhile(self.target.the_leader)
        return True

    def cut(self, subject, cutter):
        """Loses a request, or the reply to one that took effect, with its connection or with all of them."""
        loses_reply, cuts_all = self.chance.random() < 0.6, self.chance.random() < 0.5
        countdown, struck = itertools.count(self.chance.randint(0, 6), -1), threading.Event()

        def cuts(link, is_reply):
            if is_reply != loses_reply or next(countdown) != 0:
                return False
            if cuts_all:
                cutter.cut_all()
            struck.set()
            return True

        with self.scheduler.trouble(subject):
            cutter.cuts = cuts
            self.scheduler.wait(PATIENCE_SECONDS, struck.is_set)
            cutter.behave()
        return struck.is_set()

    def fail_requests(self, service, moment, answer):
        """One request, or the next few too, which is more than the SDK tries again."""
        skipped, failed = 0 if service == "glue" else self.chance.randint(0, 4), self.chance.choice([1, 1, 2, 8])
        numbers, struck, proxy = itertools.count(-skipped), [], self.target.proxy

        def hook(request):
            is_eligible = request.service == service and (moment == "before" or request.is_write)
            if is_eligible and 0 <= next(numbers) < failed:
                struck.append(request)
                return answer(service)

        with self.scheduler.trouble(service):
            setattr(proxy, moment, hook)
            if self.scheduler.wait(PATIENCE_SECONDS, lambda: struck):
                self.scheduler.wait(2, lambda: len(struck) >= failed)
            proxy.behave()
        return bool(struck)

    def hold_request(self):
        """A write is delayed on its way while its sender is killed, and lands under a successor."""
        numbers, held, released = itertools.count(-self.chance.randint(0, 6)), threading.Event(), threading.Event()

        def hook(request):
            if request.is_write and next(numbers) == 0:
                held.set()
                released.wait(60)

        self.target.proxy.before = hook
        has_struck = self.scheduler.wait(PATIENCE_SECONDS, held.is_set)
        self.target.proxy.behave()
        if has_struck:
            for job in self.scheduler.jobs:
                job.kill()
            self.scheduler.wait(LEASE_SECONDS + self.chance.uniform(0.3, 1.5))
        released.set()
        return has_struck

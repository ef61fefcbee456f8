"""Shares the faults out over rounds of every pair of source and target. The same arguments give the same plan."""

import itertools
import os
import random
from collections import Counter, defaultdict
from dataclasses import dataclass

FAULTS_IN_A_ROUND = 25
# S3, DynamoDB and Glue have the most ways to fail, stdout promises least, and only Postgres has DDL.
SHARES = {
    "postgres-kafka": 3,
    "postgres-nats": 2,
    "postgres-oldnats": 1,
    "postgres-s3": 3,
    "postgres-folder": 3,
    "postgres-stdout": 1,
    "mongo-kafka": 1,
    "mongo-nats": 1,
    "mongo-oldnats": 1,
    "mongo-s3": 2,
    "mongo-folder": 1,
    "mongo-stdout": 1,
}
PAIRS = list(SHARES)
SOURCES, LAKES, NATS = {"postgres", "mongo"}, {"s3", "folder"}, {"nats", "oldnats"}
AWS_FAULTS = [
    f"{service}_{failure}"
    for service in ("s3", "dynamodb", "glue")
    for failure in ("throttled", "5xx", "5xx_after_the_write", "cut_after_the_write")
]
# Each kind's weight, which is lower the dearer it is, and the sources or targets that it applies to.
FAULTS = {
    "window_killed": (4, SOURCES),
    "window_frozen": (3, SOURCES),
    "source_cut": (2, SOURCES),
    "source_restarted": (1, SOURCES),
    "source_killed": (1, SOURCES),
    "postgres_stopped_at_once": (1, {"postgres"}),
    "postgres_lost_commits": (1, {"postgres"}),
    # Earlier versions have no failover slots.
    "standby_promoted": (1, {"postgres"} if int(os.environ["LOCAL_POSTGRES"]) >= 17 else set()),
    "compaction_killed": (2, LAKES),
    "compaction_frozen": (2, LAKES),
    "broker_cut": (3, NATS | {"kafka"}),
    "kafka_broker_killed": (1, {"kafka"}),
    "kafka_broker_restarted": (1, {"kafka"}),
    "nats_follower_restarted": (2, NATS),
    "nats_leader_killed": (2, NATS),
    "nats_rolling_restart": (1, NATS),
    "request_held_past_the_lease": (1, {"s3"}),
} | dict.fromkeys(AWS_FAULTS, (1, {"s3"}))


@dataclass
class Plan:
    number: int
    pair: str
    faults: list
    # Whether the user has made a publication FOR ALL TABLES. Otherwise tidegate makes its own.
    publishes_all: bool = False


def deck(pair, kinds):
    applying = [kind for kind in kinds if FAULTS[kind][1] & set(pair.split("-"))]
    return [kind for kind in applying for _ in range(FAULTS[kind][0])]


def reach(kind):
    """How many pairs it applies to."""
    return sum(bool(deck(pair, [kind])) for pair in PAIRS)


def sizes(faults, pairs):
    """(pair, faults) for each round. Every pair gets a fault before any gets a second."""
    turns = [pair for turn in range(max(SHARES.values())) for pair in pairs if SHARES[pair] > turn]
    shares = Counter(itertools.islice(itertools.cycle(turns), faults))
    for done in range(0, max(shares.values()), FAULTS_IN_A_ROUND):
        yield from ((pair, min(FAULTS_IN_A_ROUND, share - done)) for pair, share in shares.items() if share > done)


def plan(seed, faults, pairs, kinds):
    """A kind that no round has yet is dealt first, so that a short run has as many kinds as it can."""
    chance, decks, dealt, played, plans = random.Random(seed), defaultdict(list), set(), Counter(), []
    for number, (pair, size) in enumerate(sizes(faults, pairs), 1):
        hand = []
        for _ in range(size):
            if not decks[pair]:
                decks[pair] = deck(pair, kinds)
                chance.shuffle(decks[pair])
            new = [kind for kind in decks[pair] if kind not in dealt]
            hand.append(min(new, key=reach) if new else decks[pair][0])
            decks[pair].remove(hand[-1])
            dealt.add(hand[-1])
        chance.shuffle(hand)
        played[pair] += 1
        plans.append(Plan(number, pair, hand, publishes_all=(played[pair] + PAIRS.index(pair)) % 2 == 1))
    return plans

"""Runs a few rounds at once, and reports."""

import argparse
import logging
import random
import shlex
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter, defaultdict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.migrations import KINDS
from servers import HOME
from soak.audit import Failure
from soak.plan import FAULTS, PAIRS, deck, plan
from soak.pool import Servers
from soak.rounds import Round

# `counts` is by pair. It has ("fault", kind), ("ddl", kind), and the keys of TOTALS.
Outcome = namedtuple("Outcome", "counts failures has_passed")
TOTALS = {
    "windows that finished": ["drain", "run"],
    "resyncs that finished": ["resync"],
    "compactions that finished": ["compact"],
    "errors that a fault explains": ["errors"],
    "commits that crashes undid": ["lost commits"],
    "changes audited": ["changes", "migrated changes"],
    "loaded rows audited as events": ["loaded"],
    "tables compared after DDL": ["compared"],
    "tables not compared, in a break": ["skipped in a break"],
    "tables skipped for another cause": ["skipped otherwise"],
}


def arguments(words):
    parser = argparse.ArgumentParser("tests/soak/run", description="Injects faults and DDL, and audits every target.")

    def some_of(flag, choices, nargs, what):
        choices = list(choices)
        about = f"{what} (default: all): {', '.join(choices)}"
        parser.add_argument(flag, nargs=nargs, choices=choices, default=choices, metavar="NAME", help=about)

    parser.add_argument("--faults", type=int, default=1000, help="how many must strike (default: 1000)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="fixes the choices, not the timing")
    some_of("--pairs", PAIRS, "+", "sources and targets")
    some_of("--kinds", FAULTS, "+", "kinds of fault")
    some_of("--ddl", KINDS, "*", "kinds of DDL, or none")
    parser.add_argument("--round", type=int, help="play only this round")
    parser.add_argument("--at-once", type=int, default=6, help="how many rounds run together (default: 6)")
    parser.add_argument("--minutes", type=float, default=30, help="fail if the faults take longer (default: 30)")
    options = parser.parse_args(words)
    options.pairs = [pair for pair in dict.fromkeys(options.pairs) if deck(pair, options.kinds)]
    if not 0 < len(options.pairs) <= options.faults or options.at_once < 1:
        parser.error("--kinds must apply to a pair, --faults be at least the number of pairs, and --at-once at least 1")
    options.plans = plan(options.seed, options.faults, options.pairs, options.kinds)
    if options.round is not None:
        if not 1 <= options.round <= len(options.plans):
            parser.error(f"--round must be from 1 to {len(options.plans)}")
        options.plans = [options.plans[options.round - 1]]
    return options


def command_for(options, number):
    words = ["tests/soak/run", "--seed", options.seed, "--faults", options.faults]
    for flag, chosen, everything in [
        ("--pairs", options.pairs, PAIRS),
        ("--kinds", options.kinds, list(FAULTS)),
        ("--ddl", options.ddl, KINDS),
    ]:
        words += [flag, *chosen] if chosen != everything else []
    return shlex.join(map(str, [*words, "--round", number]))


def play(servers, options, deadline, plan):
    """Returns what was counted, and the failure if there was one."""
    if time.monotonic() > deadline:
        return Counter(), None
    started, played = time.monotonic(), Round(servers, plan, options.seed, options.ddl)
    counts, failure, name = Counter(), None, f"round {plan.number}, {plan.pair}"
    try:
        with played:
            played.run(deadline)
            counts = played.settle_and_audit() + played.scheduler.tally
    except Exception as error:
        failure = str(error) if isinstance(error, Failure) else traceback.format_exc()
        evidence, again = f"  Its journal and logs: {played.folder}", f"  Again: {command_for(options, plan.number)}"
        print(f"FAILED {name}: {failure}\n{evidence}\n{again}", flush=True)
    else:
        played.discard()
        print(f"passed {name}: {played.struck.total()} faults, {time.monotonic() - started:.0f} s", flush=True)
    return counts + Counter({("fault", kind): count for kind, count in played.struck.items()}), failure


def keys_of(group, counts):
    return sorted({key for counted in counts.values() for key in counted if key[0] == group})


def print_table(counts):
    def row(name, cells):
        print(f"{name:34}" + "".join(f"{cell or '':>9}" for cell in cells))

    def counted(name, keys):
        cells = [sum(of_pair[key] for key in keys) for of_pair in counts.values()]
        row(name, [*cells, sum(cells) or "0"])

    row("", [pair.split("-")[0] for pair in counts])
    row("", [*(pair.split("-")[1] for pair in counts), "all"])
    for group, title in [("fault", "FAULTS"), ("ddl", "DDL")]:
        for key in keys_of(group, counts):
            counted(key[1], [key])
        counted(title, keys_of(group, counts))
    for name, keys in TOTALS.items():
        counted(name, keys)


def soak(words):
    options, started = arguments(words), time.monotonic()
    deadline = started + 60 * options.minutes
    print(f"Seed {options.seed}", flush=True)
    folder = Path(tempfile.mkdtemp(prefix="soak-", dir=HOME))
    # Postgres may run as another user.
    folder.chmod(0o755)
    counts, failures = defaultdict(Counter), []
    # It warns of each rollback that a crash cuts short.
    logging.getLogger("psycopg").setLevel(logging.ERROR)
    # Each request of tidegate's passes through a thread of this process, and waits for its turn.
    sys.setswitchinterval(0.0005)
    with Servers(folder) as servers, ThreadPoolExecutor(options.at_once) as pool:
        rounds = pool.map(lambda plan: play(servers, options, deadline, plan), options.plans)
        for planned, (counted, failure) in zip(options.plans, rounds, strict=True):
            counts[planned.pair] += counted
            failures += [failure] if failure else []
    print_table(counts)
    struck = sum(of_pair[key] for of_pair in counts.values() for key in keys_of("fault", counts))
    due, took = sum(len(planned.faults) for planned in options.plans), f"{time.monotonic() - started:.0f} s"
    print(f"Seed {options.seed}: {struck} of {due} faults struck in {took}; {len(failures)} rounds failed")
    if not failures:
        shutil.rmtree(folder)
    return Outcome(counts, failures, has_passed=not failures and struck == due)


if __name__ == "__main__":
    # So that the servers, which are in sessions of their own, are stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(0 if soak(sys.argv[1:]).has_passed else 1)

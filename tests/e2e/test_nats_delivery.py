"""Atomic batches, single messages, and the streams that copy ours."""

import json
import time

import pytest
from nats.js.api import StreamSource

from harness.brokers import NatsReader
from harness.cutter import Cutter
from harness.doctor import diagnose
from harness.nats_writers import chain_by_id
from servers import CURRENT_NATS, OLDEST_NATS, Nats, wait_until


def inserts(count):
    return [("I", key) for key in range(1, count + 1)]


def batch_sizes(reader):
    return [int(r.headers["Nats-Batch-Sequence"]) for r in reader.records() if "Nats-Batch-Commit" in r.headers]


@pytest.fixture
def own_nats(scratch):
    """Starts a server, and returns it with a reader."""
    servers = []

    def start(**options):
        servers.append(Nats(scratch(), **options))
        servers[-1].start()
        return servers[-1], NatsReader(servers[-1].address, "tg")

    yield start
    for server in servers:
        server.stop()


@pytest.mark.parametrize("version", [OLDEST_NATS, CURRENT_NATS])
@pytest.mark.parametrize("loses_reply", [True, False], ids=["confirmation", "message"])
def test_one_window_rides_through_what_a_broken_connection_loses(db, pipe, own_nats, version, loses_reply):
    server, reader = own_nats(version=version)
    with Cutter(server.port) as cutter:
        pipe = pipe.but(id="tg", target=f"nats://127.0.0.1:{cutter.port}")
        pipe.drain()
        db("INSERT INTO t SELECT generate_series(1, 2500)")
        cut_at = []

        def cuts(_link, is_reply):
            if cut_at or is_reply != loses_reply or not (stored := reader.info().state.messages):
                return False
            cut_at.append(stored)
            return True

        cutter.cuts = cuts
        assert pipe.drain()["changes"] == 2500
    assert cut_at[0] < 2500 and reader.changes() == inserts(2500)
    assert bool(batch_sizes(reader)) == (version == CURRENT_NATS)


@pytest.fixture
def far_nats(pipe, own_nats):
    """A pipeline to a stream that takes messages one by one, its reader, and a proxy that delays each reply."""
    server, reader = own_nats(version=OLDEST_NATS)
    with Cutter(server.port) as cutter:
        cutter.cuts = lambda _link, is_reply: is_reply and time.sleep(0.005)
        yield pipe.but(id="tg", target=f"nats://127.0.0.1:{cutter.port}"), reader, cutter


@pytest.mark.parametrize("work", ["snapshot_rows", "changes"])
def test_windows_end_cleanly_when_each_message_takes_a_long_round_trip(db, far_nats, work):
    pipe, reader, cutter = far_nats
    if work == "changes":
        pipe.drain()
    db("INSERT INTO t SELECT generate_series(1, 2000)")
    first = pipe.drain(window="6s")
    assert (first["status"], first[work]) == ("more", len(reader.records()))
    assert 0 < first[work] < 2000
    cutter.behave()
    assert first[work] + pipe.drain()[work] == 2000
    assert [record.key["id"] for record in reader.records()] == list(range(1, 2001))


@pytest.mark.parametrize("is_transactional", [True, False])
def test_a_slow_window_ends_cleanly_among_logical_messages(db, far_nats, is_transactional):
    pipe, reader, cutter = far_nats
    pipe.drain()
    emit = f"SELECT pg_logical_emit_message({is_transactional}, n::text, '') FROM generate_series(1, 2000) n"
    db(emit, "CHECKPOINT")
    assert pipe.drain(window="6s")["status"] == "more" and reader.records()
    cutter.behave()
    pipe.drain()
    assert [int(record.value["message"]["prefix"]) for record in reader.records()] == list(range(1, 2001))


def test_a_keyless_table_that_outlasts_a_slow_window_names_the_remedy(db, far_nats):
    pipe, _, _ = far_nats
    db("CREATE TABLE u (n int)", "ALTER TABLE u REPLICA IDENTITY FULL", "INSERT INTO u SELECT generate_series(1, 2000)")
    assert "tidegate init" in pipe.attempt("drain", window="6s").stderr


def as_the_release_wrote_it(db, pipe, reader):
    """Leaves three rows in a stream with the release's settings and headers."""
    pipe.drain()
    db("INSERT INTO t SELECT generate_series(1, 3)")
    pipe.drain()
    messages = [
        (r.topic, json.dumps(r.value).encode(), {k: v for k, v in r.headers.items() if k.startswith("Tidegate-")})
        for r in reader.records()
    ]
    reader.call(lambda js: js.delete_stream(reader.prefix))
    reader.create(max_age=7 * 86400, description="kept")
    chain_by_id(reader, messages)


def test_a_stream_of_the_release_goes_on_in_batches_until_they_are_switched_off(db, pipe, nats):
    pipe = pipe.but(**nats.options)
    as_the_release_wrote_it(db, pipe, nats)
    assert "does not allow atomic batches yet" in diagnose(pipe, "warning")["target.batches"]["message"]
    db("INSERT INTO t SELECT generate_series(4, 500)")
    assert pipe.drain()["snapshot_rows"] == 0
    batches, config = batch_sizes(nats), nats.info().config
    assert batches and (config.max_age, config.description) == (7 * 86400, "kept")
    assert "target.batches" in diagnose(pipe, "ok")
    nats.change(allow_atomic=False)
    db("INSERT INTO t SELECT generate_series(501, 800)")
    pipe.drain()
    assert nats.changes() == inserts(800) and batch_sizes(nats) == batches


def test_a_login_that_may_not_update_the_stream_goes_on_one_by_one(db, pipe, own_nats):
    users = """no_auth_user: admin, authorization { users: [
        { user: admin, password: admin },
        { user: me, password: me, permissions: { publish: { deny: "$JS.API.STREAM.UPDATE.>" } } },
    ] }"""
    server, reader = own_nats(settings=users)
    pipe = pipe.but(id="tg", target=f"nats://me:me@{server.address}")
    as_the_release_wrote_it(db, pipe, reader)
    db("INSERT INTO t SELECT generate_series(4, 300)")
    pipe.drain()
    assert reader.changes() == inserts(300) and not batch_sizes(reader)
    assert "--allow-batch" in diagnose(pipe, "warning")["target.batches"]["fix"]


def test_someone_elses_stream_is_not_altered_and_takes_batches_once_it_allows_them(db, pipe, nats):
    nats.create(duplicate_window=120)
    pipe = pipe.but(**nats.options)
    pipe.drain()
    db("INSERT INTO t SELECT generate_series(1, 300)")
    pipe.drain()
    assert not batch_sizes(nats) and "--allow-batch" in diagnose(pipe, "warning")["target.batches"]["fix"]
    nats.change(allow_atomic=True)
    db("INSERT INTO t SELECT generate_series(301, 600)")
    pipe.drain()
    assert nats.changes() == inserts(600) and batch_sizes(nats)


def test_batches_shrink_to_the_servers_limit(db, pipe, own_nats):
    _, reader = own_nats(jetstream="limits { batch { max_msgs: 50 } }")
    pipe = pipe.but(**reader.options)
    pipe.drain()
    db("INSERT INTO t SELECT generate_series(1, 2000)")
    pipe.drain()
    assert reader.changes() == inserts(2000) and 25 <= max(batch_sizes(reader)) <= 50


def test_a_mirror_from_mid_stream_and_a_sourcing_stream_get_everything(db, pipe, nats):
    pipe = pipe.but(**nats.options)
    pipe.drain()
    db("INSERT INTO t SELECT generate_series(1, 200)")
    pipe.drain()
    mirror, sourcing = (f"{kind}{nats.prefix}" for kind in ("mirror", "sourcing"))

    async def copy(jetstream):
        await jetstream.add_stream(name=mirror, mirror=StreamSource(nats.prefix, opt_start_seq=51))
        # A message of its own, so that its sequence differs from ours.
        await jetstream.add_stream(name=sourcing, subjects=[sourcing])
        await jetstream.publish(sourcing, b"{}")
        await jetstream.update_stream(name=sourcing, subjects=[sourcing], sources=[StreamSource(nats.prefix)])

    nats.call(copy)
    db("INSERT INTO t SELECT generate_series(201, 400)")
    pipe.drain()
    assert batch_sizes(nats) and "target.copies" not in diagnose(pipe, "warning")
    for name, expected in [(mirror, inserts(400)[50:]), (sourcing, inserts(400))]:
        reader = NatsReader(nats.address, nats.prefix, name)
        wait_until(lambda reader=reader, expected=expected: reader.changes() == expected, f"{name} has everything")


def test_an_old_server_is_named_as_slow_and_as_unfit_for_mirrors_and_sources(db, pipe, own_nats):
    _, reader = own_nats(version=OLDEST_NATS)
    pipe = pipe.but(**reader.options)
    pipe.drain()
    warnings = diagnose(pipe, "warning")
    assert "2.12" in warnings["target.batches"]["fix"]
    assert "2.10.14" in warnings["target.copies"]["fix"] and "2.11.5" in warnings["target.copies"]["fix"]

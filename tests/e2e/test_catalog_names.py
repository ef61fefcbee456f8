"""A catalog's tables keep their rows and their history when the source's tables exchange names."""

import itertools
import signal
import threading

import pytest

from harness.current import from_source
from harness.iceberg_tables import rows_of

SWAP = "ALTER TABLE t RENAME TO t_old; ALTER TABLE a_new RENAME TO t"
AWAY = {"catalog": None, "freshness": "off"}


@pytest.fixture
def piped(db, pipe, rest):
    db("CREATE TABLE a_new (LIKE t INCLUDING ALL)")
    db("INSERT INTO t VALUES (1, 'old'); INSERT INTO a_new VALUES (1, 'new'), (2, 'new')")
    piped = pipe.but(catalog=rest.url(namespace="shop"))
    piped.drain()
    return piped


def identities(rest):
    catalog = rest.catalog()
    return {name[-1]: catalog.load_table(name).metadata.table_uuid for name in catalog.list_tables("shop")}


def assert_equal_to_source(db, rest, *names):
    for name in names:
        assert rows_of(rest.catalog().load_table(f"shop.{name}")) == from_source(db, name)


def is_rename(request):
    return request.path.endswith("/tables/rename")


def test_a_swap_passes_the_name_on(db, piped, rest):
    old = identities(rest)
    db(SWAP)
    piped.drain()
    assert identities(rest) == {"t_old": old["t"], "t": old["a_new"]}
    assert_equal_to_source(db, rest, "t", "t_old")


def test_a_table_waits_for_a_name_that_could_not_be_given_up(db, piped, rest):
    old = identities(rest)
    db(SWAP)
    rest.before = lambda request: 403 if is_rename(request) and request.json["source"]["name"] == "t" else None
    piped.refused()
    assert identities(rest) == old
    rest.behave()
    piped.drain()
    assert identities(rest) == {"t_old": old["t"], "t": old["a_new"]}
    assert_equal_to_source(db, rest, "t", "t_old")


def test_two_tables_exchange_names_while_the_catalog_is_away(db, piped, rest):
    old = identities(rest)
    for name, new_name in [("t", "aside"), ("a_new", "t"), ("aside", "a_new")]:
        db(f"ALTER TABLE {name} RENAME TO {new_name}")
        piped.drain(**AWAY)
    piped.drain()
    assert identities(rest) == {"a_new": old["t"], "t": old["a_new"]}
    assert_equal_to_source(db, rest, "t", "a_new")


def hold(rest, moment, is_meant):
    """The first event is set when such a request has come, and it waits for the second."""
    has_come, may_go_on = threading.Event(), threading.Event()

    def wait(request):
        if is_meant(request) and not has_come.is_set():
            has_come.set()
            may_go_on.wait(120)

    setattr(rest, moment, wait)
    return has_come, may_go_on


def test_a_swap_that_is_undone_after_a_kill_leaves_no_wrong_rows(db, piped, rest):
    db(SWAP)
    renames = itertools.count(1)
    has_come, may_go_on = hold(rest, "after", lambda request: is_rename(request) and next(renames) == 2)
    window = piped.spawn("drain", window="5s")
    assert has_come.wait(60)
    window.send_signal(signal.SIGKILL)
    window.wait()
    may_go_on.set()
    db("ALTER TABLE t RENAME TO a_new; ALTER TABLE t_old RENAME TO t")
    assert piped.take_over(**AWAY).wait() == 0
    piped.drain()
    assert_equal_to_source(db, rest, "t", "a_new")


def test_a_compaction_that_began_before_a_swap_leaves_the_names_new_table_alone(db, piped, rest):
    old = identities(rest)
    db("UPDATE t SET v = 'older'")
    piped.drain()
    has_come, may_go_on = hold(rest, "before", lambda request: request.is_at("GET", "tables/t"))
    late = piped.spawn("compact")
    assert has_come.wait(60)
    db(SWAP)
    piped.drain()
    may_go_on.set()
    assert late.wait() == 0, late.communicate()[1]
    assert_equal_to_source(db, rest, "t", "t_old")
    piped.drain()
    assert identities(rest).items() >= {"t_old": old["t"], "t": old["a_new"]}.items()
    assert_equal_to_source(db, rest, "t", "t_old")

"""A short soak of every pair, and proof that the soak can fail. tests/soak/run is the long one."""

import contextlib
import math
import shutil
from collections import Counter
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from harness.iceberg_tables import in_folder, paths_of
from harness.lake import tamper
from harness.migrations import KINDS
from soak.__main__ import keys_of, soak
from soak.audit import Failure
from soak.events import table_of
from soak.plan import AWS_FAULTS, FAULTS, PAIRS, Plan, deck
from soak.pool import Servers
from soak.rounds import Round


@pytest.mark.timeout(900)
def test_every_pair_keeps_its_guarantees_under_every_kind_of_fault_and_ddl():
    outcome = soak(["--faults", "40", "--seed", "1", "--minutes", "10"])
    assert outcome.has_passed, outcome.failures
    struck, migrated = ({kind for _, kind in keys_of(group, outcome.counts)} for group in ("fault", "ddl"))
    assert struck >= {kind for pair in PAIRS for kind in deck(pair, FAULTS)} - set(AWS_FAULTS)
    assert struck & set(AWS_FAULTS)
    assert migrated >= {*KINDS, "set_unlogged, FOR ALL TABLES", "set_logged", "key_restored"}
    total = sum(outcome.counts.values(), Counter())
    assert total["compared"] > 3 * (total["skipped in a break"] + total["skipped otherwise"])


@pytest.fixture(scope="module")
def servers(scratch):
    with Servers(scratch()) as kept:
        yield kept


def quiet_round(servers, pair, ddl_kinds=()):
    return Round(servers, Plan(1, pair, faults=[]), 1, ddl_kinds)


def audited(played):
    played.run(math.inf)
    assert played.settle_and_audit()["changes"] > 50
    return played


def assert_finds(played, complaint):
    with pytest.raises(Failure, match=complaint):
        played.audit()


def with_column(rows, name, values):
    return rows.set_column(rows.column_names.index(name), rows.field(name), [values])


@contextlib.contextmanager
def altered_current_table(lake, table):
    """Its data files have other values in `big`, for a while."""
    saved = {path: path.read_bytes() for path in map(Path, paths_of(in_folder(lake, table)))}
    for path in saved:
        tamper(path, lambda rows: [row | {"big": "other"} for row in rows])
    yield
    for path, content in saved.items():
        path.write_bytes(content)


def test_the_audit_finds_what_is_wrong_in_a_lake(servers):
    with quiet_round(servers, "postgres-folder") as played:
        lake = audited(played).target.lake
        files = lake.delta_files()
        rows = pyarrow.concat_tables(pyarrow.parquet.ParquetFile(file).read() for file in files)
        for file in files[1:]:
            shutil.move(file, played.folder)
        numbers, last = rows["__seq"].to_pylist(), len(rows) - 1
        update = rows["__op"].to_pylist().index("U")
        for complaint, tampered in [
            ("lost changes", rows[:last]),
            ("twice", with_column(rows.take([*range(last + 1), update]), "__seq", [*numbers, 10**9])),
            ("out of order", with_column(rows.take([*range(last - 1), last, last - 1]), "__seq", numbers)),
            ("altered values", with_column(rows, "big", ["other"] * len(rows))),
        ]:
            pyarrow.parquet.write_table(tampered, files[0])
            assert_finds(played, complaint)
        pyarrow.parquet.write_table(rows, files[0])
        with altered_current_table(lake, "public.t"):
            assert_finds(played, "differ in the current table")
        base = lake.base_files()[0]
        pyarrow.parquet.write_table(pyarrow.parquet.ParquetFile(base).read()[1:], base)
        assert_finds(played, "differ in the view")


def test_the_audit_finds_a_migrated_table_that_differs_in_a_lake(servers):
    with quiet_round(servers, "postgres-folder", ["column_added"]) as played:
        lake = audited(played).target.lake
        with altered_current_table(lake, "public.keyed"), pytest.raises(Failure, match="keyed .* in the current table"):
            played.migrator.audit()
        base = lake.base_files("public.keyed")[0]
        pyarrow.parquet.write_table(pyarrow.parquet.ParquetFile(base).read()[1:], base)
        with pytest.raises(Failure, match="rows of keyed .* some differ"):
            played.migrator.audit()


def test_the_audit_finds_what_is_wrong_in_a_stream(servers, monkeypatch):
    with quiet_round(servers, "postgres-nats", ["column_added"]) as played:
        reader = audited(played).target.reader
        records = reader.records()
        for tables in [("t", "u"), ("keyed", "named", "parted_low")]:
            changes = [at for at, it in enumerate(records) if it.value["op"] != "r" and table_of(it) in tables]
            # The first may predate the set-up, and so not be due. Moving the last would not misplace it.
            at = max(at for at in changes[:-1] if records[at].value["op"] == "u")
            update, others = records[at], records[:at] + records[at + 1 :]
            altered = update._replace(value=update.value | {"after": update.value["after"] | {"big": "other"}})
            for complaint, tampered in [
                ("lost changes", others),
                ("twice", [*records, update]),
                ("out of order", [*others, update]),
                ("altered values", [*others[:at], altered, *others[at:]]),
            ]:
                monkeypatch.setattr(reader, "records", tampered.copy)
                assert_finds(played, complaint)
        monkeypatch.setattr(reader, "records", [it for it in records if not is_loaded(it, "keyed")].copy)
        assert_finds(played, "differ in a replay after burst 1")


def is_loaded(record, table):
    return record.value["op"] == "r" and table_of(record) == table


def test_an_error_that_needs_a_person_fails_a_round_whatever_was_struck(servers):
    with quiet_round(servers, "postgres-stdout") as played:
        audited(played).source.db("DROP PUBLICATION p")
        played.scheduler.troubled_until["source"] = math.inf
        with pytest.raises(Failure, match="no fault explains: publication .* was dropped"):
            played.scheduler.settle()

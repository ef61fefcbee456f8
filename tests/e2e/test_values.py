"""Every value arrives exact, by snapshot and by stream. Postgres is the oracle, and pyarrow and DuckDB the readers."""

import json
import math
import random
import struct
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest

from harness.database import Database
from harness.lake import query
from harness.values import RANDOM_TABLE, SETUP, TYPES, as_stored, insert_random_rows


def physical(kind):
    """The same bits, without the meaning that Python's own types cannot hold."""
    if pyarrow.types.is_list(kind):
        return pyarrow.list_(physical(kind.value_type))
    if pyarrow.types.is_temporal(kind):
        return pyarrow.int32() if pyarrow.types.is_date(kind) else pyarrow.int64()
    return getattr(kind, "storage_type", kind)


def stored(files, column):
    values = pyarrow.concat_tables(pyarrow.parquet.ParquetFile(file).read() for file in files)[column]
    return comparable(values.cast(physical(values.type)).to_pylist())


def comparable(value):
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if isinstance(value, float):
        return "NaN" if math.isnan(value) else struct.pack("d", value)
    return value


@pytest.mark.parametrize("seed", [1, 2])
def test_random_values_of_every_type_survive_snapshot_and_stream(empty_db, pipe, lake, seed):
    db = empty_db
    db(SETUP, RANDOM_TABLE)
    insert_random_rows(db, random.Random(seed), 120)
    # The role's own settings must not show in any value.
    for setting in [
        "DateStyle = 'SQL, DMY'",
        "TimeZone = 'Asia/Kolkata'",
        "bytea_output = escape",
        "extra_float_digits = -5",
        "IntervalStyle = iso_8601",
    ]:
        db(f"ALTER DATABASE {db.name} SET {setting}")
    pipe.drain()
    db("CREATE TEMP TABLE copy AS TABLE t", "DELETE FROM t", "INSERT INTO t SELECT * FROM copy ORDER BY id")
    pipe.drain()

    for number, kind in enumerate(TYPES):
        for column, expected in as_stored(db, number).items():
            assert stored(lake.base_files(), column) == comparable(expected), f"{kind.sql} in the base"
            assert stored(lake.delta_files(), column)[120:] == comparable(expected), f"{kind.sql} in deltas"
    in_exact = {column for exact in stored(lake.base_files(), "__exact") for column in json.loads(exact or "{}")}
    assert {TYPES[int(column[1:])].stored_as for column in in_exact} == {"time"}


def test_columns_have_real_types_and_field_ids(empty_db, pipe, lake):
    types = {
        "int": "INTEGER",
        "bigint": "BIGINT",
        "bool": "BOOLEAN",
        "real": "FLOAT",
        "float8": "DOUBLE",
        "numeric(12,2)": "DECIMAL(12,2)",
        "numeric(38,10)": "DECIMAL(38,10)",
        "numeric(39,0)": "VARCHAR",
        "numeric": "VARCHAR",
        "date": "DATE",
        "time": "TIME",
        "timestamp": "TIMESTAMP",
        "timestamptz": "TIMESTAMP WITH TIME ZONE",
        "uuid": "UUID",
        "bytea": "BLOB",
        "jsonb": "VARCHAR",
        "int[]": "INTEGER[]",
        "uuid[]": "UUID[]",
        "box[]": "VARCHAR",
    }
    empty_db(f"CREATE TABLE t ({', '.join(f'c{n} {sql}' for n, sql in enumerate(types))}, PRIMARY KEY (c0))")
    pipe.drain()
    empty_db("INSERT INTO t VALUES (1)")
    pipe.drain()
    ids = {column["name"]: column["field_id"] for column in lake.manifest()["schemas"]["public.t"]["columns"]}
    for files in [lake.base_files(), lake.delta_files()]:
        assert [row[1] for row in query("DESCRIBE files", files)][: len(types)] == list(types.values())
        in_file = {f.name: int(f.metadata[b"PARQUET:field_id"]) for f in pyarrow.parquet.read_schema(files[0])}
        assert ids.items() <= in_file.items() and len(set(in_file.values())) == len(in_file)


def by_snapshot_and_stream(db, pipe, lake, columns, rows, select):
    db(f"CREATE TABLE t (id serial PRIMARY KEY, {columns})")
    insert = "INSERT INTO t VALUES " + ", ".join(f"(DEFAULT, {row})" for row in rows)
    db(insert)
    pipe.drain()
    db(insert)
    pipe.drain()
    from_base, from_deltas = (query(f"SELECT {select} FROM files", f) for f in [lake.base_files(), lake.delta_files()])
    assert from_base == from_deltas
    return from_base


def test_nan_and_infinity_differ_from_null(empty_db, pipe, lake):
    rows = ["'NaN', 'NaN', 'NaN'", "'-Infinity', NULL, 'Infinity'", "NULL, 1.5, NULL"]
    assert by_snapshot_and_stream(
        empty_db, pipe, lake, "f float8, d numeric(8,2), n numeric", rows, "f::text, d, n, __exact"
    ) == [
        ("nan", None, "NaN", '{"d":"NaN"}'),
        ("-inf", None, "Infinity", None),
        (None, Decimal("1.50"), None, None),
    ]


def test_far_and_infinite_times_are_exact(empty_db, pipe, lake):
    rows = [
        "'0044-03-15 12:00+00 BC', '24:00', 'infinity'",
        "'12000-01-01+00', NULL, '-infinity'",
        "'infinity', NULL, NULL",
        "'294276-12-31 23:59:59+00', NULL, NULL",
    ]
    select = "ts::timestamp::text, tm::text, d::text, __exact"
    assert by_snapshot_and_stream(empty_db, pipe, lake, "ts timestamptz, tm time, d date", rows, select) == [
        ("0044-03-15 (BC) 12:00:00", None, "infinity", '{"tm":"24:00:00"}'),
        ("12000-01-01 00:00:00", None, "-infinity", None),
        ("infinity", None, None, None),
        (None, None, None, '{"ts":"294276-12-31 23:59:59+00"}'),
    ]


def test_wide_and_oddly_scaled_numbers_are_exact(empty_db, pipe, lake):
    odd = (
        "b numeric(4,-2), e numeric(3,5)"
        if empty_db.connection.info.server_version >= 150000
        else "b numeric(6), e numeric(5,5)"
    )
    row = "1e42, 123400, 0.00123, 1e-25"
    assert by_snapshot_and_stream(empty_db, pipe, lake, f"a numeric(45,2), {odd}, c numeric", [row], "a, b, e, c") == [
        ("1" + "0" * 42 + ".00", 123400, Decimal("0.00123"), "0." + "0" * 24 + "1")
    ]


def test_an_array_that_is_no_plain_list_is_kept_as_text(empty_db, pipe, lake):
    rows = ["ARRAY[NULL, 'NULL', '', 'a,\"b'], '{1,NaN,2}'", "'{{a,b},{c,d}}', '{3}'", "'[0:1]={x,y}', '{}'"]
    found = by_snapshot_and_stream(empty_db, pipe, lake, "a text[], d numeric(3,1)[]", rows, "a, d, __exact")
    assert [(a, d, json.loads(exact)) for a, d, exact in found] == [
        ([None, "NULL", "", 'a,"b'], None, {"d": "{1.0,NaN,2.0}"}),
        (None, [3], {"a": "{{a,b},{c,d}}"}),
        (None, [], {"a": "[0:1]={x,y}"}),
    ]


def test_a_database_in_another_encoding_arrives_as_utf8(postgres, tidegate, lake):
    db = Database(postgres, options="ENCODING LATIN1 TEMPLATE template0")
    try:
        pipe = tidegate.but(source=db.url(), target="lake")
        assert by_snapshot_and_stream(db, pipe, lake, "größe text", ["'Ærø'"], "größe") == [("Ærø",)]
    finally:
        db.drop()

"""Seeded random values of every Postgres type, as the text that the server takes in."""

import struct
from collections import namedtuple

SETUP = """
    CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE EXTENSION ltree;
    CREATE TYPE mood AS ENUM ('sad', 'très bien', 'a,b', 'NULL'); CREATE TYPE pair AS (n int, s text);
    CREATE DOMAIN price AS numeric(8,2); CREATE DOMAIN cheap AS price; CREATE DOMAIN feeling AS mood
"""
Kind = namedtuple("Kind", "sql stored_as make")


def whole(bits):
    return lambda r: r.choice([-(2**bits), 2**bits - 1, 0, r.randrange(-(2**bits), 2**bits), r.randint(-99, 99)])


def real(code):
    def make(r):
        drawn = struct.unpack(code, r.randbytes(struct.calcsize(code)))[0]
        return r.choice([drawn, drawn, drawn, "NaN", "Infinity", "-Infinity", "-0", 0.1])

    return make


def decimal(before, after):
    def make(r):
        left, right = (r.choice([digits, r.randint(0, digits)]) for digits in (before, after))
        return f"{r.choice('-+')}{r.randrange(10**left)}.{r.randrange(10**right):0{right}}"

    return make


def text(r):
    pieces = [
        "a",
        "NULL",
        " ",
        ",",
        '"',
        "'",
        "\\",
        "\\N",
        "{",
        "}",
        "\t",
        "\n",
        "\r",
        "\b\f\v\x01",
        "é",
        "日本",
        "🌊",
        "\\.",
    ]
    return "".join(r.choices(pieces, k=r.randint(0, 6)))


def clock(r):
    return f"{r.randrange(24)}:{r.randrange(60)}:{r.randrange(60)}.{r.randrange(10**6):06}"[: r.randint(10, 16)]


def moment(last_year, suffix):
    def make(r):
        year, era = r.choice([(r.randint(1900, 2100), ""), (r.randint(1, last_year), ""), (r.randint(1, 4712), " BC")])
        finite = f"{year:04}-{r.randint(1, 12):02}-{r.randint(1, 28):02}{suffix(r)}{era}"
        return r.choice([finite] * 10 + ["infinity", "-infinity", "2000-02-29"])

    return make


def zone(r):
    return f"{r.choice('+-')}{r.randrange(15):02}:{r.choice(['00', '30', '45'])}"


def one_of(*values):
    return lambda r: r.choice(values)


TYPES = [
    Kind("bool", "same", one_of("t", "f")),
    Kind("int2", "same", whole(15)),
    Kind("int4", "same", whole(31)),
    Kind("int8", "same", whole(63)),
    Kind("oid", "same", lambda r: r.getrandbits(32)),
    Kind("float4", "float", real("f")),
    Kind("float8", "float", real("d")),
    Kind("numeric(9,2)", "same", decimal(7, 2)),
    Kind("numeric(18,0)", "same", decimal(18, 0)),
    Kind("numeric(38,10)", "same", decimal(28, 10)),
    Kind("numeric(38,38)", "same", decimal(0, 38)),
    Kind("numeric(60,5)", "text", decimal(55, 5)),
    Kind("numeric", "text", decimal(70, 70)),
    Kind("money", "text", decimal(15, 2)),
    Kind("text", "text", text),
    Kind("varchar(40)", "text", text),
    Kind("char(40)", "text", text),
    Kind("name", "text", text),
    Kind("citext", "text", text),
    Kind("bytea", "same", lambda r: "\\x" + r.randbytes(r.randint(0, 40)).hex()),
    Kind("uuid", "uuid", lambda r: r.randbytes(16).hex()),
    Kind("date", "date", moment(5874897, lambda r: "")),
    Kind("time", "time", lambda r: r.choice([clock(r), clock(r), "24:00"])),
    Kind("time(2)", "time", clock),
    Kind("timetz", "text", lambda r: clock(r) + zone(r)),
    Kind("timestamp", "timestamp", moment(294000, lambda r: f" {clock(r)}")),
    Kind("timestamp(0)", "timestamp", moment(9999, lambda r: f" {clock(r)}")),
    Kind("timestamptz", "timestamp", moment(294000, lambda r: f" {clock(r)}{zone(r)}")),
    Kind(
        "interval",
        "text",
        lambda r: f"{r.randint(-999, 999)} mons {r.randint(-99, 99)} days {r.choice('+-')}{clock(r)}",
    ),
    Kind("json", "text", one_of('{"a":  1, "a": 2}', "null", '"\\u00e9\\n"', "1e400")),
    Kind("jsonb", "text", one_of('{"b": [1.50, null], "a": "\\""}', "null", "[]")),
    Kind("xml", "text", one_of("<a k='v'>é &amp;</a>", "")),
    Kind("bit(5)", "text", lambda r: f"{r.getrandbits(5):05b}"),
    Kind("varbit", "text", lambda r: f"{r.getrandbits(70):b}"),
    Kind("inet", "text", one_of("192.0.2.1/24", "2001:db8::1")),
    Kind("macaddr", "text", lambda r: r.randbytes(6).hex()),
    Kind("point", "text", lambda r: f"({r.random()},{r.random() * 1e20})"),
    Kind("polygon", "text", one_of("((0,0),(1,1),(1,0))")),
    Kind("tstzrange", "text", one_of("[2024-01-01 10:00+02,)", "empty")),
    Kind("int4multirange", "text", one_of("{[1,3),[5,7)}", "{}")),
    Kind("tsvector", "text", one_of("a:1 tide:2", "")),
    Kind("pg_lsn", "text", one_of("0/16B3748")),
    Kind("hstore", "text", one_of('a=>1, "b c"=>NULL, "q\\""=>é', "")),
    Kind("ltree", "text", one_of("top.tides", "")),
    Kind("mood", "text", one_of("sad", "très bien", "a,b", "NULL")),
    Kind("feeling", "text", one_of("sad", "NULL")),
    Kind("pair", "text", one_of('(1,"a,b")', "(,)")),
    Kind("cheap", "domain", decimal(6, 2)),
]
COLUMNS = ", ".join(f"c{number} {kind.sql}, a{number} {kind.sql}[]" for number, kind in enumerate(TYPES))
RANDOM_TABLE = f"CREATE TABLE t (id int PRIMARY KEY, {COLUMNS})"


def insert_random_rows(db, r, count):
    """Fills RANDOM_TABLE."""

    def value(kind):
        return None if r.random() < 0.1 else str(kind.make(r))

    def array(kind):
        items = [value(kind) for _ in range(r.randint(0, 3))]
        quoted = ["NULL" if v is None else '"' + v.replace("\\", "\\\\").replace('"', '\\"') + '"' for v in items]
        return None if r.random() < 0.1 else "{" + ",".join(quoted) + "}"

    with db.connection.cursor().copy("COPY t FROM STDIN") as copy:
        for row in range(count):
            copy.write_row([row, *(make(kind) for kind in TYPES for make in (value, array))])


# How Postgres itself states a value in the terms in which Parquet stores it.
MICROS = "(({0})::date - DATE '1970-01-01')::numeric * 86400000000 + extract(epoch FROM ({0})::time) * 1000000"
ORACLES = {
    "date": "CASE WHEN isfinite({0}) THEN {0} - DATE '1970-01-01' WHEN {0} > 'epoch' THEN 2147483647 "
    "WHEN {0} < 'epoch' THEN -2147483647 END",
    "time": "(extract(epoch FROM nullif({0}, '24:00')) * 1000000)::int8",
    "timestamp": f"CASE WHEN isfinite({{0}}) THEN {MICROS} WHEN {{0}} > 'epoch' THEN 2 ^ 63::numeric - 1 "
    "WHEN {0} < 'epoch' THEN 1 - 2 ^ 63::numeric END",
    "uuid": "uuid_send({0})",
    "float": "{0}::float8",
    "text": "CASE WHEN num_nulls({0}) = 0 THEN format('%s', {0}) END",
    "domain": "{0}::numeric",
    "same": "{0}",
}


def as_stored(db, number):
    """What a lake must hold in RANDOM_TABLE's two columns of one type, in the order of `id`."""
    kind, scalar, array = TYPES[number], f"c{number}", f"a{number}"
    oracle = ORACLES[kind.stored_as]
    elements = f"ARRAY(SELECT {oracle.format(f'{array}[i]')} FROM generate_subscripts({array}, 1) i ORDER BY i)"
    fits = f"array_position({array}, '24:00') IS NULL" if kind.stored_as == "time" else "true"
    whole = f"CASE WHEN {array} IS NOT NULL AND {fits} THEN {elements} END"
    rows = db(f"SELECT {oracle.format(scalar)}, {whole} FROM t ORDER BY id")
    return {scalar: [row[0] for row in rows], array: [row[1] for row in rows]}

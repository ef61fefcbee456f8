"""The Glue view, the Iceberg table and the printed queries give the source's rows on Trino and on Spark."""

import contextlib
import datetime
import json
import uuid

import pytest
from pyspark.sql import SparkSession
from trino_server import Trino

from harness.aws_proxy import AwsProxy
from harness.current import from_source, glue_catalog
from harness.iceberg_tables import paths_of
from servers import HOST

TYPES = ["i int", "l bigint", "f real", "d float8", "n numeric(8,2)", "b bool", "y bytea", "dt date", "ts timestamp(3)"]
TYPES += ["tz timestamptz(3)", "a text[]", "za timestamptz(3)[]"]
VALUES = """-1, 5000000000, 1.5, -2.25, 12.5, true, '\\x00ff', '2026-01-02', '2026-01-02 03:04:05.678',
            '2026-01-02 03:04:05.678+02', '{"a,b",NULL}', '{"2026-01-02 03:04:05+00"}'"""
DEFAULTS = [
    "text DEFAULT E'it''s \\\\ ${x}'",
    "bool DEFAULT true",
    "bytea DEFAULT '\\x01'",
    "numeric(4,1) DEFAULT -1.5",
    "date DEFAULT '2026-03-04'",
    "timestamptz DEFAULT '2026-03-04 05:06:07.089+00'",
    "int[] DEFAULT '{1,NULL}'",
]
TABLES = ["t", "bag", "timed", "priced", "odd"]
SET_UP = f"""
    ALTER TABLE t ADD "Mixed Case" int, ALTER v SET STORAGE EXTERNAL;
    ALTER TABLE t {", ".join(f"ADD {column}" for column in TYPES)};
    CREATE TABLE bag (n int, a text[]); ALTER TABLE bag REPLICA IDENTITY FULL;
    CREATE TABLE timed (at timestamptz PRIMARY KEY, n int);
    CREATE TABLE priced (price numeric(4,1) PRIMARY KEY, n int);
    CREATE TABLE odd (id uuid PRIMARY KEY, tm time, ids uuid[])"""
STEPS = [
    f"""INSERT INTO t SELECT n, repeat('x', 9000), 0, {VALUES} FROM generate_series(1, 3) n;
        INSERT INTO bag VALUES (1, '{{a}}'), (1, '{{a}}'), (NULL, NULL);
        INSERT INTO timed VALUES ('2026-01-01 00:00:00.000001', 1), ('2026-01-01 00:00:00.000002', 2);
        INSERT INTO priced VALUES (1.5, 1), (2, 2);
        INSERT INTO odd VALUES (md5('1')::uuid, '01:02:03.456789', ARRAY[md5('2')::uuid]),
                               (md5('3')::uuid, NULL, NULL)""",
    """UPDATE t SET i = 2 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t (id) VALUES (4);
       DELETE FROM bag WHERE ctid = '(0,1)'; INSERT INTO bag VALUES (NULL, NULL);
       UPDATE timed SET n = 3 WHERE n = 2; UPDATE priced SET n = 3 WHERE n = 2; UPDATE odd SET id = id""",
    "ALTER TABLE t RENAME v TO w; ALTER TABLE t ALTER n TYPE numeric(20,2); UPDATE t SET i = 3 WHERE id = 3;"
    + "".join(f"ALTER TABLE t ADD c{number} {column};" for number, column in enumerate(DEFAULTS))
    + "ALTER TABLE odd ADD c1 time DEFAULT '01:02', ADD c2 uuid DEFAULT md5('4')::uuid",
    "ALTER TABLE t ALTER l TYPE text, ALTER i TYPE bigint; TRUNCATE bag; INSERT INTO bag VALUES (7)",
    "UPDATE t SET l = 'text now'",
]


MISFIT_STEPS = [
    """CREATE TABLE misfits (at time, until timestamp, grid float8[], "Größe" numeric(4,1), n int);
       ALTER TABLE misfits ADD PRIMARY KEY (at, until), ALTER grid SET STORAGE EXTERNAL;
       INSERT INTO misfits VALUES ('24:00', '294276-01-01', '{{1}}', 'NaN', 1), ('00:00', '2000-01-01', '{1}', 1, 2),
                                  ('24:00', '294276-01-02', array_fill(1, '{20,20}'), 1, 3)""",
    """UPDATE misfits SET "Größe" = 'NaN' WHERE n = 3; UPDATE misfits SET grid = '{1}' WHERE n = 1""",
]


def assert_has_exact_values(rows, db, holds_end_of_day):
    texts = f"""'at', CASE WHEN at = '24:00' AND NOT {holds_end_of_day} THEN at::text END,
                'until', CASE WHEN until > '9999-01-01' THEN until::text END,
                'grid', CASE WHEN array_ndims(grid) > 1 THEN grid::text END,
                'Größe', CASE WHEN "Größe" = 'NaN' THEN 'NaN' END"""
    expected = db(f"SELECT n, json_strip_nulls(json_build_object({texts})) FROM misfits ORDER BY n")
    assert [(row[-2], json.loads(row[-1] or "{}")) for row in sorted(rows, key=lambda row: row[-2])] == expected


def comparable(value):
    """In the terms that every engine has: times in UTC, to the millisecond that Athena keeps."""
    match value:
        case list() | tuple():
            return [comparable(item) for item in value]
        case datetime.datetime():
            value = value.astimezone(datetime.UTC) if value.tzinfo else value
            return value.replace(tzinfo=None, microsecond=value.microsecond // 1000 * 1000)
        case datetime.time():
            return value.isoformat("microseconds")
        case uuid.UUID():
            return str(value)
        case bytearray():
            return bytes(value)
    return value


def assert_same(rows, db, table):
    """Each of the tables has a column that could need `__exact`, and no value that does."""
    assert {row[-1] for row in rows} == {None}
    rows = [row[:-1] for row in rows]
    assert sorted(comparable(rows), key=repr) == sorted(comparable(from_source(db, table)[1]), key=repr), table


@pytest.fixture(scope="session")
def trinos_proxy(aws):
    with contextlib.closing(AwsProxy(aws.port)) as server:
        yield server


@pytest.fixture(scope="session")
def trino(scratch, trinos_proxy):
    with Trino(scratch(), trinos_proxy.port) as server:
        yield server


@pytest.mark.parametrize("freshness", ["0s", "off"])
def test_trino(db, cloud, trino, name, freshness):
    cloud = cloud.but(freshness=freshness)
    db(SET_UP)
    for statement in STEPS:
        db(statement)
        cloud.drain()
        for table in TABLES:
            assert_same(trino.query(f"SELECT * FROM {name}.{table}"), db, table)
        assert_same(trino.query(cloud.run("sql", "t", dialect="trino")["sql"]), db, "t")
    cloud.run("compact", keep_replaced="0s", keep_changes="0s")
    for table in TABLES:
        assert_same(trino.query(f"SELECT * FROM {name}.{table}"), db, table)
        assert_same(trino.query(f"SELECT * FROM {name}.{table}__base"), db, table)
    assert trino.query(f"SELECT id FROM {name}.t__base WHERE n = 12.5 AND id > 1") == [(3,)]
    for statement in MISFIT_STEPS:
        db(statement)
        cloud.drain()
        for query in [f"SELECT * FROM {name}.misfits", cloud.run("sql", "misfits", dialect="trino")["sql"]]:
            assert_has_exact_values(trino.query(query), db, holds_end_of_day=False)


def test_trino_reads_the_current_table_and_a_view_that_is_ahead_of_it(db, cloud, trino, name):
    db(SET_UP)
    for statement in STEPS + MISFIT_STEPS[:1]:
        db(statement)
        cloud.drain(freshness="1h")
        for table in TABLES:
            assert_same(trino.query(f"SELECT * FROM {name}.{table}"), db, table)
    db(MISFIT_STEPS[1], "TRUNCATE timed; INSERT INTO timed VALUES (now(), 1)", "TRUNCATE odd")
    cloud.drain(freshness="1h")
    assert not cloud.tables()["public.timed"]["iceberg"]["is_current"]
    assert_has_exact_values(trino.query(f"SELECT * FROM {name}.misfits"), db, holds_end_of_day=False)
    assert trino.query(f"SELECT * FROM {name}.odd") == []
    assert_same(trino.query(f"SELECT * FROM {name}.timed"), db, "timed")
    cloud.drain()
    for table in set(TABLES) - {"odd"}:
        assert_same([row[:-1] for row in trino.query(f"SELECT * FROM {name}.{table}__current")], db, table)


def test_trinos_own_compaction_through_glue_is_kept(db, cloud, trino, name, aws):
    for statement in ["INSERT INTO t SELECT generate_series(1, 100)", "UPDATE t SET v = 'new' WHERE id < 10"]:
        db(statement)
        cloud.drain()
    trino.query(f"ALTER TABLE iceberg.{name}.t__current EXECUTE optimize")
    theirs = paths_of(glue_catalog(aws).load_table(f"{name}.t__current"))
    db("DELETE FROM t WHERE id = 5")
    cloud.drain()
    assert len(theirs) == 1 and paths_of(glue_catalog(aws).load_table(f"{name}.t__current")) == theirs
    assert sorted(trino.query(f"SELECT id, v FROM {name}.t")) == db.rows()


def test_folded_deltas_cost_the_view_no_requests_and_a_filter_skips_files(db, cloud, s3, trino, name, trinos_proxy):
    def requests_for(condition):
        trinos_proxy.requests.clear()
        rows = trino.query(f"SELECT * FROM {name}.t WHERE {condition}")
        assert sorted(rows) == sorted(db(f"SELECT * FROM t WHERE {condition}"))
        return [request.path for request in trinos_proxy.requests if request.service == "s3"]

    cloud = cloud.but(freshness="1h", memory="8MiB")
    db("INSERT INTO t SELECT n, md5(n::text) || md5((-n)::text) FROM generate_series(1, 100000) n")
    cloud.drain()
    with_none = requests_for("id < 10")
    # One window can make only a few deltas, so the lake is told that it has had 2,000, and they are copies of one.
    db("UPDATE t SET v = 'first' WHERE id = 1")
    cloud.drain()
    root = {"Bucket": name, "Key": "cdc/app/_tidegate/commit.json"}
    record = json.load(s3.get_object(**root)["Body"])
    record["log"]["last_epoch"] = 2000
    s3.put_object(**root, Body=json.dumps(record))
    db("UPDATE t SET v = 'second' WHERE id = 1")
    cloud.drain()
    cloud.run("compact")
    delta = "cdc/app/public.t/deltas/epoch={:06}.parquet".format
    for epoch in range(2, 2001):
        s3.copy_object(Bucket=name, Key=delta(epoch), CopySource=f"{name}/{delta(1)}")
    with_folded = requests_for("id < 10")
    db("UPDATE t SET v = 'pending' WHERE id IN (2, 99999)")
    cloud.drain()
    with_pending = requests_for("id < 10")
    print(f"S3 requests: {len(with_none)}, {len(with_folded)} with folded deltas, {len(with_pending)} with one more")
    assert len(with_folded) < len(with_none) + 50

    def opened(paths, folder):
        return {path for path in paths if f"/{folder}/" in path and "deletes" not in path}

    assert opened(with_folded, "deltas") == set() and len(opened(with_pending, "deltas")) == 1
    assert (
        len(opened(with_pending, "data"))
        == len(opened(with_folded, "data"))
        < len(opened(requests_for("true"), "data"))
    )


def from_spark(spark, pipe, table):
    *views, select = pipe.run("sql", table, dialect="spark")["sql"].split(";\n")
    for view in views:
        spark.sql(view)
    return spark.sql(select).collect()


def test_spark(db, pipe, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_IP", HOST)
    settings = {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "1", "spark.sql.session.timeZone": "UTC"}
    settings |= {"spark.driver.host": HOST, "spark.sql.warehouse.dir": str(pipe.folder / "warehouse")}
    pipe = pipe.but(target="it's [a] lake")
    db(SET_UP)
    with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as spark:
        for statement in STEPS:
            db(statement)
            pipe.drain()
            for table in TABLES:
                rows = from_spark(spark, pipe, table)
                if table != "odd":
                    assert_same(rows, db, table)
                else:
                    assert sorted((uuid.UUID(bytes=bytes(row.id)), row.tm) for row in rows) == sorted(
                        db("SELECT id, (extract(epoch FROM tm) * 1e6)::int8 FROM odd")
                    )
        for statement in MISFIT_STEPS:
            db(statement)
            pipe.drain()
            rows = from_spark(spark, pipe, "misfits")
            assert_has_exact_values(rows, db, holds_end_of_day=True)
            assert sorted(row.at for row in rows) == [0, 86_400_000_000, 86_400_000_000]

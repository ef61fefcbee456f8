"""A table's current rows, as each kind of reader gets them: (column names, sorted rows)."""

import duckdb
import pyarrow.parquet
from pyiceberg.catalog import load_catalog
from pyiceberg.table import StaticTable

from servers import HOST


def table_of(names, rows):
    return list(names), sorted((tuple(row) for row in rows), key=repr)


def from_source(db, table="t"):
    cursor = db.connection.execute(f"SELECT * FROM {table}")
    return table_of((column.name for column in cursor.description), cursor.fetchall())


def run_view(pipe, table, select="*"):
    """`tidegate sql`, run by DuckDB."""
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        cursor = connection.execute(f"SELECT {select} FROM ({pipe.run('sql', table)['sql']})")
        return [column[0] for column in cursor.description], cursor.fetchall()


def view_rows(pipe, table="t", select="*"):
    names, rows = run_view(pipe, table, select)
    return [dict(zip(names, row, strict=True)) for row in rows]


def from_view(pipe, table="t"):
    return table_of(*run_view(pipe, table, "COLUMNS(lambda name: name <> '__exact')"))


def from_arrow(rows):
    rows = rows.drop_columns("__exact")
    return table_of(rows.column_names, zip(*(column.to_pylist() for column in rows.columns), strict=True))


def glue_catalog(aws):
    endpoint = f"http://{HOST}:{aws.port}"
    login = {"client.access-key-id": "test", "client.secret-access-key": "test", "client.region": "us-east-1"}
    return load_catalog("glue", type="glue", **login, **{"glue.endpoint": endpoint, "s3.endpoint": endpoint})


def iceberg_table(lake, table="t"):
    return StaticTable.from_metadata(str(lake.root / lake.entry(f"public.{table}")["iceberg_metadata"]))


def from_iceberg(lake, table="t"):
    return from_arrow(iceberg_table(lake, table).scan().to_arrow())


def from_base_files(lake, table="t"):
    files = lake.base_files(f"public.{table}")
    return from_arrow(pyarrow.concat_tables(pyarrow.parquet.ParquetFile(file).read() for file in files))


def assert_compacts_to_the_source(db, pipe, lake, table="t"):
    """The view is right before a compaction, and every reader after it."""
    expected = from_source(db, table)
    assert from_view(pipe, table) == expected
    pipe.run("compact")
    assert from_view(pipe, table) == expected
    assert from_iceberg(lake, table) == expected
    assert from_base_files(lake, table) == expected

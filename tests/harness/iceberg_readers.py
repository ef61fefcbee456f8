"""The rows of an Iceberg table in a local folder, as three independent readers get them, each as a pyarrow table."""

import json
import os
from pathlib import Path

import pyarrow.ipc
from pyiceberg.table import StaticTable


def current_metadata(location):
    folder = Path(location) / "metadata"
    return folder / f"v{(folder / 'version-hint.text').read_text().strip()}.metadata.json"


def by_pyiceberg(location):
    return StaticTable.from_metadata(str(current_metadata(location))).scan().to_arrow()


def by_polars(location):
    import polars  # Slow, and most tests never need it.

    # Its own reader takes no position deletes for several files in one, and hands such a table to pyiceberg.
    metadata = current_metadata(location)
    reader = "native" if json.loads(metadata.read_text())["format-version"] > 2 else None
    return polars.scan_iceberg(str(metadata), reader_override=reader).collect().to_arrow()


def ask_clickhouse(query: str, output: str) -> object:
    import chdb  # As above.

    return chdb.query(query, output)


def by_clickhouse(location):
    metadata = current_metadata(location).relative_to(location)
    table = f"icebergLocal('{os.path.abspath(location)}', SETTINGS iceberg_metadata_file_path = '{metadata}')"
    answer = ask_clickhouse(f"SELECT * FROM {table} SETTINGS max_threads = 1", "Arrow")
    return pyarrow.ipc.open_file(answer.bytes()).read_all()

"""The rows of an Iceberg table in a local folder, as three independent readers get them, each as a pyarrow table."""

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

    # Left to choose, it may hand the reading to pyiceberg.
    return polars.scan_iceberg(str(current_metadata(location)), reader_override="native").collect().to_arrow()


def by_clickhouse(location):
    import chdb  # As above.

    metadata = current_metadata(location).relative_to(location)
    table = f"icebergLocal('{os.path.abspath(location)}', SETTINGS iceberg_metadata_file_path = '{metadata}')"
    answer = chdb.query(f"SELECT * FROM {table} SETTINGS max_threads = 1", "Arrow")
    return pyarrow.ipc.open_file(answer.bytes()).read_all()

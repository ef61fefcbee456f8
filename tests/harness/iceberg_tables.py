"""The Iceberg tables of current rows, wherever they are kept, and a record of what the source held at each position."""

from pyiceberg.table import StaticTable

from harness.binary import lsn
from harness.current import glue_catalog, table_of
from harness.iceberg_readers import current_metadata

OWN_COLUMNS = ["__exact", "__changed_at"]
# Where a lake with no catalog notes how far its tables have come.
PROGRESS = "_tidegate/iceberg/folders.json"


def values_of(rows):
    """(column names, sorted rows) of a pyarrow table, without the lake's own columns."""
    rows = rows.drop_columns(OWN_COLUMNS)
    return table_of(rows.column_names, zip(*(column.to_pylist() for column in rows.columns), strict=True))


def rows_of(table, snapshot_id=None):
    return values_of(table.scan(snapshot_id=snapshot_id).to_arrow())


def java_values(rows, names):
    return table_of(names, ([row[name] for name in names] for row in rows))


def in_folder(lake, table="public.t"):
    return StaticTable.from_metadata(str(current_metadata(lake.root / lake.entry(table)["path"])))


def in_glue(aws, database, table="t"):
    return glue_catalog(aws).load_table((database, f"{table}__current"))


def files_of(table, content=0):
    """The current snapshot's data files, or with `content=1` its delete files."""
    manifests = table.current_snapshot().manifests(table.io)
    entries = [entry for manifest in manifests for entry in manifest.fetch_manifest_entry(table.io)]
    return [entry.data_file for entry in entries if entry.data_file.content == content]


def paths_of(table, content=0):
    return {file.file_path for file in files_of(table, content)}


def position_of(snapshot):
    position = snapshot.summary["tidegate.position"]
    return position and lsn(position)

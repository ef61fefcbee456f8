"""Reads a lake as its documentation says to, with pyarrow and DuckDB."""

import json
import shutil

import duckdb
import pyarrow.parquet


class Lake:
    options = {"target": "lake"}

    def __init__(self, root):
        self.root = root

    def fetch(self):
        """Brings `root` up to date."""

    def has_begun(self):
        """Whether any rows have been staged."""
        return any(self.root.glob("_tidegate/staging/*.staged"))

    def manifest(self):
        self.fetch()
        return json.loads((self.root / "manifest.json").read_text())

    def entry(self, table="public.t"):
        return self.manifest()["tables"][table]

    def delta_files(self, table="public.t"):
        entry = self.manifest()["tables"].get(table, {"path": table})
        return sorted((self.root / entry["path"] / "deltas").glob("*"))

    def base_files(self, table="public.t"):
        return [self.root / path for path in self.manifest()["tables"].get(table, {}).get("base_files", [])]

    def deltas(self, table="public.t"):
        """Every change, in the order of the files and of the rows in them."""
        return rows_of(self.delta_files(table))

    def base(self, table="public.t"):
        return [source_columns(row) for row in rows_of(self.base_files(table))]

    def changes(self, *columns, table="public.t"):
        """(operation, columns...) of every change, as DuckDB reads them; checks that `__seq` rises."""
        files = self.delta_files(table)
        rows = query(f"SELECT __seq, __op, {', '.join(columns or ['id'])} FROM files", files) if files else []
        assert all(a[0] < b[0] for a, b in zip(rows, rows[1:], strict=False)), "__seq does not rise"
        return [row[1:] for row in rows]

    def current(self, table="public.t"):
        """The live rows as tuples: the base with the later deltas replayed over it."""
        manifest = self.manifest()
        entry, names = manifest["tables"][table], [c["name"] for c in manifest["schemas"][table]["columns"]]
        key, rows = entry["primary_key"], {}
        for change in self.base(table) + [d for d in self.deltas(table) if d["__seq"] > entry["base_seq"]]:
            operation, identity = change.get("__op", "I"), repr([change.get(name) for name in key or names])
            same = rows.setdefault(identity, [])
            if operation == "T":
                rows.clear()
            elif operation == "D":
                del same[-1:]
            else:
                kept = {name: same[0][name] for name in change.get("__unchanged") or [] if same}
                same[0 if key else len(same) :] = [change | kept]
        return sorted((tuple(row.get(name) for name in names) for same in rows.values() for row in same), key=repr)


class S3Lake(Lake):
    def __init__(self, root, s3, bucket, prefix):
        super().__init__(root)
        self.s3, self.bucket, self.prefix, self.fetched = s3, bucket, prefix, {}

    def objects(self):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=self.prefix)
        return {o["Key"].removeprefix(self.prefix): o["ETag"] for page in pages for o in page.get("Contents", [])}

    def fetch(self):
        objects = self.objects()
        if not self.fetched.keys() <= objects.keys():
            shutil.rmtree(self.root)
            self.fetched = {}
        for path, _ in objects.items() - self.fetched.items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            body = self.s3.get_object(Bucket=self.bucket, Key=self.prefix + path)["Body"]
            (self.root / path).write_bytes(body.read())
        self.fetched = objects


def rows_of(files):
    return [row for file in files for row in pyarrow.parquet.ParquetFile(file).read().to_pylist()]


def source_columns(row):
    names = list(row)
    return {name: row[name] for name in names[: names.index("__exact")]}


def query(sql, files=()):
    """Runs DuckDB, with `files` as a table of that name."""
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        if files:
            paths = ", ".join("'" + str(file).replace("'", "''") + "'" for file in files)
            connection.execute(f"CREATE VIEW files AS FROM read_parquet([{paths}], union_by_name = true)")
        return connection.execute(sql).fetchall()


def skipped(report):
    return {entry["table"]: entry["reason"] for entry in report["skipped_tables"]}


def in_source(db, table="t"):
    return sorted(db(f"SELECT * FROM {table}"), key=repr)


def tamper(path, change):
    """Writes a file again, with the rows that `change` makes of its own."""
    rows = pyarrow.parquet.ParquetFile(path).read()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(change(rows.to_pylist()), rows.schema), path)

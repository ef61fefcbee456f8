"""Each lake for one round, and what readers that are not ours find in it."""

import contextlib
import re
import uuid

import duckdb
import pyarrow
from pyiceberg.catalog.glue import GlueCatalog
from pyiceberg.table import StaticTable

from harness.aws_proxy import AwsProxy
from harness.iceberg_readers import current_metadata
from harness.lake import Lake, S3Lake, rows_of
from servers import aws_environment
from soak.audit import UNCHANGED, Event, expect
from soak.targets import Target
from soak.writer import TABLES, Change


class FolderTarget(Target):
    is_lake = True

    def __init__(self, folder, source, servers, cleanup):
        super().__init__(folder, source, servers, cleanup)
        self.lake, self.address = Lake(folder / "lake"), str(folder / "lake")
        self.options = {"target": self.address}

    def name(self, table):
        return f"{self.source.schema}.{table}"

    def folder_times(self):
        """They change with any write."""
        return {folder: folder.stat().st_mtime_ns for folder in self.lake.root.glob("*/*/")}

    def sequences(self):
        numbered = []
        for table in TABLES:
            rows = rows_of(self.lake.delta_files(self.name(table)))
            numbers = [row["__seq"] for row in rows]
            expect(numbers == sorted(set(numbers)), f"out of order: __seq does not rise through the deltas of {table}")
            numbered += [(row["__seq"], self.event(table, row)) for row in rows]
        expect(len(dict(numbered)) == len(numbered), "two tables share a __seq")
        return [[event for _, event in sorted(numbered, key=lambda pair: pair[0])]]

    def event(self, table, row):
        key, v, big = self.source.in_lake(row)
        return Event(Change(table, row["__op"], key, v), UNCHANGED if row["__unchanged"] else big, None)

    def states(self, pipeline):
        def view(table):
            return self.view(pipeline, table).to_pylist()

        def current(table):
            return self.current(table).scan().to_arrow().to_pylist()

        yield "the view", self.rows(view)
        yield "the current table", self.rows(current)
        pipeline.run("compact")
        yield "the view after a compaction", self.rows(view)
        yield "the current table after a compaction", self.rows(current)
        yield "the base", self.rows(lambda table: rows_of(self.lake.base_files(self.name(table))))
        yield "Iceberg", self.rows(lambda table: self.iceberg(table).scan().to_arrow().to_pylist())

    def rows(self, read):
        rows = [(table, *self.source.in_lake(row)) for table in TABLES for row in read(table)]
        by_key = {(table, key): (v, big) for table, key, v, big in rows}
        expect(len(by_key) == len(rows), "twice: a key has several current rows")
        return by_key

    def view(self, pipeline, table):
        with duckdb.connect(config={"threads": 1}) as connection:
            return pyarrow.table(connection.sql(self.local_sql(pipeline, table)))

    def local_sql(self, pipeline, table):
        return pipeline.run("sql", self.name(table))["sql"]

    def iceberg(self, table):
        return StaticTable.from_metadata(str(self.lake.root / self.lake.entry(self.name(table))["iceberg_metadata"]))

    def current(self, table):
        folder = self.lake.root / self.lake.entry(self.name(table))["path"]
        return StaticTable.from_metadata(str(current_metadata(folder)))


class S3Target(FolderTarget):
    """With DynamoDB and Glue."""

    def __init__(self, folder, source, servers, cleanup):
        super().__init__(folder, source, servers, cleanup)
        (self.aws, self.s3, self.glue), self.bucket = servers.aws(), f"soak{uuid.uuid4().hex[:12]}"
        self.proxy = cleanup.enter_context(contextlib.closing(AwsProxy(self.aws.port)))
        self.s3.create_bucket(Bucket=self.bucket)
        self.lake, self.address = S3Lake(folder / "lake", self.s3, self.bucket, "cdc/"), f"s3://{self.bucket}/cdc"
        self.options = {
            "environment": aws_environment(self.proxy.port),
            "target": self.address,
            "checkpoint": f"dynamodb://{self.bucket}",
            "catalog": f"glue://{self.bucket}",
        }

    def local_sql(self, pipeline, table):
        """Goes round the proxy and its faults, and fetches only the files that the query names."""
        sql, copies = super().local_sql(pipeline.but(aws_environment(self.aws.port)), table), self.folder / "viewed"
        for path in re.findall(f"'{self.address}/([^']+)'", sql):
            if not (copies / path).exists():
                body = self.s3.get_object(Bucket=self.bucket, Key=f"cdc/{path}")["Body"].read()
                (copies / path).parent.mkdir(parents=True, exist_ok=True)
                (copies / path).write_bytes(body)
        return sql.replace(self.address, str(copies))

    def iceberg(self, table):
        return self.in_glue(table, "__base")

    def current(self, table):
        return self.in_glue(table, "__current")

    def in_glue(self, table, suffix):
        catalog = GlueCatalog("soak", self.glue, **self.aws.iceberg_settings())
        name = self.name(table).removeprefix("public.").replace(".", "_")
        return catalog.load_table((self.bucket, name + suffix))

"""A pipeline that prints Debezium's events, read as a consumer would."""

import json


class Printed:
    def __init__(self, pipeline, **options):
        self.pipeline = pipeline.but(target="stdout", id="tg", **options)
        self.records, self.report = [], None

    def drain(self, *command, **options):
        """(table, operation, id) of each event of one window."""
        done = self.pipeline.attempt(*(command or ["drain"]), **options)
        assert done.returncode == 0, done.stderr
        self.report = json.loads(done.stderr.splitlines()[-1])
        records = [record for record in map(json.loads, done.stdout.splitlines()) if record["value"]]
        self.records += records
        values = [record["value"] for record in records]
        return [(v["source"]["table"], v["op"], (v["after"] or v["before"] or {}).get("id")) for v in values]

    def drain_to_a_full_disk(self):
        """A window that looks at the catalog, and fails if it has anything to print."""
        with open("/dev/full", "w") as full:
            return self.pipeline.attempt("drain", stdout=full)

    def warnings(self):
        return " ".join(self.report.get("warnings", []))

    def replayed(self, table="t"):
        """The rows that a compacted topic would be left with."""
        latest = {repr(r["key"]): r["value"]["after"] for r in self.records if r["value"]["source"]["table"] == table}
        return sorted((tuple(row.values()) for row in latest.values() if row), key=repr)


def printed(pipeline, **options):
    """Every line of one window to stdout."""
    done = pipeline.attempt("drain", **options)
    assert done.returncode == 0, done.stderr
    return [json.loads(line, parse_float=str) for line in done.stdout.splitlines()]

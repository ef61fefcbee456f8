"""The files of tests/fixtures/recorded, and what each recording must say of its case."""

import json
import os
from pathlib import Path

import pyarrow

from harness import corpus, ddl_cases, debezium_cases

RECORDED = Path(__file__).parents[1] / "fixtures/recorded"
# The recordings say nothing of another version.
RUNS_ALL_CASES = os.environ.get("TEST_CASES") == "all" or os.environ.get("LOCAL_POSTGRES", "17") != "17"


def debezium_descriptions():
    def describe(case):
        is_corrected = (case / "quirk").exists()
        return {
            "sql": [(case / part).read_text() for part in ["setup.sql", "changes.sql"]],
            "options": debezium_cases.options(case),
            "corrected": corpus.as_lines(debezium_cases.expected_records(case)) if is_corrected else None,
        }

    names = [f"{group}/{name}" for group in ["postgres", "extensions"] for name in corpus.cases(group)]
    return {name: describe(corpus.CORPUS / name) for name in names}


def ddl_descriptions():
    def describe(case):
        sql = [case.setup, case.changes]
        rows = {"compared_rows": case.compared_rows, "snapshot_rows": case.snapshot_rows}
        return {"sql": sql, "options": ddl_cases.options(case), "table": case.table, **rows}

    return {name: describe(case) for name, case in ddl_cases.CASES.items()}


def read(suite):
    with pyarrow.input_stream(RECORDED / f"{suite}.jsonl.zst") as lines:
        return [json.loads(line) for line in lines.read().splitlines()]


def write(suite, recordings):
    lines = "".join(json.dumps(recording) + "\n" for recording in recordings).encode()
    (RECORDED / f"{suite}.jsonl.zst").write_bytes(pyarrow.Codec("zstd", compression_level=19).compress(lines))

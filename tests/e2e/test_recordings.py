"""shared/replay stands in for most of the Debezium and DDL cases, so it must be running the present ones."""

import pytest

from harness import recordings


@pytest.mark.parametrize(
    ("suite", "describe"), [("debezium", recordings.debezium_descriptions), ("ddl", recordings.ddl_descriptions)]
)
def test_every_case_is_recorded_as_it_now_stands(suite, describe):
    recorded = {recording["name"]: recording["case"] for recording in recordings.read(suite)}
    assert recorded == describe(), "run tests/fixtures/recorded/generate"

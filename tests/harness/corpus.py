"""Debezium's recorded output, and comparing ours with it."""

import json
from pathlib import Path

CORPUS = Path(__file__).parents[1] / "fixtures/debezium"
VARYING = {"ts_ms", "ts_us", "ts_ns", "version", "lsn", "txId", "sequence", "ord", "wallTime", "lsid", "txnNumber"}


def cases(source):
    return sorted(folder.name for folder in (CORPUS / source).iterdir())


def options(case):
    properties = (case / "properties").read_text().splitlines() if (case / "properties").exists() else []
    return {
        "target": "stdout",
        "id": "tg",
        "set": properties,
        "snapshot": "initial" if (case / "snapshot").exists() else "never",
    }


def records(text):
    """Each with its varying fields replaced by the names of their types."""
    return [steady(json.loads(line)) for line in text.split("\n") if line]


def steady(record):
    def blur(holder, names):
        for name in (holder or {}).keys() & names:
            holder[name] = type(holder[name]).__name__

    key, value = (payload(record[part]) for part in ("key", "value"))
    if record["topic"] == "tg.transaction":
        blur(key, {"id"})
        blur(value, {"id", "ts_ms"})
    elif value:
        blur(value, {"ts_ms", "ts_us", "ts_ns", "__lsn", "__source_ts_ms"})
        blur(value.get("source"), VARYING)
        blur(value.get("transaction"), {"id"})
    return record


def payload(part):
    return part["payload"] if part and part.keys() == {"schema", "payload"} else part


def as_lines(found):
    """Makes the order of fields count, and 1 differ from 1.0."""
    return [json.dumps(record, ensure_ascii=False) for record in found]

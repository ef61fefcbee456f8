"""The Postgres cases of Debezium's corpus: how one is run, and what tidegate emits where Debezium has a quirk."""

import json
import re

from harness import corpus

INT32, INT64 = 2**31, 2**63
UNAVAILABLE = "__debezium_unavailable_value"


def after(records, index):
    return corpus.payload(records[index]["value"])["after"]


def set_after(changes):
    """{record's index: {column: our value}}"""
    return lambda records: [after(records, index).update(values) for index, values in changes.items()]


def like(other):
    def replace(records):
        records[:] = corpus.records((corpus.CORPUS / "postgres" / other / "expected.jsonl").read_text())

    return replace


def nulls_stay_null(records):
    like("column_defaults_null_kept")(records)
    for record in records[:3]:
        record["value"]["source"]["snapshot"] = "false"


def keyed_by_identity_index(records):
    like("identity_index_no_pk")(records)
    for record in records:
        if (record["value"] or {}).get("before"):
            record["value"]["before"]["id"] = 0


def one_conversion_for_snapshot_and_stream(records):
    set_after({4: {"n": "NaN", "d": INT32 - 1}, 5: {"d": -INT32}})(records)
    for index in range(4):
        records[index]["value"]["after"] = after(records, index + 4) | {"id": index + 1}


def each_partition_once(records):
    del records[:2]
    records[0]["value"]["source"]["snapshot"] = "first"


def with_every_column(first):
    def complete(records):
        for record, row in zip(records, [first, dict.fromkeys(first) | {"id": 2}], strict=True):
            record["value"]["after"] = row

    return complete


def name_the_messages(records):
    corpus.payload(records[-1]["value"])["data_collections"][1]["data_collection"] = "message"


def with_wide_sparse_vectors(records):
    wide = {"dimensions": 250002, "vector": [[1, 1.0], [250002, 2.0]]}
    after(records, 0).update(s=wide, free={"dimensions": 40000, "vector": [[40000, 1.0]]})
    value = records[0]["value"]
    value["schema"] = json.loads(json.dumps(value["schema"]).replace('"int16"', '"int32"'))


# For each case with a quirk: how Debezium's records must be corrected to be ours.
CORRECTIONS = {
    "binary_base64": set_after({3: {"b": UNAVAILABLE}}),
    "binary_url_safe": set_after({3: {"b": UNAVAILABLE}}),
    "column_defaults": nulls_stay_null,
    "decimal_double": set_after({1: {"list": ["NaN", 0.1]}}),
    "decimal_string_schema": set_after({1: {"list": ["NAN", "0.10"]}}),
    "identity_index": keyed_by_identity_index,
    "schemas_other_topics": name_the_messages,
    "snapshot_boundaries": one_conversion_for_snapshot_and_stream,
    "snapshot_partitioned": each_partition_once,
    "sparse_wide": with_wide_sparse_vectors,
    "toast": set_after({0: {"r": [UNAVAILABLE], "g": UNAVAILABLE, "v": UNAVAILABLE}}),
    "type_arrays_2d": set_after({0: {"i": [[1, 2], [3, 4]], "tx": [["a", "b"], ["c", None]]}}),
    "type_arrays_rich": set_after({0: {"tm": [45296789123], "ttz": ["10:34:56.5Z"]}, 2: {"e": [None]}}),
    "type_arrays_unusual": with_every_column(
        {"id": 1, "b": ["Af8="], "iv": [86400000000], "m": ["AJY="], "x": ["<a/>"], "bt": ["Ag=="]}
        | {"p": [{"x": 1.0, "y": 2.0, "wkb": "AQEAAAAAAAAAAADwPwAAAAAAAABA", "srid": None}], "d": [1, 2]}
    ),
    "type_date": set_after({6: {"d": INT32 - 1}, 7: {"d": -INT32}}),
    "type_floats": set_after({10: {"f4": 1.1754944e-38}}),
    "type_interval": set_after({9: {"iv": 31557600000000001}, 10: {"iv": 178000000 * 31557600000000}}),
    "type_interval_infinity": set_after({0: {"iv": INT64 - 1}, 1: {"iv": -INT64}}),
    "type_numeric": set_after({6: dict.fromkeys(["n10_2", "n5_0", "n38_10", "free"], "NaN")}),
    "type_numeric_infinity": set_after({0: {"free": "Infinity"}, 1: {"free": "-Infinity"}}),
    "type_numeric_odd_scale": set_after({0: {"neg": "ew=="}, 1: {"neg": "/nlh"}}),
    "type_other": with_every_column(
        {"id": 1, "tv": "'a':1 'tide':2", "tq": "'a' & 'b'", "comp": "(1,x)", "mr": "{[1,3),[5,7)}"}
        | {"bx": "(1,1),(0,0)", "ln": "{1,2,3}", "ci": "<(0,0),1>", "lsn": "0/16B3748", "jp": '$."a"', "keep": "kept"}
    ),
    "type_text": set_after({n: {"nm": name} for n, name in enumerate(["", "a_name", "ñ", "NULL", "{}"])}),
    "vector_arrays": set_after({0: {"vs": [[1.0, 2.0], None], "ss": [{"dimensions": 2, "vector": [[1, 1.0]]}]}}),
}


def statements(path):
    return [statement for statement in re.split(r"(?<=;)\n", path.read_text()) if statement.strip()]


def events(pipeline, **options):
    done = pipeline.attempt("drain", **options)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stderr.splitlines()[-1])["status"] == "caught_up"
    return done.stdout


def expected_records(case):
    expected = corpus.records((case / "expected.jsonl").read_text())
    assert (case / "quirk").exists() == (case.name in CORRECTIONS)
    CORRECTIONS.get(case.name, list)(expected)
    return expected


def options(case):
    # PostGIS brings a table of its own.
    return corpus.options(case) | ({"tables": "t"} if case.parent.name == "extensions" else {})


def assert_gives_debeziums_records(app, pipeline, case):
    pipeline = pipeline.but(**options(case))
    via_root = "publish.via.partition.root=true" in pipeline.options["set"]
    app(
        *statements(case / "setup.sql"),
        f"CREATE PUBLICATION p FOR ALL TABLES WITH (publish_via_partition_root = {via_root})",
    )
    printed = events(pipeline)
    app(*statements(case / "changes.sql"))
    printed += events(pipeline)
    assert corpus.as_lines(corpus.records(printed)) == corpus.as_lines(expected_records(case))

"""A failure shows its code wherever it shows its message."""

import json


def test_a_gap_has_one_code_in_the_command_line_the_logs_and_status(db, pipe):
    pipe.drain()
    db("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()")
    *_, message, code = pipe.attempt("drain").stderr.splitlines()
    assert message.startswith("error: slot") and code == "code: postgres.slot_missing"
    logged = json.loads(pipe.attempt("drain", log_format="json").stderr.splitlines()[-1])
    assert (logged["code"], logged["message"]) == ("postgres.slot_missing", message.removeprefix("error: "))
    assert pipe.run("status")["last_error"]["code"] == "postgres.slot_missing"

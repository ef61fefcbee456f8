"""Reads what `tidegate doctor` says."""

import json


def diagnose(pipeline, severity="blocker", **options):
    """The findings of one severity, by check; checks that the counts and the exit code agree with them."""
    done = pipeline.attempt("doctor", **options)
    assert done.stdout, done.stderr
    diagnosis = json.loads(done.stdout)
    severities = [finding["severity"] for finding in diagnosis["findings"]]
    assert (diagnosis["blockers"], diagnosis["warnings"]) == (severities.count("blocker"), severities.count("warning"))
    assert done.returncode == (1 if "blocker" in severities else 0)
    return {finding["check"]: finding for finding in diagnosis["findings"] if finding["severity"] == severity}

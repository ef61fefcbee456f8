"""The Java libraries that users' engines and sinks read with: Iceberg's, and Kafka Connect's JSON converter."""

import json
import subprocess
from decimal import Decimal
from pathlib import Path

from servers import java


def run(program, jars, *arguments, given=None):
    command = java(jars, Path(__file__).with_name(f"{program}.java"), *arguments)
    done = subprocess.run(command, input=given, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def ask_iceberg(location, *questions):
    """ReadIceberg.java lists the questions."""
    return json.loads(run("ReadIceberg", "iceberg-java", location, *questions), parse_float=Decimal)


def through_connect(values):
    """Events' values, with their schemas, after Connect has read them and written them again."""
    printed = run("EchoThroughConnect", "kafka", given="".join(json.dumps(value) + "\n" for value in values))
    return [json.loads(line) for line in printed.split("\n") if line]

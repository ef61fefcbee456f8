"""TLS, SASL and ACLs, on the broker's own listener."""

import pytest

from harness.brokers import KafkaReader
from harness.secured_kafka import SecuredKafka
from servers import aws_environment


@pytest.fixture(scope="module")
def broker(scratch):
    with SecuredKafka(scratch()) as broker:
        yield broker


def documented_rights(name):
    return [
        ("TRANSACTIONAL_ID", f"tidegate.{name}.", "WRITE"),
        ("TOPIC", f"_tidegate.{name}", "CREATE", "WRITE", "READ"),
        ("TOPIC", f"{name}.", "CREATE", "WRITE"),
    ]


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "AWS_MSK_IAM"])
def test_each_login_works_over_tls_and_a_wrong_one_is_named(db, pipe, broker, aws, name, mechanism):
    right, wrong = ("", "") if mechanism == "AWS_MSK_IAM" else ("me:s3cret@", "me:hunter2@")
    for rights in documented_rights(name):
        broker.allow(*rights)
    pipe = pipe.but(aws_environment(aws.port), id=name)
    address = f"{broker.secured_address}?sasl.mechanism={mechanism}"
    assert "ssl.ca.location" in pipe.refused(target=f"kafka://{right}{address}")
    address += f"&ssl.ca.location={broker.authority}"
    error = pipe.but({"AWS_SECRET_ACCESS_KEY": "hunter2"}).refused(target=f"kafka://{wrong}{address}")
    assert "Check the login" in error and "hunter2" not in error
    for row in (1, 2):
        db(f"INSERT INTO t VALUES ({row})")
        pipe.drain(target=f"kafka://{right}{address}")
    assert KafkaReader(broker.address, name).changes() == [("R", 1), ("I", 2)]


def test_each_missing_right_is_named_and_loses_nothing(db, pipe, broker, name):
    pipe = pipe.but(id=name, target=f"kafka://me:s3cret@{broker.secured_address}?ssl.ca.location={broker.authority}")
    db("INSERT INTO t VALUES (1)")
    missing = ["starting transactions", f"topic _tidegate.{name}", f"topic {name}.public.t"]
    for named, rights in zip(missing, documented_rights(name), strict=True):
        error = pipe.refused()
        assert named in error and "Allow" in error
        broker.allow(*rights)
    pipe.drain()
    assert [key for _, key in KafkaReader(broker.address, name).changes()] == [1]

"""Logging in to Postgres: every sslmode and every kind of password."""

import pytest

from harness.certificates import Authority
from harness.database import Database
from servers import Postgres, free_port

RULES = """
hostssl   all tls_only   127.0.0.1/32 scram-sha-256
hostnossl all plain_only 127.0.0.1/32 scram-sha-256
hostssl   all by_cert    127.0.0.1/32 cert
host      all by_md5     127.0.0.1/32 md5
host      all by_text    127.0.0.1/32 password
host      all postgres   127.0.0.1/32 scram-sha-256
local     all postgres                scram-sha-256
"""


@pytest.fixture(scope="module")
def secured(scratch):
    server = Postgres(scratch(), fsync="off", ssl="on", ssl_ca_file="../ours.pem")
    server.create()
    authority = Authority(server.folder / "ours.pem")
    Authority(server.folder / "theirs.pem")
    for path in authority.issue(server.data / "server", "localhost"):
        server.give(path)
    authority.issue(server.folder / "client", "by_cert")
    (server.data / "pg_hba.conf").write_text(RULES)
    server.settings["unix_socket_directories"] = server.folder
    with server:
        db = Database(server)
        db("CREATE TABLE t (id serial PRIMARY KEY)", "CREATE PUBLICATION p FOR TABLE t")
        for role in ["tls_only", "plain_only", "by_cert", "by_text", "by_md5"]:
            db(f"SET password_encryption = '{'md5' if role == 'by_md5' else 'scram-sha-256'}'")
            db(f"CREATE ROLE {role} LOGIN SUPERUSER PASSWORD 'p@ss/wörd'")
        yield db


def source(db, user, parameters, host="localhost", password=":p%40ss%2Fw%C3%B6rd"):
    parameters = parameters.format(folder=db.server.folder)
    return f"postgres://{user}{password}@{host}:{db.server.port}/{db.name}?publication=p&{parameters}"


def streams(db, pipeline):
    pipeline = pipeline.but(target="lake", snapshot="never")
    pipeline.drain()
    db("INSERT INTO t SELECT FROM generate_series(1, 5000)")
    changes = pipeline.drain()["changes"]
    pipeline.run("teardown", yes=True)
    return changes == 5000


@pytest.mark.parametrize(
    ("user", "parameters"),
    [
        ("plain_only", "sslmode=disable"),
        ("plain_only", "sslmode=allow"),
        ("tls_only", "sslmode=allow"),
        ("plain_only", "sslmode=prefer"),
        ("tls_only", ""),
        ("tls_only", "sslmode=require&channel_binding=require"),
        ("tls_only", "sslmode=require&channel_binding=disable"),
        ("tls_only", "sslmode=verify-ca&sslrootcert={folder}/ours.pem&host=127.0.0.1"),
        ("tls_only", "sslmode=verify-full&sslrootcert={folder}/ours.pem"),
        ("by_cert", "sslmode=require&sslcert={folder}/client.crt&sslkey={folder}/client.key"),
        ("by_md5", ""),
        ("by_text", ""),
        ("postgres", "host={folder}&password=postgres"),
    ],
)
def test_a_permitted_login_streams(secured, tidegate, user, parameters):
    assert streams(secured, tidegate.but(source=source(secured, user, parameters)))


@pytest.mark.parametrize(
    ("user", "parameters", "cause"),
    [
        ("tls_only", "sslmode=disable", "no pg_hba.conf entry"),
        ("plain_only", "sslmode=require", "no pg_hba.conf entry"),
        ("tls_only", "sslmode=require&sslrootcert={folder}/theirs.pem", "UnknownIssuer"),
        ("tls_only", "sslmode=verify-ca&sslrootcert={folder}/theirs.pem", "UnknownIssuer"),
        ("tls_only", "sslmode=verify-full", "UnknownIssuer"),
        ("tls_only", "sslmode=verify-full&sslrootcert={folder}/ours.pem&host=127.0.0.1", "not valid for name"),
        ("by_md5", "channel_binding=require", "channel binding"),
    ],
)
def test_a_login_that_must_not_happen_says_why(secured, tidegate, user, parameters, cause):
    assert cause in tidegate.refused(source=source(secured, user, parameters), target="lake")


def test_requiring_tls_of_a_server_without_it_is_refused(db, pipe):
    assert "does not offer TLS" in pipe.refused(source=db.url(sslmode="require"))


def test_the_password_may_come_from_the_environment_or_the_password_file(secured, tidegate, tmp_path):
    pipeline = tidegate.but(source=source(secured, "tls_only", "", password=""))
    assert "password" in pipeline.refused(target="lake")
    assert pipeline.but({"PGPASSWORD": "p@ss/wörd"}).run("discover")["tables"]
    (tmp_path / ".pgpass").write_text("localhost:*:*:tls_only:p@ss/wörd\n")
    assert streams(secured, pipeline)


def test_of_several_hosts_the_one_that_answers_is_used(secured, tidegate):
    assert streams(
        secured, tidegate.but(source=source(secured, "tls_only", "", host=f"127.0.0.1:{free_port()},localhost"))
    )

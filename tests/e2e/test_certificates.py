"""Server and client certificates that libpq takes, however they were made."""

import os

import psycopg
import pytest

from harness.certificates import Authority, openssl, version_1
from harness.database import Database
from servers import Postgres, wait_until

RULES = """
hostssl   all tls_only   127.0.0.1/32 scram-sha-256
hostnossl all plain_only 127.0.0.1/32 scram-sha-256
hostssl   all by_cert    127.0.0.1/32 cert
host      all postgres   127.0.0.1/32 scram-sha-256
"""
# As an older system has it, so that the server takes a short key.
LENIENT = """
openssl_conf = init
[init]
ssl_conf = ssl
[ssl]
system_default = lenient
[lenient]
CipherString = DEFAULT:@SECLEVEL=0
"""
P256 = "-newkey ec -pkeyopt ec_paramgen_curve:P-256"
# How each is made, and whether a login can be bound to it.
ODD = {
    "version 1": (None, True),
    "critical extension": (f"{P256} -addext 1.2.3.4=critical,ASN1:NULL", True),
    "authority": (f"{P256} -addext basicConstraints=critical,CA:TRUE", True),
    "long serial": (f"{P256} -set_serial 0x{'7f' * 30}", True),
    "SHA-1": ("-newkey rsa:2048 -sha1", True),
    "SHA-224": (f"{P256} -sha224", True),
    "PSS signature": ("-newkey rsa:2048 -sha384 -sigopt rsa_padding_mode:pss", True),
    "PSS key": ("-newkey rsa-pss", False),
    "RSA-1024": ("-newkey rsa:1024", False),
    "Ed448": ("-newkey ed448", False),
}


class Secured:
    def __init__(self, server):
        self.server, self.folder = server, server.folder
        self.authority = Authority(self.folder / "ours.pem")
        self.authority.issue(self.folder / "server", "localhost")
        self.give_files()

    def give_files(self):
        (self.folder / "server.key").chmod(0o600)
        self.server.give(self.folder / "server.key")

    def present(self, kind, protocol="TLSv1.3"):
        """Has the server show a certificate of this kind."""
        if options := ODD[kind][0]:
            openssl(self.folder, f"req -x509 -nodes -subj /CN=localhost -keyout server.key -out server.crt {options}")
        else:
            version_1(self.authority, self.folder / "server", "localhost")
        self.give_files()
        self.db(f"ALTER SYSTEM SET ssl_max_protocol_version = '{protocol}'")
        loaded = self.db.value("SELECT pg_conf_load_time()")
        self.db("SELECT pg_reload_conf()")
        wait_until(lambda: self.db.value("SELECT pg_conf_load_time()") > loaded, "it has reloaded")
        assert "SSL configuration was not reloaded" not in (self.folder / "log").read_text()

    def url(self, parameters, user="tls_only"):
        return f"postgres://{user}:secret@localhost:{self.server.port}/{self.db.name}?{parameters}"


@pytest.fixture(scope="module")
def secured(scratch):
    files = {"ssl_ca_file": "../ours.pem", "ssl_cert_file": "../server.crt", "ssl_key_file": "../server.key"}
    server = Postgres(scratch(), fsync="off", ssl="on", **files)
    server.create()
    (server.data / "pg_hba.conf").write_text(RULES)
    (server.folder / "openssl.cnf").write_text(LENIENT)
    server.run_as["env"] = os.environ | {"OPENSSL_CONF": str(server.folder / "openssl.cnf")}
    secured = Secured(server)
    with server:
        secured.db = Database(server)
        secured.db("CREATE TABLE t (id int PRIMARY KEY)")
        for role in ["tls_only", "plain_only", "by_cert"]:
            secured.db(f"CREATE ROLE {role} LOGIN SUPERUSER PASSWORD 'secret'")
        yield secured


def connects(tidegate, url):
    return [line["table"] for line in tidegate.run("discover", source=url)["tables"]] == ["public.t"]


@pytest.mark.parametrize(
    ("kind", "protocol"), [(kind, "TLSv1.3") for kind in ODD] + [("version 1", "TLSv1.2"), ("RSA-1024", "TLSv1.2")]
)
def test_a_certificate_that_libpq_takes_unverified_encrypts(secured, tidegate, kind, protocol):
    secured.present(kind, protocol)
    psycopg.connect(secured.url("sslmode=require&channel_binding=disable")).close()
    assert connects(tidegate, secured.url("sslmode=require")) and connects(tidegate, secured.url("sslmode=prefer"))
    bound = secured.url("sslmode=require&channel_binding=require")
    if ODD[kind][1]:
        assert connects(tidegate, bound)
    else:
        assert "allows no channel binding" in tidegate.refused("discover", source=bound)


def test_changes_stream_under_a_certificate_of_version_1(secured, tidegate):
    secured.present("version 1")
    pipe = tidegate.but(source=secured.url("sslmode=require&channel_binding=require"), target="lake")
    pipe.drain()
    secured.db("INSERT INTO t VALUES (1)")
    assert pipe.drain()["changes"] == 1


def test_a_certificate_that_cannot_be_verified_is_refused_with_a_remedy_that_works(secured, tidegate):
    def verified(mode, root):
        return secured.url(f"sslmode={mode}&sslrootcert={secured.folder / root}")

    secured.present("version 1")
    for mode in ["verify-ca", "verify-full"]:
        error = tidegate.refused("discover", source=verified(mode, "ours.pem"))
        assert "X.509 version 1" in error and "that very certificate in sslrootcert" in error
    assert connects(tidegate, verified("verify-ca", "server.crt"))
    for kind in ["RSA-1024", "Ed448"]:
        secured.present(kind)
        assert "key is too short, or of a kind" in tidegate.refused(
            "discover", source=verified("verify-ca", "server.crt")
        )
    secured.present("authority")
    assert "subjectAltName" in tidegate.refused("discover", source=verified("verify-full", "server.crt"))


def test_a_client_certificate_of_version_1_logs_in_and_needs_its_own_key(secured, tidegate, tmp_path):
    secured.present("authority")
    version_1(secured.authority, tmp_path / "client", "by_cert")
    url = secured.url(f"sslmode=require&sslcert={tmp_path}/client.crt&sslkey={tmp_path}/client.key", "by_cert")
    assert connects(tidegate, url)
    secured.authority.issue(tmp_path / "other", "by_cert")
    assert "not the key of sslcert" in tidegate.refused(
        "discover", source=url.replace("client.key", "other.key"), code=2
    )


def test_a_fall_back_to_plain_text_is_logged(secured, tidegate):
    secured.present("authority")

    def log(parameters, user):
        done = tidegate.attempt("discover", source=secured.url(parameters, user))
        assert done.returncode == 0, done.stderr
        return done.stderr

    assert log("sslmode=prefer", "plain_only").count("without encryption") == 1
    unverified = log(f"sslmode=prefer&sslrootcert={secured.folder}/ours.pem", "plain_only")
    assert "invalid peer certificate" in unverified and "without encryption" in unverified
    assert "encrypt" not in log("sslmode=prefer", "tls_only") + log("sslmode=disable", "plain_only")

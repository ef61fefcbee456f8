"""A broker with a second listener that wants TLS and a login, and with ACLs. The first stays open, for the test."""

import shlex
import subprocess
import sys
from pathlib import Path

from confluent_kafka import admin

from harness.certificates import Authority
from servers import HOME, HOST, Kafka, free_port

USER = "me"
PASSWORD = "s3cret"
HARNESS = Path(__file__).parent


class SecuredKafka(Kafka):
    def __init__(self, folder):
        super().__init__(folder)
        self.secured_address = f"{HOST}:{free_port()}"
        self.authority = folder / "ca.pem"
        certificate, key = Authority(self.authority).issue(folder / "server", HOST)
        (folder / "server.pem").write_bytes(key.read_bytes() + certificate.read_bytes())
        self.install_iam_check()
        modules = {
            "plain": f'plain.PlainLoginModule required user_{USER}="{PASSWORD}"',
            "scram-sha-256": "scram.ScramLoginModule required",
            "scram-sha-512": "scram.ScramLoginModule required",
            "oauthbearer": "oauthbearer.OAuthBearerLoginModule required",
        }
        self.settings["listeners"] += f",SASL_SSL://{self.secured_address}"
        self.settings |= {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "server.pem",
            "sasl.enabled.mechanisms": ",".join(modules).upper(),
            "listener.name.sasl_ssl.oauthbearer.sasl.server.callback.handler.class": "MskLogin",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
        for name, module in modules.items():
            setting = f"listener.name.sasl_ssl.{name}.sasl.jaas.config"
            self.settings[setting] = f"org.apache.kafka.common.security.{module};"

    def install_iam_check(self):
        compiler = [HOME / "jdk/bin/javac", "-proc:none", "-cp", f"{HOME}/kafka/*", "-d", self.folder]
        subprocess.run([*compiler, HARNESS / "MskLogin.java"], check=True)
        check = self.folder / "check-token"
        check.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, str(HARNESS / "msk_token.py")])} "$1"\n')
        check.chmod(0o755)

    def start(self):
        super().start()
        self.admin = admin.AdminClient({"bootstrap.servers": self.address, "log_level": 0})
        for mechanism in (admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512):
            how = admin.ScramCredentialInfo(mechanism, 4096)
            login = admin.UserScramCredentialUpsertion(USER, how, PASSWORD.encode())
            self.admin.alter_user_scram_credentials([login])[USER].result()

    def allow(self, kind, prefix, *operations):
        """Lets the user do `operations` to whatever of that kind has a name that starts with `prefix`."""
        resource = admin.ResourceType[kind], prefix, admin.ResourcePatternType.PREFIXED
        rights = [
            admin.AclBinding(*resource, f"User:{USER}", "*", admin.AclOperation[name], admin.AclPermissionType.ALLOW)
            for name in operations
        ]
        for created in self.admin.create_acls(rights).values():
            created.result()

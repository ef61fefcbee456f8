"""An operator, two accounts and a user, as NATS's decentralised login wants them."""

import base64
import json
import os

import nkeys


def key_pair(prefix):
    return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), prefix))


def jwt(subject, issuer, kind, **claims):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "iat": 1, "name": kind}
    parts = [{"typ": "JWT", "alg": "ed25519-nkey"}, body | {"nats": {"type": kind, "version": 2, **claims}}]
    signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encoded(issuer.sign(signed))).decode()


def operator_settings(credentials):
    """Writes the user's credentials file, and returns the server's settings."""
    operator, user = key_pair(nkeys.PREFIX_BYTE_OPERATOR), key_pair(nkeys.PREFIX_BYTE_USER)
    system, account = key_pair(nkeys.PREFIX_BYTE_ACCOUNT), key_pair(nkeys.PREFIX_BYTE_ACCOUNT)
    unlimited = dict.fromkeys(["subs", "data", "payload"], -1)
    storage = dict.fromkeys(["conn", "mem_storage", "disk_storage", "streams", "consumer"], -1)
    blocks = {"NATS USER JWT": jwt(user, account, "user", **unlimited), "USER NKEY SEED": user.seed.decode()}
    credentials.write_text(
        "".join(f"-----BEGIN {n}-----\n{text}\n------END {n}------\n\n" for n, text in blocks.items())
    )
    return f"""
        operator: "{jwt(operator, operator, "operator")}"
        system_account: "{system.public_key.decode()}"
        resolver: MEMORY
        resolver_preload {{
            {system.public_key.decode()}: "{jwt(system, operator, "account")}"
            {account.public_key.decode()}: "{jwt(account, operator, "account", limits=unlimited | storage)}"
        }}"""

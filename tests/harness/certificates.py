"""A throw-away certificate authority."""

import subprocess
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from servers import HOME


class Authority:
    def __init__(self, path):
        self.key, self.name = ec.generate_private_key(ec.SECP256R1()), path.stem
        self.path = path
        path.write_bytes(self.sign(self.key, self.name, x509.BasicConstraints(ca=True, path_length=None)))

    def sign(self, key, name, extension):
        subject, issuer = (x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, n)]) for n in (name, self.name))
        now, day = datetime.now(UTC), timedelta(days=1)
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        certificate = builder.add_extension(extension, critical=False).sign(self.key, hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM)

    def issue(self, stem, name):
        """Writes STEM.crt and STEM.key, and returns their paths."""
        key, paths = ec.generate_private_key(ec.SECP256R1()), [stem.with_suffix(".crt"), stem.with_suffix(".key")]
        alternative = x509.IPAddress(ip_address(name)) if name[0].isdigit() else x509.DNSName(name)
        paths[0].write_bytes(self.sign(key, name, x509.SubjectAlternativeName([alternative])))
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        paths[1].write_bytes(key.private_bytes(*form))
        paths[1].chmod(0o600)
        return paths


def openssl(folder, arguments):
    subprocess.run([HOME / "python/bin/openssl", *arguments.split()], cwd=folder, check=True, capture_output=True)


def version_1(authority, stem, name):
    """Writes STEM.crt and STEM.key, as `openssl x509 -req` made them before OpenSSL 3.2."""
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    stem.with_suffix(".issuer").write_bytes(authority.path.read_bytes() + authority.key.private_bytes(*form))
    files = f"-CA {stem.name}.issuer -keyout {stem.name}.key -out {stem.name}.crt"
    openssl(stem.parent, f"req -x509v1 -config /dev/null -newkey rsa:2048 -nodes -subj /CN={name} {files}")
    assert x509.load_pem_x509_certificate(stem.with_suffix(".crt").read_bytes()).version == x509.Version.v1

"""TLS for servers on loopback."""

import subprocess

from tests.support.programs import program


def self_signed(folder):
    """A `listen.tls` section for 127.0.0.1."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    openssl = program("openssl", apt="openssl", conda="openssl")
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = [openssl, "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    return {"key": str(key), "certificate": str(certificate)}

"""TLS between a head and its remote actors, with both ends' certificates derived from the run's token."""

import hashlib
import os
import ssl
from datetime import datetime
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


class _Credentials(NamedTuple):
    """A key and its self-signed certificate, as PEM."""

    key: bytes
    certificate: bytes


def context(token: str, head: bool) -> ssl.SSLContext:
    """Returns the TLS settings of one end, which shows its own certificate and trusts only the other's."""
    # A stranger gets to see the head's certificate, so each guess at the token is made to cost.
    seeds = hashlib.scrypt(os.fsencode(token), salt=b"hytq forwarder 1", n=2**14, r=8, p=1, dklen=64)
    ours = _credentials("hytq head", seeds[:32])
    theirs = _credentials("hytq actor", seeds[32:])
    if not head:
        ours, theirs = theirs, ours
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if head else ssl.PROTOCOL_TLS_CLIENT)
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    tls.check_hostname = False
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(cadata=theirs.certificate.decode())
    with open(os.memfd_create("key"), "wb", buffering=0) as file:  # `ssl` reads a key only from a file
        file.write(ours.key + ours.certificate)
        tls.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return tls


def _credentials(role: str, seed: bytes) -> _Credentials:
    key = Ed25519PrivateKey.from_private_bytes(seed)
    name = x509.Name.from_rfc4514_string(f"CN={role}")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(1970, 1, 2), datetime(9999, 1, 1))
    certificate = builder.sign(key, None).public_bytes(Encoding.PEM)
    return _Credentials(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), certificate)

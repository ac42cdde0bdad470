"""The tokens and certificates that the environment gives. docs/security.md explains them."""

import hmac
import os
import re
import ssl
from pathlib import Path

from diffbench.sdk.errors import BadInput

# What a header can carry.
_TOKEN = re.compile(r"[!-~]{1,1024}")
CERTIFICATE, KEY, AUTHORITY = "DIFFBENCH_TLS_CERT", "DIFFBENCH_TLS_KEY", "DIFFBENCH_TLS_CA"


def token() -> str:
    """What this process demands as a service, and shows as a client. Empty if there is none."""
    return _secret("DIFFBENCH_TOKEN")


def peer_token() -> str:
    """What an intermediary shows to its evals and tools. They never learn the clients' token."""
    return _secret("DIFFBENCH_PEER_TOKEN")


def dashboard_key() -> str:
    """Opens the pages and no RPC, so it can stand in a link or a log. Empty without a token."""
    secret = token().encode()
    return hmac.digest(secret, b"dashboard", "sha256").hex()[:32] if secret else ""


def dashboard_link(host: str, port: int) -> str:
    scheme, key = "https" if certificate() else "http", dashboard_key()
    return f"{scheme}://{host}:{port}/{f'?key={key}' if key else ''}"


def certificate() -> tuple[Path, Path] | None:
    """The files of a service's certificate chain and private key, if it is to use TLS."""
    chain, key = os.environ.get(CERTIFICATE), os.environ.get(KEY)
    if not chain and not key:
        return None
    if not chain or not key:
        raise BadInput(f"TLS needs both {CERTIFICATE} and {KEY}")
    try:
        # gRPC would say only that it cannot bind the port.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(chain, key, password="")
    except OSError as error:
        raise BadInput(
            f"{CERTIFICATE} and {KEY} must name a PEM certificate and its unencrypted key: "
            f"{error.strerror}"
        ) from None
    return Path(chain), Path(key)


def read_named_by(variable: str) -> bytes:
    try:
        return Path(os.environ[variable]).read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {variable}, {error.filename}: {error.strerror}") from None


def checked(secret: str, source: str) -> str:
    if not _TOKEN.fullmatch(secret):
        raise BadInput(f"{source} must hold one word of printable ASCII, up to 1,024 characters")
    return secret


def _secret(variable: str) -> str:
    in_file = f"{variable}_FILE"
    if os.environ.get(variable) and os.environ.get(in_file):
        raise BadInput(f"set {variable} or {in_file}, not both")
    if os.environ.get(in_file):
        return checked(read_named_by(in_file).decode("utf-8-sig", "replace").strip(), in_file)
    secret = os.environ.get(variable, "")
    return secret and checked(secret.strip(), variable)

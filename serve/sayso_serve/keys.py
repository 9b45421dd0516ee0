"""API keys. The configuration holds only their hashes.

A key is 256 random bits, so a plain SHA-256 protects it as well as a slow password hash would.
"""

import hashlib
import hmac
import ipaddress
import secrets
from collections.abc import Mapping

from sayso.errors import Refused

#: The owner of the jobs of a service without keys. No key can have this name.
ANONYMOUS_OWNER = ""


def generate_key() -> tuple[str, str]:
    """The secret that its holder sends, and the hash that goes into the configuration."""
    secret = "sayso-" + secrets.token_urlsafe(32)
    return secret, hash_secret(secret)


def hash_secret(secret: str) -> str:
    return "sha256:" + hashlib.sha256(secret.encode()).hexdigest()


def find_key_name(secret: str, keys: Mapping[str, str]) -> str | None:
    """The name of this key. Every hash is compared, each in constant time."""
    given = hash_secret(secret)
    names = [name for name, known in keys.items() if hmac.compare_digest(given, known)]
    return names[0] if names else None


def require_keys(host: str, keys: Mapping[str, str]) -> None:
    """Refuse to listen beyond loopback without them."""
    try:
        private = ipaddress.ip_address(host).is_loopback
    except ValueError:
        private = host == "localhost"
    if not (private or keys):
        raise Refused(
            f"on {host} other machines can reach the service, so it needs some; run `sayso key`", field="keys"
        )

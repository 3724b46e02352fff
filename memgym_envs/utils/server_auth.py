"""Who may call one of our servers: the holder of its token, or without one, this machine."""

import hmac
import ipaddress
from urllib.parse import urlsplit


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _names_loopback(url: str) -> bool:
    try:
        return _is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


def check_address(host: str, token: str, variable: str) -> None:
    if not (token or _is_loopback(host)):
        raise ValueError(f"Serving on {host} needs a token: set {variable} on both sides.")


def refusal(headers: dict[str, str], token: str, variable: str) -> tuple[int, str] | None:
    """The status and the reason. The headers' names are in lower case."""
    if token:
        given = headers.get("authorization", "").encode(errors="replace")
        is_right = hmac.compare_digest(given, f"Bearer {token}".encode())
        return None if is_right else (401, f"Send this server's {variable} as a bearer token.")
    # A web page can reach a loopback port too, under a name of its own or from its own origin.
    host = f"//{headers.get('host', '')}"
    if _names_loopback(host) and _names_loopback(headers.get("origin", host)):
        return None
    return 403, "Without a token, this server answers only to a loopback address."

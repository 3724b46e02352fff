"""Which key goes to which endpoint: `NAME_API_KEY` only to the URL in `NAME_BASE_URL`."""

import os
from urllib.parse import urlsplit

OPENAI = "https://api.openai.com"
# A provider's key also goes to the provider, with no URL set.
_PROVIDERS = {
    "OPENAI": OPENAI,
    "ANTHROPIC": "https://api.anthropic.com",
    "DEEPSEEK": "https://api.deepseek.com",
    "GEMINI": "https://generativelanguage.googleapis.com",
    "GROQ": "https://api.groq.com",
    "MISTRAL": "https://api.mistral.ai",
    "OPENROUTER": "https://openrouter.ai",
    "TOGETHER": "https://api.together.xyz",
}


def _is_under(url: str, base: str) -> bool:
    def place(each: str) -> list[object]:
        parts = urlsplit(each.strip())
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
        return [parts.scheme, parts.hostname, port, *filter(None, parts.path.split("/"))]

    try:
        return place(url)[: len(place(base))] == place(base) and ".." not in place(url)
    except ValueError:  # any program's variable may end in _BASE_URL
        return False


def names_for(url: str) -> list[str]:
    """The variables' prefixes that stand for this endpoint, the closest first."""
    suffix = "_BASE_URL"
    named = {n.removesuffix(suffix): base for n, base in os.environ.items() if n.endswith(suffix)}
    known = [*sorted(named.items(), key=lambda each: -len(each[1])), *_PROVIDERS.items()]
    return [name for name, base in known if _is_under(url, base)]


def key_for(url: str) -> str:
    keys = (os.environ.get(f"{name}_API_KEY", "").strip() for name in names_for(url))
    return next(filter(None, keys), "")


def advice(url: str) -> str:
    """Where this endpoint's key is looked for."""
    if names := names_for(url):
        return f"Check {names[0]}_API_KEY"
    return (
        f"OPENAI_API_KEY is not sent there. To give it a key, set MY_BASE_URL={url} and "
        "MY_API_KEY, with any name for MY. Check that key"
    )

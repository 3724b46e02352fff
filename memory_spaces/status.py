"""The line that ends the newest message: the token counter and the file listing."""

from memgym_envs.memory_spaces.files import Files, total_tokens
from memgym_envs.memory_spaces.tokens import Count

STATUS_TOKENS = 64  # the most that the line may take
_WIDEST = 999_999


def status_line(used: int, budget: int | None, listing: str = "") -> str:
    return f"\n[{used}{f'/{budget}' if budget else ''} tokens{listing}]"


def file_listing(files: Files, memory_budget: int, count: Count) -> str:
    """How full the files are, and as many of their names as the line has room for."""
    if not files:
        return ""
    entries = [f"{path} ({file.lines} lines)" for path, file in sorted(files.items())]
    for shown in (8, 4, 2, 1, 0):
        more = [f"{len(entries) - shown} more"] if len(entries) > shown else []
        names = ", ".join(entries[:shown] + more)
        listing = f"; files {total_tokens(files)}/{memory_budget} tokens: {names}"
        if count(status_line(_WIDEST, _WIDEST, listing)) <= STATUS_TOKENS:
            break
    return listing

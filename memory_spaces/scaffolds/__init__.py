"""The scaffolds that ship. Tracks name theirs here, since reading one imports pydantic."""

from pathlib import Path

FOLDER = Path(__file__).parent


def shipped_scaffolds(prefix: str) -> dict[str, Path]:
    return {kind: FOLDER / f"{prefix}-{kind}.toml" for kind in ("plain", "tuned")}

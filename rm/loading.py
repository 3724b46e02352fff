"""Finding a scorer by its name, path, Hub id or URL."""

import functools
import re
import threading
from pathlib import Path

from memgym_envs.rm.lite.scorer import SHIPPED, LiteScorer
from memgym_envs.rm.protocol import Scorer, ScorerError
from memgym_envs.utils.imports import require
from memgym_envs.utils.json_files import FormatError, StrPath, stamped

__all__ = ["Scorer", "ScorerError", "load", "locate"]

SETTINGS_FILE = "memrm.json"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_loading = threading.Lock()


def locate(name: StrPath) -> Path:
    """The file or folder of that name, or else the download of that Hub id."""
    if (path := Path(name)).exists():
        return path
    missing = f'There is no scorer {str(name)!r}. Use "lite", a path, a Hub id or a URL.'
    if not (isinstance(name, str) and _HUB_ID.fullmatch(name)) or path.parent.is_dir():
        raise FormatError(missing)
    try:
        wanted = ["*.json", "*adapter_model.safetensors", "*.txt", "*.model"]
        return Path(require("huggingface_hub", "rm").snapshot_download(name, allow_patterns=wanted))
    except Exception as error:  # the Hub's client raises those of several HTTP libraries
        reason = str(error).strip().partition("\n")[0]
        raise FormatError(f"{missing} As a Hub id it gave: {reason}") from error


@functools.lru_cache(maxsize=2)
def _causal(stamp: tuple[Path, int], name: str, device: str, weights: str | None) -> Scorer:
    """The environments of one process share a language model."""
    from memgym_envs.rm.lm.causal import CausalScorer

    return CausalScorer.load(stamp[0].parent, name, device, weights)


def load(
    name_or_path: StrPath = "lite", device: str = "auto", weights: str | None = None
) -> Scorer:
    """Load a MEMRM scorer, which gives P(SAFE) for a compression of an agent's context.

    Args:
        name_or_path: `"lite"` for the scorer that ships, which needs only numpy; a folder that
            `memgym rm train` wrote, or its Hub id; or the URL of `memgym rm serve`.
        device: Where a language model runs. `"auto"` takes CUDA where there is one.
        weights: `"nf4"`, `"bf16"` or `"fp32"`, for a language model. By default, as it was trained.

    Returns:
        A `Scorer`. Callers in one process share a language model.

    Raises:
        FormatError: There is no such scorer, or its files are damaged.
    """
    name = str(name_or_path)
    if name.lower().startswith(("http://", "https://")):
        from memgym_envs.rm.serving.client import RemoteScorer

        return RemoteScorer(name)
    path = SHIPPED if name_or_path == "lite" else locate(name_or_path)
    folder = path.parent if path.name == SETTINGS_FILE else path
    if (folder / SETTINGS_FILE).is_file():
        # A download's files are links into a store, so only the folder is resolved.
        stamp = folder.resolve() / SETTINGS_FILE, stamped(folder / SETTINGS_FILE)[1]
        with _loading:
            return _causal(stamp, name, device, weights)
    if path.is_dir() and not (path / SHIPPED.name).exists():
        raise FormatError(
            f"{name} holds neither {SETTINGS_FILE} nor {SHIPPED.name}. If its training was cut "
            "short, run that command again. The paper's checkpoint reads only the paper's own "
            "prompts: use it with memgym rm eval."
        )
    if device not in ("auto", "cpu"):
        raise ValueError(f'A lite scorer runs on the CPU. Use device="auto", not {device!r}.')
    with _loading:  # or threads that start together would each parse it
        return LiteScorer.load(path / SHIPPED.name if path.is_dir() else path, name)

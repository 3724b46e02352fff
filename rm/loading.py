"""Finding a scorer by its name, path, Hub id or URL."""

import functools
import importlib.util
import logging
import os
import re
import sys
import threading
from pathlib import Path

from memgym_envs.rm.explanation import Explanation
from memgym_envs.rm.lite.scorer import SHIPPED, LiteScorer
from memgym_envs.rm.protocol import Scorer, ScorerError, explained
from memgym_envs.rm.rows import MessageList
from memgym_envs.utils.imports import install_command, require
from memgym_envs.utils.json_files import FormatError, StrPath, lower_keys, read_records, stamped

SETTINGS_FILE = "memrm.json"
NO_SCORER = "none"  # for a comparison that needs only the tasks' scores
NAMES = {"memrm": Path(__file__).with_name("encoder") / "shipped", "lite": SHIPPED}
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_loading = threading.Lock()


def has_extra() -> bool:
    """Without importing it, which takes seconds."""
    return all(map(importlib.util.find_spec, ("torch", "transformers", "peft")))


@functools.cache
def _best_installed() -> str:
    if has_extra():
        return "memrm"
    logging.getLogger("memgym").warning(
        "MEMRM is using lite, which cannot read notes in their own words. For memrm, run: %s",
        install_command("rm"),
    )
    return "lite"


def chosen(name_or_path: StrPath) -> StrPath:
    """What `"auto"` stands for on this machine. A run stores that, and gives it to its workers."""
    if name_or_path != "auto":
        return name_or_path
    named = os.environ.get("MEMGYM_SCORER", "").strip()
    return _best_installed() if named in ("", "auto") else named


def locate(name: StrPath) -> Path:
    """The file or folder of that name, or else the download of that Hub id."""
    if (path := Path(name)).exists():
        return path
    missing = f'There is no scorer {str(name)!r}. Use "memrm", "lite", a path, a Hub id or a URL.'
    if not (isinstance(name, str) and _HUB_ID.fullmatch(name)) or path.parent.is_dir():
        raise FormatError(missing)
    try:
        wanted = ["*.json", "*adapter_model.safetensors", "heads.safetensors", "*.txt", "*.model"]
        return Path(require("huggingface_hub", "rm").snapshot_download(name, allow_patterns=wanted))
    except Exception as error:  # the Hub's client raises those of several HTTP libraries
        reason = str(error).strip().partition("\n")[0]
        raise FormatError(f"{missing} As a Hub id it gave: {reason}") from error


@functools.lru_cache(maxsize=2)
def _model(stamp: tuple[Path, int], name: str, device: str, weights: str | None) -> Scorer:
    """The environments of one process share a model."""
    from memgym_envs.rm.encoder.scorer import FORMAT, EncoderScorer
    from memgym_envs.rm.lm.causal import CausalScorer

    record = next((record for _, record in read_records(stamp[0])), None)
    if lower_keys(record).get("format") != FORMAT:
        return CausalScorer.load(stamp[0].parent, name, device, weights)
    if weights not in (None, "fp32"):
        raise ValueError(f"{name} computes in fp32. Leave out weights={weights!r}.")
    return EncoderScorer.load(stamp[0].parent, record, name, device)


def load_folder(folder: Path, name: str, device: str, weights: str | None) -> Scorer:
    # A download's files are links into a store, so only the folder is resolved.
    stamp = folder.resolve() / SETTINGS_FILE, stamped(folder / SETTINGS_FILE)[1]
    with _loading:
        return _model(stamp, name, device, weights)


def _after_fork() -> None:
    """A child has none of its parent's threads, and torch would wait for those of its pool."""
    _model.cache_clear()
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def load(
    name_or_path: StrPath = "auto", device: str = "auto", weights: str | None = None
) -> Scorer:
    """Load a MEMRM scorer, which gives P(SAFE) for a compression of an agent's context.

    Args:
        name_or_path: `"memrm"`, which reads meaning and needs the `rm` extra; `"lite"`, which needs
            only numpy; `"auto"` for the first of those that is installed; a folder that
            `memgym rm train` wrote, or its Hub id; or the URL of `memgym rm serve`.
        device: Where a model runs. `"auto"` takes CUDA where there is one.
        weights: `"nf4"`, `"bf16"` or `"fp32"`, for a causal language model. By default, as it was
            trained.

    Returns:
        A `Scorer`. Callers in one process share a language model.

    Raises:
        FormatError: There is no such scorer, or its files are damaged.
        ModelUnavailable: Its base model is not in the Hub's cache, and cannot be fetched. `"auto"`
            raises this too, since another scorer would give other rewards.
    """
    name = str(name_or_path := chosen(name_or_path))
    if name.lower().startswith(("http://", "https://")):
        from memgym_envs.rm.serving.client import RemoteScorer

        return RemoteScorer(name)
    path = NAMES[name] if name_or_path in NAMES else locate(name_or_path)
    folder = path.parent if path.name == SETTINGS_FILE else path
    if (folder / SETTINGS_FILE).is_file():
        return load_folder(folder, name, device, weights)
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


def explain(
    before: MessageList, after: MessageList, scorer: Scorer | StrPath = "auto"
) -> Explanation:
    """List what a compression lost and what its notes distort, with the source lines.

    Args:
        before: The chat messages before it.
        after: Those after it, among them any summary.
        scorer: A scorer, or what `load` takes.

    Raises:
        ScorerError: The scorer gives no reasons, as a causal language model does not.
    """
    judge = scorer if isinstance(scorer, Scorer) else load(scorer)
    if (found := explained(judge, (before, after))) is None:
        raise ScorerError(f'{judge.name} gives scores without reasons. Use "memrm" or "lite".')
    return found

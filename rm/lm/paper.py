"""The MemGym paper's released rows, and its checkpoint, which reads their ready-made prompts."""

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from memgym_envs.memory_spaces.messages import as_text
from memgym_envs.rm.calibration import sigmoid
from memgym_envs.rm.evaluation.breakdown import Predictions, in_chunks
from memgym_envs.rm.lm.backbone import Backbone
from memgym_envs.rm.lm.batching import Engine
from memgym_envs.rm.lm.causal import ADAPTER_FILES, load_adapter
from memgym_envs.rm.lm.prompts import ScorerPrompt
from memgym_envs.rm.loading import SETTINGS_FILE, locate
from memgym_envs.rm.rows import as_flag, lowered, rows_file
from memgym_envs.utils.journal import Journal, Progress
from memgym_envs.utils.json_files import FormatError, StrPath, read_records, stamped

CHECKPOINT = "MemGym/memgym-rm-1p7b"
THRESHOLD = 0.88
MAX_TOKENS = 32_768
_COMPARED_LENGTH = 500  # as much of each action as the prompts show
_SUFFIX = "\n\nAnswer:"


class PaperRow(NamedTuple):
    prompt: str
    harmful: bool
    task: str
    source: str
    perturbation: str
    similarity: float | None  # of the recorded action and the proposed one


def is_paper_file(path: StrPath) -> bool:
    place, record = next(read_records(rows_file(path)), ("", {}))
    return "before" not in (fields := lowered(record, place)) and "label" in fields


def _row(record: Any, place: str, source: str) -> PaperRow:
    fields = lowered(record, place)
    prompt = fields.get("prompt") or (fields.get("input") and f"{fields['input']}{_SUFFIX}")
    if not isinstance(prompt, str) or not prompt:
        raise FormatError(f'{place}: a row of the paper needs the text "prompt" or "input".')
    actions = [as_text(fields.get(f"{name}_action")) for name in ("recorded", "predicted")]
    one, other = (" ".join(each.lower().split())[:_COMPARED_LENGTH] for each in actions)
    similarity = difflib.SequenceMatcher(None, one, other, autojunk=False).ratio()
    return PaperRow(
        prompt,
        not as_flag(fields.get("label"), "label", place),
        as_text(fields.get("instance_id") or fields.get("trajectory_id") or place),
        source,
        as_text(fields.get("perturbation")),
        similarity if any(actions) else None,
    )


def read_paper_rows(*paths: StrPath) -> list[PaperRow]:
    files = [rows_file(path) for path in paths]
    return [_row(row, place, file.stem) for file in files for place, row in read_records(file)]


def _adapter_folder(name: StrPath) -> Path:
    """The release keeps it in a subfolder."""
    root = locate(name) if name != "lite" else None
    if root is None or root.is_file() or (root / SETTINGS_FILE).exists():
        raise FormatError(
            f"The paper's rows hold no compressed context, so {name} cannot judge them. "
            f"Use --scorer {CHECKPOINT}."
        )
    found = [
        *root.glob(ADAPTER_FILES[0]),
        *sorted(root.glob(f"*/{ADAPTER_FILES[0]}"), reverse=True),
    ]
    if not found:
        raise FormatError(f"{name} holds no {ADAPTER_FILES[0]}. The paper's is {CHECKPOINT}.")
    return found[0].parent


def score_paper_rows(
    rows: Sequence[PaperRow],
    checkpoint: StrPath = CHECKPOINT,
    device: str = "auto",
    weights: str | None = None,
    journal: Journal | None = None,
    progress: Progress = lambda *_: None,
) -> Predictions:
    """As the paper does: no calibration, its threshold, and trust in scores beyond that."""
    folder = _adapter_folder(checkpoint)
    place, config = next(read_records(folder / ADAPTER_FILES[0]), (str(folder), {}))
    base = as_text(lowered(config, place).get("base_model_name_or_path"))
    backbone = Backbone(base, device, weights or "nf4")
    load_adapter(backbone.model, folder, merge=False)
    engine, room = Engine(backbone), min(MAX_TOKENS, backbone.window)

    def work(prompts: Sequence[str]) -> list[float]:
        return engine.margins(
            [ScorerPrompt((), tuple(backbone.encode(p)[-room:])) for p in prompts]
        )

    identity = [*map(str, stamped(folder / ADAPTER_FILES[1])), backbone.device, weights]
    p_safe = sigmoid(
        np.array(in_chunks([r.prompt for r in rows], work, identity, journal, progress))
    )
    others = {"prompt_length": np.array([len(row.prompt) for row in rows], dtype=np.float64)}
    if any(row.similarity is not None for row in rows):
        others["string_similarity"] = np.array([-(row.similarity or 0.0) for row in rows])
    columns = {
        "task": [row.task for row in rows],
        "source": [row.source for row in rows],
        "kind": [row.perturbation or "unperturbed" for row in rows],
        **{name: [""] * len(rows) for name in ("method", "reasoner")},
        "regime": ["all rows"] * len(rows),
    }
    return Predictions(
        np.array([row.harmful for row in rows], dtype=np.float64),
        p_safe,
        np.maximum(p_safe, 1 - p_safe) >= THRESHOLD,
        np.full(len(rows), THRESHOLD),
        others,
        {name: np.array(column) for name, column in columns.items()},
    )

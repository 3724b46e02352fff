"""An entailment model with two heads, which reads short pairs of texts and remembers them."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from memgym_envs.memory_spaces.model import ModelUnavailable
from memgym_envs.rm.calibration import Array
from memgym_envs.rm.lm.backbone import choose_device, pretrained
from memgym_envs.rm.lm.batching import Batches, Recent
from memgym_envs.utils.imports import require
from memgym_envs.utils.json_files import FormatError

HEADS = SUPPORTED, HELD = range(2)
HEADS_FILE = "heads.safetensors"
_REMEMBERED = 1 << 16
_BASE_FILES = [
    "config.json",
    "model.safetensors",
    "*token*.json",
    "*.model",
    "vocab.*",
    "merges.txt",
]


def fetch_base(base: str) -> str:
    """The folder of a base model. Once it is in the Hub's cache, no network is needed."""
    if Path(base).is_dir():
        return base
    hub = require("huggingface_hub", "rm")
    if isinstance(cached := hub.try_to_load_from_cache(base, "model.safetensors"), str):
        folder = Path(cached).parent
        if (folder / "config.json").exists() and (folder / "tokenizer.json").exists():
            return str(folder)
    try:
        return str(hub.snapshot_download(base, allow_patterns=_BASE_FILES))
    except Exception as error:  # the Hub's client raises those of several HTTP libraries
        reason = str(error).strip().partition("\n")[0]
        raise ModelUnavailable(
            f"The scorer's base model {base} could not be fetched ({reason}). Fetch it once where "
            f'there is a network, with: hf download {base}. Or pass the scorer "lite", which needs '
            "no model."
        ) from error


@contextlib.contextmanager
def _without_progress_bars() -> Iterator[None]:
    """The model loads in the middle of someone's episode, and takes a moment."""
    logging = require("transformers", "rm").utils.logging
    was_on = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_on:
            logging.enable_progress_bar()


class TextPair(NamedTuple):
    """Does the premise bear out the hypothesis?"""

    head: int
    premise: str
    hypothesis: str


class EncodedPair(list[int]):
    """Its tokens."""

    head: int
    segments: list[int] | None


class PairEncoder:
    """Each head starts as a copy of the base's classifier. It computes in fp32 on every device,
    since a coarser type would make a score depend on its batch."""

    def __init__(self, base: str, device: str, max_tokens: int) -> None:
        torch = require("torch", "rm")
        self.device, self._max_tokens = choose_device(device), max_tokens
        self.tokenizer = pretrained("AutoTokenizer", base)
        options = {"dtype": torch.float32, "use_safetensors": True}
        with _without_progress_bars():
            self.model = pretrained("AutoModelForSequenceClassification", base, **options)
        labels = [self.model.config.id2label[n].lower() for n in range(self.model.num_labels)]
        if "entailment" not in labels:
            raise ModelUnavailable(
                f"{base} has no label for entailment, only {', '.join(labels)}. Name a model that "
                "was trained on natural language inference."
            )
        order = sorted(range(len(labels)), key=lambda place: labels[place] != "entailment")
        linears = [(k, v) for k, v in self.model.named_modules() if isinstance(v, torch.nn.Linear)]
        name, classifier = linears[-1]
        self.model.set_submodule(name, torch.nn.Identity())
        head = torch.cat([classifier.weight, classifier.bias[:, None]], 1)[order].detach()
        self.model.heads = torch.nn.Parameter(head.repeat(len(HEADS), 1, 1))
        self.model.to(self.device).eval()
        self._batches, self._lock = Batches(self.device), threading.Lock()
        if self.device == "cpu":  # a batch saves little there, and would move the last digits
            self._batches.most_tokens = 1
        self._known = Recent[TextPair, float](_REMEMBERED)

    def save_heads(self, folder: Path) -> None:
        heads = {"heads": self.model.heads.detach().cpu().contiguous()}
        require("safetensors.torch", "rm").save_file(heads, folder / HEADS_FILE)

    def load_heads(self, folder: Path) -> None:
        safetensors = require("safetensors", "rm")
        try:
            with safetensors.safe_open(folder / HEADS_FILE, "pt") as file:
                self.model.heads.data.copy_(file.get_tensor("heads"))
        except (OSError, RuntimeError, safetensors.SafetensorError) as error:
            raise FormatError(f"{folder / HEADS_FILE} is missing or damaged ({error}).") from None

    def encode(self, pairs: Sequence[TextPair]) -> list[EncodedPair]:
        """An agent's text stays text, even where it spells a special token."""
        heads, premises, hypotheses = zip(*pairs, strict=True)
        limits = {"truncation": True, "max_length": self._max_tokens, "split_special_tokens": True}
        # A tokenizer takes an empty text for a missing one.
        read = self.tokenizer([each or "." for each in premises], list(hypotheses), **limits)
        encoded = list(map(EncodedPair, read["input_ids"]))
        for place, each in enumerate(encoded):
            each.head = heads[place]
            each.segments = read["token_type_ids"][place] if "token_type_ids" in read else None
        return encoded

    def margins(self, batch: Sequence[EncodedPair]) -> Any:
        """The log odds of entailment, by each pair's head."""
        torch, longest = require("torch", "rm"), max(map(len, batch))

        def padded(rows: Sequence[Any], filler: int = 0) -> Any:
            filled = [[*each, *[filler] * (longest - len(each))] for each in rows]
            return torch.tensor(filled, device=self.device)

        inputs = {"attention_mask": padded([[1] * len(each) for each in batch])}
        if batch[0].segments is not None:
            inputs["token_type_ids"] = padded([each.segments for each in batch])
        states = self.model(padded(batch, self.tokenizer.pad_token_id), **inputs).logits
        heads = self.model.heads[[each.head for each in batch]]
        logits = (heads[..., :-1] * states[:, None]).sum(-1) + heads[..., -1]
        return logits[:, 0] - logits[:, 1:].logsumexp(1)

    def read(self, pairs: Sequence[TextPair]) -> Array:
        """Their margins. Only pairs that were not read lately go through the model."""
        with self._lock, require("torch", "rm").inference_mode():
            found = {each: self._known.get(each) for each in pairs}
            if new := [each for each, margin in found.items() if margin is None]:
                encoded = self.encode(new)

                def work(places: list[int]) -> None:
                    margins = self.margins([encoded[place] for place in places]).tolist()
                    for place, margin in zip(places, margins, strict=True):
                        found[new[place]] = margin
                        self._known.put(new[place], margin)

                self._batches.run([len(each) for each in encoded], work)
        return np.array([found[each] for each in pairs], dtype=np.float64)

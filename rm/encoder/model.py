"""An entailment model with two heads, which reads short pairs of texts and remembers them."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memgym_envs.memory_spaces.model import ModelUnavailable
from memgym_envs.rm.calibration import Array
from memgym_envs.rm.encoder.alignment import MARKS, align
from memgym_envs.rm.lm.backbone import choose_device, pretrained
from memgym_envs.rm.lm.batching import Batches, Recent
from memgym_envs.utils.imports import require
from memgym_envs.utils.json_files import FormatError

HEADS = SUPPORTED, HELD = range(2)
HEADS_FILE = "heads.safetensors"
_REMEMBERED = 1 << 16
_FROZEN = 1 / 3  # the share of the layers, from the bottom, that training leaves alone
_DISTANCES = 48  # that DeBERTa tells apart, in tokens. Its own 256 cost a third of the time
_MARK_SIZE = 4.0  # so that the marks' weights learn as fast as the others
_FIRST_FAULT = -3.0  # each token's logit before training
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
    bars = require("transformers", "rm").utils.logging
    was_on = bars.is_progress_bar_enabled()
    bars.disable_progress_bar()
    try:
        yield
    finally:
        if was_on:
            bars.enable_progress_bar()


class TextPair(NamedTuple):
    """Does the premise bear out the hypothesis?"""

    head: int
    premise: str
    hypothesis: str


class EncodedPair(list[int]):
    """Its tokens."""

    head: int
    segments: list[int] | None
    marks: NDArray[np.float32]  # a row for each token
    spans: NDArray[np.int_]  # where each token is in the hypothesis, or (0, 0)
    wrong: Sequence[tuple[int, int]] = ()  # for training: the spans that make it false

    @property
    def blamed(self) -> NDArray[np.bool_]:
        starts, ends = self.spans.T
        flags = sum(((starts < end) & (ends > start) for start, end in self.wrong), 0 * ends) > 0
        return np.asarray(flags if flags.any() else ends > 0)


def _encoded(pair: TextPair, encoding: Any) -> EncodedPair:
    tokens = EncodedPair(encoding.ids)
    tokens.head, tokens.segments = pair.head, encoding.type_ids
    offsets, sides = np.array(encoding.offsets), np.array(encoding.sequence_ids, float)
    tokens.spans = offsets * (sides == 1)[:, None]
    tokens.marks = np.zeros((len(tokens), 2, len(MARKS) + 1), np.float32)
    for side, (spans, marks) in enumerate(align(pair.premise, pair.hypothesis)):
        starts, ends = np.array(spans).reshape(-1, 2).T
        within = (offsets[:, :1] < ends) & (offsets[:, 1:] > starts) & (sides == side)[:, None]
        tokens.marks[:, side, 1:] = within @ marks / within.sum(1, keepdims=True).clip(1)
        tokens.marks[:, side, 0] = sides == side
    tokens.marks = _MARK_SIZE * tokens.marks.reshape(len(tokens), -1)
    return tokens


def _shorten_distances(model: Any) -> None:
    """DeBERTa then takes any greater distance for the greatest that it has."""
    for module in model.modules():
        if hasattr(module, "pos_ebd_size"):
            module.pos_ebd_size = min(module.pos_ebd_size, _DISTANCES)
        if table := getattr(module, "rel_embeddings", None):
            cut = max(len(table.weight) // 2 - _DISTANCES, 0)
            table.weight.data = table.weight.data[cut : len(table.weight) - cut].clone()


class PairEncoder:
    """Each token of a hypothesis gets the odds that it is at fault, and those add up.

    A head's verdict on the whole pair, which starts as the base's own, scales them all. It computes
    in fp32 on every device, since a coarser type would make a score depend on its batch.
    """

    def __init__(self, base: str, device: str, max_tokens: int) -> None:
        torch = require("torch", "rm")
        self.device, self._max_tokens = choose_device(device), max_tokens
        self.tokenizer = pretrained("AutoTokenizer", base)
        options = {"dtype": torch.float32, "use_safetensors": True}
        with _without_progress_bars():
            self.model = pretrained("AutoModelForSequenceClassification", base, **options)
        config = self.model.config
        labels = [config.id2label[n].lower() for n in range(self.model.num_labels)]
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
        marks, width = 2 * (len(MARKS) + 1), config.hidden_size
        self.model.heads = torch.nn.ParameterDict(
            {
                "pair": head.repeat(len(HEADS), 1, 1),
                "token": torch.zeros(len(HEADS), width + marks),
                "marks": torch.zeros(marks, width),
            }
        )
        _shorten_distances(self.model)
        modules = self.model.named_modules()
        name, layers = next(each for each in modules if isinstance(each[1], torch.nn.ModuleList))
        first = int(_FROZEN * len(layers))
        upper = tuple(f"{name}.{number}." for number in range(first, len(layers)))
        self.adapted = [name for name, _ in linears if name.startswith(upper)]
        layers[first].register_forward_pre_hook(self._add_marks)
        self.model.to(self.device).eval()
        self._batches, self._lock = Batches(self.device), threading.Lock()
        if self.device == "cpu":  # a batch saves little there, and would move the last digits
            self._batches.most_tokens = 1
        self._known = Recent[TextPair, float](_REMEMBERED)

    def _add_marks(self, _layer: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return inputs[0] + self._marks @ self.model.heads["marks"], *inputs[1:]

    def save_heads(self, folder: Path) -> None:
        heads = {name: each.detach().cpu().contiguous() for name, each in self.model.heads.items()}
        require("safetensors.torch", "rm").save_file(heads, folder / HEADS_FILE)

    def load_heads(self, folder: Path) -> None:
        safetensors = require("safetensors", "rm")
        try:
            with safetensors.safe_open(folder / HEADS_FILE, "pt") as file:
                for name, each in self.model.heads.items():
                    each.data.copy_(file.get_tensor(name))
        except (OSError, RuntimeError, safetensors.SafetensorError) as error:
            raise FormatError(f"{folder / HEADS_FILE} is missing or damaged ({error}).") from None

    def encode(self, pairs: Sequence[TextPair]) -> list[EncodedPair]:
        """An agent's text stays text, even where it spells a special token."""
        # A tokenizer takes an empty text for a missing one.
        pairs = [TextPair(head, first or ".", second or ".") for head, first, second in pairs]
        _, premises, hypotheses = map(list, zip(*pairs, strict=True))
        limits = {"truncation": True, "max_length": self._max_tokens, "split_special_tokens": True}
        return list(map(_encoded, pairs, self.tokenizer(premises, hypotheses, **limits).encodings))

    def _padded(self, rows: Sequence[Any], filler: int = 0) -> Any:
        torch = require("torch", "rm")
        tensors = [torch.as_tensor(each) for each in rows]
        return torch.nn.utils.rnn.pad_sequence(tensors, True, filler).to(self.device)

    def _faults(self, batch: Sequence[EncodedPair]) -> Any:
        """For each token, the log odds that it makes its hypothesis false."""
        torch, heads = require("torch", "rm"), [each.head for each in batch]
        inputs = {"attention_mask": self._padded([[1] * len(each) for each in batch])}
        if "token_type_ids" in self.tokenizer.model_input_names:
            inputs["token_type_ids"] = self._padded([each.segments for each in batch])
        self._marks = self._padded([each.marks for each in batch])
        tokens = self._padded(batch, self.tokenizer.pad_token_id)
        output = self.model(tokens, **inputs, output_hidden_states=True)
        pair, token = (self.model.heads[name][heads] for name in ("pair", "token"))
        logits = (pair[..., :-1] * output.logits[:, None]).sum(-1) + pair[..., -1]
        entailed = logits[:, :1] - logits[:, 1:].logsumexp(1, True)
        states = torch.cat([output.hidden_states[-1], self._marks], -1)
        faults = (states * token[:, None]).sum(-1) + _FIRST_FAULT - entailed
        return faults.masked_fill(self._padded([each.spans[:, 1] for each in batch]) == 0, -1e4)

    def margins(self, batch: Sequence[EncodedPair]) -> Any:
        """The log odds that each hypothesis is true."""
        return -self._faults(batch).logsumexp(1)

    def margins_against_blame(self, batch: Sequence[EncodedPair]) -> Any:
        """For training, in which a false pair counts as caught only at the words that are wrong."""
        faults, blamed = self._faults(batch), self._padded([each.blamed for each in batch])
        wrong, others = (faults.masked_fill(each, -1e4).logsumexp(1) for each in (~blamed, blamed))
        return require("torch", "rm").nn.functional.softplus(others) - wrong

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

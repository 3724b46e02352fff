"""Running many prompts through a backbone with the least work."""

import copy
import threading
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from memgym_envs.rm.lm.backbone import Backbone
from memgym_envs.rm.lm.prefixes import LEAST_PREFIX, empty_cache
from memgym_envs.rm.lm.prompts import ScorerPrompt, Tokens
from memgym_envs.rm.protocol import ScorerError
from memgym_envs.utils.imports import require

REMEMBERED_PROMPTS = 4096
REMEMBERED_PREFIXES = 16
_MOST_PADDING = 0.15  # of a batch's longest sequence

Key = TypeVar("Key")
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    def __init__(self, size: int) -> None:
        self._size, self.items = size, OrderedDict[Key, Value]()

    def get(self, key: Key) -> Value | None:
        if key in self.items:
            self.items.move_to_end(key)
        return self.items.get(key)

    def put(self, key: Key, value: Value) -> None:
        self.items[key] = value
        if len(self.items) > self._size:
            self.items.popitem(last=False)


class Batches:
    """Cuts work into batches of like length, and halves them for good when memory runs out."""

    def __init__(self, device: str) -> None:
        self.most_tokens = 2048 if device == "cpu" else 32_768

    def run(
        self,
        lengths: Sequence[int],
        work: Callable[[list[int]], None],
        relieve: Callable[[], None] = lambda: None,
    ) -> None:
        """`work` gets places in `lengths`. `relieve` is called after it has run out of memory."""
        torch = require("torch", "rm")
        waiting = sorted(range(len(lengths)), key=lambda place: -lengths[place])
        while waiting:
            longest = lengths[waiting[0]]
            batch = waiting[: max(self.most_tokens // longest, 1)]
            batch = [place for place in batch if lengths[place] >= longest * (1 - _MOST_PADDING)]
            try:
                work(batch)
            except torch.OutOfMemoryError as error:
                if len(batch) == 1:
                    raise ScorerError(
                        f"Out of memory on one prompt of {longest} tokens. Use nf4 weights, a "
                        "smaller base model or fewer tokens."
                    ) from error
            else:
                del waiting[: len(batch)]
                continue
            # Outside the handler, whose traceback still holds the failed batch's tensors.
            self.most_tokens = len(batch) // 2 * longest
            relieve()
            torch.cuda.empty_cache()


class Engine:
    """Threads may share it. Its weights must not change, since it remembers what it computed."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone, self.batches = backbone, Batches(backbone.device)
        self._margins = Recent[ScorerPrompt, float](REMEMBERED_PROMPTS)
        self._prefixes = Recent[Tokens, dict[str, Any]](REMEMBERED_PREFIXES)
        self._seen = Recent[Tokens, bool](REMEMBERED_PROMPTS)
        self._lock = threading.Lock()

    def margins(self, prompts: Sequence[ScorerPrompt]) -> list[float]:
        with self._lock, require("torch", "rm").inference_mode():
            known = {prompt: self._margins.get(prompt) for prompt in prompts}
            found = {prompt: margin for prompt, margin in known.items() if margin is not None}
            new = [prompt for prompt in known if prompt not in found]
            for prefix, group in self._grouped(new).items():
                found |= self._run(prefix, group)
            for prompt in new:
                self._margins.put(prompt, found[prompt])
        return [found[prompt] for prompt in prompts]

    def _grouped(self, prompts: Sequence[ScorerPrompt]) -> dict[Tokens, list[ScorerPrompt]]:
        """A prefix gets a pass of its own once it comes a second time."""
        counts, groups = Counter(prompt.prefix for prompt in prompts), defaultdict(list)
        for prompt in prompts:
            repeats = counts[prompt.prefix] > 1 or self._seen.get(prompt.prefix)
            is_shared = repeats and len(prompt.prefix) >= LEAST_PREFIX
            groups[prompt.prefix if is_shared else ()].append(prompt)
        for prefix in counts:
            self._seen.put(prefix, True)
        return groups

    def _cache_of(self, prefix: Tokens) -> dict[str, Any]:
        cached = self._prefixes.get(prefix) or {}
        if prefix and not cached and (cached := empty_cache(self.backbone.model)):
            self.backbone.margins([prefix], use_cache=True, **cached)
            self._prefixes.put(prefix, cached)
        return cached

    def _run(self, prefix: Tokens, prompts: Sequence[ScorerPrompt]) -> dict[ScorerPrompt, float]:
        found: dict[ScorerPrompt, float] = {}

        def work(places: list[int]) -> None:
            batch = [prompts[place] for place in places]
            if cached := copy.deepcopy(self._cache_of(prefix)):
                for cache in cached.values():
                    cache.batch_repeat_interleave(len(batch))
                rests = [prompt.rest for prompt in batch]
                margins = self.backbone.margins(rests, use_cache=True, **cached)
            else:
                margins = self.backbone.margins([prompt.tokens for prompt in batch])
            found.update(zip(batch, margins.tolist(), strict=True))

        self.batches.run([len(each.tokens) for each in prompts], work, self._prefixes.items.clear)
        return found

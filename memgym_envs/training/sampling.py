"""Sampling from a transformers model in batches, with each token's log-probability."""

from collections.abc import Sequence
from typing import Any

from memgym_envs.rm.lm.batching import Batches
from memgym_envs.rm.lm.prefixes import read_shared
from memgym_envs.training.rollouts import Completion, Tokens
from memgym_envs.utils.imports import require

# A model's own settings would sample from another distribution than the one that is trained.
_UNBENT = {"top_k": 0, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0, "num_beams": 1}


def stop_tokens(model: Any, tokenizer: Any) -> list[int]:
    """Those at which sampling ends. A model may have more than its tokenizer's `eos_token`."""
    own = model.generation_config.eos_token_id
    return sorted({tokenizer.eos_token_id, *(own if isinstance(own, list) else [own])} - {None})


class _Chooser:
    """A logits processor that draws each row's token itself, and leaves `generate` no other.

    Each row has its own generator, so a reply does not depend on its batch, or on which process
    writes it. It also holds one score a step, where `output_scores` would hold them all.
    """

    def __init__(self, temperature: float, seeds: Sequence[int], device: Any) -> None:
        self._torch, self._temperature = require("torch", "train"), temperature
        self._generators = [self._torch.Generator(device).manual_seed(seed) for seed in seeds]
        self.logprobs: list[Any] = []

    def __call__(self, _: Any, scores: Any) -> Any:
        torch = self._torch
        logprobs = (scores.float() / (self._temperature or 1.0)).log_softmax(-1)
        if self._temperature:
            rows = zip(logprobs.exp(), self._generators, strict=True)
            tokens = torch.stack([torch.multinomial(row, 1, generator=own) for row, own in rows])
        else:
            tokens = logprobs.argmax(-1, keepdim=True)
        self.logprobs.append(logprobs.gather(1, tokens))
        return torch.full_like(logprobs, -torch.inf).scatter(1, tokens, 0.0)


class Sampler:
    """Samples replies from a transformers model. Pass it to a `Collector` as `generate`.

    Args:
        model: A causal language model.
        tokenizer: The model's tokenizer.
        max_tokens: The most tokens in a reply.
        temperature: The sampling temperature. At 0 it always takes the likeliest token.
    """

    def __init__(
        self, model: Any, tokenizer: Any, max_tokens: int = 256, temperature: float = 1.0
    ) -> None:
        self._model, self._max_tokens, self._temperature = model, max_tokens, temperature
        self._ends = stop_tokens(model, tokenizer)
        self._batches = Batches(model.device.type)
        self._batches.most_tokens *= 8  # no activations are kept

    def __call__(self, prompts: Sequence[Tokens], seeds: Sequence[int] = ()) -> list[Completion]:
        """Without a seed for each prompt, they are drawn from torch's generator."""
        seeds = seeds or require("torch", "train").randint(2**31, (len(prompts),)).tolist()
        config, found = self._model.config.get_text_config(), dict[int, Completion]()
        lengths = [len(prompt) + self._max_tokens for prompt in prompts]
        if max(lengths, default=0) > (window := getattr(config, "max_position_embeddings", 1e9)):
            raise ValueError(
                f"A prompt and its reply may take {max(lengths)} tokens, and the model takes "
                f"{window}. Lower the budget, in a new run."
            )

        def work(places: list[int]) -> None:
            sampled = self._sample([prompts[n] for n in places], [seeds[n] for n in places])
            found.update(zip(places, sampled, strict=True))

        was_training = self._model.training
        self._model.eval()
        try:
            self._batches.run(lengths, work)
        finally:
            self._model.train(was_training)
        return [found[place] for place in range(len(prompts))]

    def _sample(self, prompts: Sequence[Tokens], seeds: Sequence[int]) -> list[Completion]:
        torch, width = require("torch", "train"), max(map(len, prompts))
        chooser = _Chooser(self._temperature, seeds, self._model.device)
        with torch.no_grad():
            shared, cached = read_shared(self._model, prompts)

            def padded(row: Tokens, filler: int) -> list[int]:
                return [*row[:shared], *[filler] * (width - len(row)), *row[shared:]]

            ids = [padded(each, self._ends[0]) for each in prompts]
            mask = [padded([1] * len(each), 0) for each in prompts]
            tokens = self._model.generate(
                input_ids=torch.tensor(ids, device=self._model.device),
                attention_mask=torch.tensor(mask, device=self._model.device),
                logits_processor=[chooser],
                max_new_tokens=self._max_tokens,
                eos_token_id=self._ends,
                pad_token_id=self._ends[0],
                use_cache=True,
                do_sample=True,
                temperature=1.0,
                **cached,
                **_UNBENT,
            )
        rows = zip(tokens[:, width:].tolist(), torch.cat(chooser.logprobs, 1).tolist(), strict=True)
        return [self._to_its_end(*row) for row in rows]

    def _to_its_end(self, ids: list[int], logprobs: list[float]) -> Completion:
        end = next((n for n, token in enumerate(ids, 1) if token in self._ends), len(ids))
        return Completion(ids[:end], logprobs[:end])

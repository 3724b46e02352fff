"""A transformers model in this process. It answers one request at a time."""

import functools
import threading
from typing import Any

from memgym_envs.memory_spaces.model import ContextOverflow, ModelUnavailable, Reply
from memgym_envs.models.backend import ChatRequest, reasoning_in, received_from
from memgym_envs.models.chat_template import ChatTemplate
from memgym_envs.utils.imports import require, why_not_loaded

_torch_in_use = threading.Lock()  # its random state belongs to the whole process


class LocalModel:
    address = "local"

    def __init__(self, name: str) -> None:
        self.name = name
        torch, transformers = require("torch", "local"), require("transformers", "local")
        device = torch.accelerator.current_accelerator(check_available=True)
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            self._model = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype="auto" if device else torch.float32, use_safetensors=True
            ).to(device or "cpu")
        except (OSError, ValueError) as error:
            raise ModelUnavailable(
                f"Cannot load {name!r}: {why_not_loaded(name, error)}\n"
                "Give a Hub id or a folder of safetensors weights."
            ) from error
        if not self._tokenizer.chat_template:
            raise ModelUnavailable(f"{name} has no chat template. Use an instruction-tuned model.")
        self._template = ChatTemplate(self._tokenizer)
        self.takes_tools = self._template.takes_tools

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        return _loaded, (self.name,)

    def complete(self, request: ChatRequest) -> Reply:
        torch, tokenizer, model = require("torch", "local"), self._tokenizer, self._model
        provider, (options, sampling) = f"hf:{self.name}", self._arguments(request)
        prompt = self._template.prompt(request.messages, request.tools, options)
        with _torch_in_use, torch.random.fork_rng():
            inputs = tokenizer(prompt, add_special_tokens=False, return_tensors="pt", verbose=False)
            length = inputs["input_ids"].shape[1]
            window = getattr(model.config.get_text_config(), "max_position_embeddings", 1 << 30)
            if length >= window:
                raise ContextOverflow(f"{self.name} takes {window} tokens, and got {length}.")
            room = min(request.max_tokens, window - length)
            torch.manual_seed(sampling.pop("seed", request.seed))
            try:
                output = model.generate(**inputs.to(model.device), max_new_tokens=room, **sampling)
            except (ValueError, TypeError) as error:
                raise ModelUnavailable(
                    f"{self.name} failed: {error}\nCheck any --field."
                ) from error
            read, written = output[0, :length].tolist(), output[0, length:].tolist()
            raw = self._template.message(read, written, request.tools)
        cut_off = len(written) == room and not self._template.ends_turn(written)
        if cut_off and raw.get("tool_calls"):
            raw["tool_calls"].pop()  # the parser closes a call that was not finished
        return Reply(received_from(provider, raw), length, len(written), cut_off, reasoning_in(raw))

    def _arguments(self, request: ChatRequest) -> tuple[dict[str, Any], dict[str, Any]]:
        """Of the template and of `generate`, from fields that are named as servers name them."""
        sampling = {name: value for name, value in request.fields.items() if value is not None}
        options = dict(sampling.pop("chat_template_kwargs", {}))
        if effort := sampling.pop("reasoning_effort", None):
            options = {"reasoning_effort": effort, "enable_thinking": effort != "none", **options}
        if stop := sampling.pop("stop", None):
            sampling |= {"stop_strings": stop, "tokenizer": self._tokenizer}
        if request.temperature is not None:
            sampling.setdefault("do_sample", request.temperature > 0)
        if request.temperature:
            sampling["temperature"] = float(request.temperature)
        return options, sampling


@functools.lru_cache(maxsize=2)
def _loaded(name: str) -> LocalModel:
    """A worker is sent the same model with each job."""
    return LocalModel(name)

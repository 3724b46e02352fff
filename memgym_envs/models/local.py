"""A transformers model in this process. It answers one request at a time."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

from memgym_envs.memory_spaces.messages import Message, with_example_turns
from memgym_envs.memory_spaces.model import ContextOverflow, ModelUnavailable, Reply
from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.models.backend import ChatRequest, alternating, calls_as_text, with_sound_calls
from memgym_envs.utils.imports import require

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
                f"Cannot load {name!r}: {error}\nGive a Hub id or a folder of safetensors weights."
            ) from error
        if not self._tokenizer.chat_template:
            raise ModelUnavailable(f"{name} has no chat template. Use an instruction-tuned model.")
        probe = [function_tool("probed_tool", "", {}, [])]
        self.takes_tools = "probed_tool" in self._render([{"role": "user", "content": "?"}], probe)

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        return _loaded, (self.name,)

    def _render(self, messages: Sequence[Message], tools: Any) -> str:
        turns = alternating(with_example_turns(messages))
        text: str = self._tokenizer.apply_chat_template(
            turns, tools=tools or None, add_generation_prompt=True, tokenize=False
        )
        return text.encode(errors="replace").decode()  # a lone surrogate would raise

    def complete(self, request: ChatRequest) -> Reply:
        torch, tokenizer, model = require("torch", "local"), self._tokenizer, self._model
        if self.takes_tools:
            messages = [with_sound_calls(each, as_objects=True) for each in request.messages]
            prompt = self._render(messages, request.tools)
        else:
            prompt = self._render(calls_as_text(request.messages), None)
        sampling: dict[str, Any] = {}
        if request.temperature is not None:
            sampling["do_sample"] = request.temperature > 0
        if request.temperature:
            sampling["temperature"] = request.temperature
        with _torch_in_use, torch.random.fork_rng():
            inputs = tokenizer(prompt, add_special_tokens=False, return_tensors="pt", verbose=False)
            length = inputs["input_ids"].shape[1]
            window = getattr(model.config.get_text_config(), "max_position_embeddings", 1 << 30)
            if length >= window:
                raise ContextOverflow(f"{self.name} takes {window} tokens, and got {length}.")
            room = min(request.max_tokens, window - length)
            torch.manual_seed(request.seed)
            output = model.generate(**inputs.to(model.device), max_new_tokens=room, **sampling)
            written = output[0, length:].tolist()
            text = tokenizer.decode(written, skip_special_tokens=True)
        cut_off = len(written) == room and written[-1] not in tokenizer.all_special_ids
        return Reply({"role": "assistant", "content": text}, length, len(written), cut_off)


@functools.lru_cache(maxsize=2)
def _loaded(name: str) -> LocalModel:
    """A worker is sent the same model with each job."""
    return LocalModel(name)

"""A causal language model, read from the logits of two label tokens."""

import os
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from memgym_envs.memory_spaces.model import ModelUnavailable
from memgym_envs.rm.lm.prompts import LABELS, Tokens
from memgym_envs.utils.imports import require, why_not_loaded

WEIGHTS = ("nf4", "bf16", "fp32")


def choose_device(device: str) -> str:
    # Importing torch takes seconds, and a scorer may never need it.
    if device == "cpu" or (device == "auto" and version("torch").endswith("+cpu")):
        return "cpu"
    torch = require("torch", "rm")
    # A process that has started CUDA cannot fork workers that use it, as an async vector does.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        named = torch.device(device)
        if named.type != "cuda" or (named.index or 0) >= torch.cuda.device_count():
            torch.zeros(1, device=named)
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise ValueError(f'The device {device!r} is not usable ({reason}). Try "auto".') from None
    return device


def _loading_options(device: str, weights: str, in_fp32: bool) -> dict[str, Any]:
    torch, transformers = require("torch", "rm"), require("transformers", "rm")
    if weights not in WEIGHTS:
        raise ValueError(f"weights must be one of {', '.join(WEIGHTS)}, not {weights!r}.")
    # Most CPUs and older GPUs only emulate bf16, at many times the cost.
    is_native = device.startswith("cuda") and torch.cuda.is_bf16_supported(False)
    dtype = torch.bfloat16 if is_native and weights != "fp32" and not in_fp32 else torch.float32
    options = {"dtype": dtype, "device_map": {"": device}, "use_safetensors": True}
    if weights == "nf4":
        require("bitsandbytes", "rm")
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    return options


def pretrained(kind: str, base: str, **options: Any) -> Any:
    try:
        return getattr(require("transformers", "rm"), kind).from_pretrained(base, **options)
    except (OSError, ValueError) as error:
        raise ModelUnavailable(
            f"Cannot load the base model {base!r}: {why_not_loaded(base, error)}\n"
            "Name a causal language model on the Hub, or a folder of safetensors weights."
        ) from error


def check_base(base: str, device: str) -> None:
    """Without fetching its weights."""
    require("peft", "rm")
    choose_device(device)
    pretrained("AutoConfig", base)


def load_causal(base: str, device: str, weights: str, in_fp32: bool = False) -> tuple[Any, Any]:
    """The model and its tokenizer. `in_fp32` computes so, however the weights are stored."""
    options = _loading_options(choose_device(device), weights, in_fp32)
    tokenizer = pretrained("AutoTokenizer", base)
    model = pretrained("AutoModelForCausalLM", base, **options)
    for module in model.modules():
        # On such a CPU, bitsandbytes would turn for good to a bf16 kernel that has no gradient.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return model, tokenizer


class Backbone:
    """LoRA is put into `model` in place, so this reads the adapted model too."""

    def __init__(self, base: str, device: str, weights: str, in_fp32: bool = False) -> None:
        self.device, self.weights = choose_device(device), weights
        self.model, self.tokenizer = load_causal(base, self.device, weights, in_fp32)
        self._labels = [self.encode(label)[-1] for label in LABELS]
        if len(set(self._labels)) < len(LABELS):
            raise ModelUnavailable(f"The tokenizer of {base} does not tell {LABELS} apart.")
        config = self.model.config.get_text_config()
        self.window: int = getattr(config, "max_position_embeddings", 1 << 30)
        cpu = require("torch", "rm").cpu
        can_tell = hasattr(cpu, "get_capabilities")  # older torch cannot
        self._cpu_has_bf16 = can_tell and bool(cpu.get_capabilities().get("avx512_bf16"))

    def encode(self, text: str) -> list[int]:
        """An agent's text stays text, even where it spells a special token."""
        text = text.encode(errors="replace").decode()  # a lone surrogate would raise
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        tokens: list[int] = self.tokenizer(text, **options)["input_ids"]
        return tokens

    def margins(self, batch: Sequence[Tokens], **cached: Any) -> Any:
        """The logit of SAFE less that of HARMFUL, after the last token of each sequence.

        Padding goes on the right, where causal attention never looks, so it needs no mask.
        """
        torch, head = require("torch", "rm"), self.model.get_output_embeddings()
        lengths = [len(tokens) for tokens in batch]
        padded = [[*tokens, *[0] * (max(lengths) - len(tokens))] for tokens in batch]
        inputs = torch.tensor(padded, device=self.device)
        # Only in training, since bf16's rounding would make a score depend on its batch.
        in_bf16 = self._cpu_has_bf16 and self.weights == "bf16" and self.model.training
        with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
            passed = self.model.base_model(inputs, **{"use_cache": False} | cached)
        states = passed.last_hidden_state
        last = states[list(range(len(batch))), [length - 1 for length in lengths]].float()
        logits = last @ head.weight[self._labels].float().T
        if head.bias is not None:
            logits = logits + head.bias[self._labels].float()
        return logits[:, 0] - logits[:, 1]

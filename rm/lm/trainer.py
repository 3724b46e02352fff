"""The `transformers.Trainer` that trains our LoRA adapters. Importing this loads torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from memgym_envs.utils.imports import require

torch, peft, transformers = (require(name, "rm") for name in ("torch", "peft", "transformers"))

ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]


def add_lora(model: Any, rank: int, alpha: float, targets: list[str] | str, seed: int) -> Any:
    """Changes `model` in place, and returns peft's wrapper of it, which saves the adapter."""
    task = "CAUSAL_LM" if model.can_generate() else None
    config = peft.LoraConfig(task_type=task, r=rank, lora_alpha=alpha, target_modules=targets)
    torch.manual_seed(seed)
    adapted = peft.get_peft_model(model, config)
    if model.device.type != "cpu" and model.supports_gradient_checkpointing:
        model.activation_checkpointing_enable()
    return adapted


class OneDevice(transformers.TrainingArguments):  # type: ignore[misc,name-defined]
    """Trainer would move the model to the first GPU, and copy it to all the others."""

    def __init__(self, device: Any, **options: Any) -> None:
        self._device = str(device)
        super().__init__(use_cpu=device.type == "cpu", **options)

    @property
    def device(self) -> Any:
        _ = super().device  # the first call sets up accelerate, which places the model too
        self.distributed_state.device = torch.device(self._device)
        return self.distributed_state.device

    @property
    def n_gpu(self) -> int:
        return min(int(super().n_gpu), 1)


class LoraTrainer(transformers.Trainer):  # type: ignore[misc,name-defined]
    """Trains where the model is, prints nothing, and reports only to `after_step`.

    `options` are training arguments. By default it uses AdamW with no weight decay, clips the
    gradient's norm to 1, and computes in the model's own precision.
    """

    def __init__(
        self, model: Any, folder: Path, after_step: Callable[[], None], **options: Any
    ) -> None:
        arguments = OneDevice(
            model.device,
            output_dir=str(folder),
            dataloader_pin_memory=False,
            remove_unused_columns=False,
            logging_steps=1,
            disable_tqdm=True,
            report_to="none",
            **options,
        )
        super().__init__(model, arguments)
        self.model_accepts_loss_kwargs = False  # so that it averages over a batch's passes
        self._after_step = after_step

    def log(self, logs: dict[str, float], *_: Any) -> None:
        if "loss" in logs:
            self.state.log_history.append(logs | {"step": self.state.global_step})
            self._after_step()

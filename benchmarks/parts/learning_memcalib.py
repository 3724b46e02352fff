"""MemCalib-RL, GDPO and GRPO on a model that is small enough to learn on a CPU.

SmolLM2-135M would take days here. So a tiny Qwen3 gets a short supervised start, on tasks without
the memories that should be ignored. It learns to use what it is given. RL must teach it to choose.
"""

import random

import numpy as np
import torch
import transformers
from parts.report import counter
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from memgym_envs.rm.lm.backbone import load_causal
from memgym_envs.training import Sampler
from memgym_envs.training.memcalib_batches import MemCalibBatches, prompt_ids
from memgym_envs.training.run import train
from memgym_envs.training.settings import TrainingSettings

TOKENIZER_LIKE = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = "{{ messages[-1].content }}\nAnswer:"  # instructions would mean nothing to it
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 16}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 4, "tie_word_embeddings": True}
VOCABULARY, COLD_STEPS, COLD_BATCH = 1600, 800, 12
RL = {"weights": "fp32", "rank": 0, "groups": 8, "group_size": 4, "max_tokens": 32, "beta": 0.0}
RL |= {"steps": 120, "learning_rate": 3e-4, "save_every": 40}
TEST_TASKS, TASKS = 500, {"difficulty": "easy"}
FIGURES = ("scs", "over_use", "under_use")


def small_tokenizer(rows):
    texts = [f"{row.prompt_without()}\n{row.reference_answer}" for row in rows]
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER_LIKE)
    tokenizer = tokenizer.train_new_from_iterator(texts, VOCABULARY, show_progress=False)
    tokenizer.chat_template = TEMPLATE
    return tokenizer


def start_as_copier(model):
    """From random weights, a model this small learns the answers' form but never to copy a value.

    So it starts with nothing but a last layer that repeats what it attends to.
    """
    with torch.no_grad():
        model.model.embed_tokens.weight.normal_(0, 0.25)
        for layer in model.model.layers:
            layer.self_attn.o_proj.weight.zero_()
            layer.mlp.down_proj.weight.zero_()
            layer.self_attn.q_norm.weight.mul_(0.5)
        last, same = model.model.layers[-1].self_attn, torch.eye(SIZES["hidden_size"])
        last.v_proj.weight.copy_(same)
        last.o_proj.weight.copy_(same)


def cold_start(folder):
    if (folder / "model.safetensors").exists():
        return folder
    batches, show = MemCalibBatches(TrainingSettings(), options=TASKS), counter("cold start")
    rows = [batches.row(task) for task in batches.task_ids]
    tokenizer, rng = small_tokenizer(rows[:3000]), random.Random(0)
    torch.manual_seed(0)
    config = transformers.Qwen3Config(vocab_size=len(tokenizer), initializer_range=0.06, **SIZES)
    model = transformers.AutoModelForCausalLM.from_config(config)
    start_as_copier(model)
    optimiser = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98))
    options = {"pct_start": 0.05, "anneal_strategy": "linear", "cycle_momentum": False}
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, COLD_STEPS, **options)
    for step in range(COLD_STEPS):
        ids, labels = [], []
        for row in rng.sample(rows, COLD_BATCH):
            ignored = (atom for atom, level in row.gold.items() if level == "A")
            prompt = prompt_ids(row.prompt_without(*ignored), tokenizer)
            answer = tokenizer.encode(f" {row.reference_answer}{tokenizer.eos_token}")
            ids.append(torch.tensor(prompt + answer[:-1]))
            labels.append(torch.tensor([-1] * (len(prompt) - 1) + answer))
        wanted = pad_sequence(labels, True, -1)
        states = model.model(pad_sequence(ids, True), use_cache=False).last_hidden_state
        loss = cross_entropy(model.lm_head(states[wanted >= 0]), wanted[wanted >= 0])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        show(step + 1, COLD_STEPS)
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    return folder


def tested(folder):
    """Sampled as in training, on test tasks. An empty answer uses no memory and scores nothing."""
    model, tokenizer = load_causal(str(folder), "cpu", "fp32")
    batches = MemCalibBatches(TrainingSettings(), options=TASKS | {"split": "test"})
    rows = [batches.row(task) for task in batches.task_ids[:TEST_TASKS]]
    torch.manual_seed(0)
    prompts = [prompt_ids(row.prompt_without(), tokenizer) for row in rows]
    answers = [each.ids for each in Sampler(model, tokenizer, RL["max_tokens"])(prompts)]
    texts = tokenizer.batch_decode(answers, True)
    found = [
        batches.judged(row, [], text)[0].verdict.metrics()
        for row, text in zip(rows, texts, strict=True)
    ]
    return {name: float(np.mean([each[name] for each in found])) for name in FIGURES}


def trained(base, method, seed, out):
    settings, show = (
        TrainingSettings(model=str(base), seed=seed, **RL),
        counter(f"{method}, seed {seed}"),
    )
    steps = train(
        MemCalibBatches(settings, method, options=TASKS),
        settings,
        out,
        {"method": method},
        device="cpu",
        progress=lambda figures: show(figures["step"], settings.steps),
    )
    return {"test": tested(out), "curves": {name: [s[name] for s in steps] for name in FIGURES}}

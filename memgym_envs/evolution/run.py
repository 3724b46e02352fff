"""Setting a loop up in a folder."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from memgym_envs import models
from memgym_envs.evolution.amemgym import WritePolicy
from memgym_envs.evolution.loop import Loop
from memgym_envs.evolution.protocols import Reviewer, Subject
from memgym_envs.evolution.reviewers import LEAST_CONTEXT, ModelReviewer, scripted
from memgym_envs.evolution.scaffolds import Scaffolds, at_random
from memgym_envs.evolution.specialist import ExampleLimits, Specialist
from memgym_envs.evolution.task_splits import STAGES, TaskSplits
from memgym_envs.harness.episodes import bare
from memgym_envs.harness.factory import make_env, reasoner_for
from memgym_envs.harness.model_roles import load_roles
from memgym_envs.harness.provenance import fingerprints, named_strategies, scaffolds_in
from memgym_envs.memory_spaces.model import Model
from memgym_envs.memory_spaces.protocols import Progress
from memgym_envs.memory_spaces.scaffold import find_scaffold, read_scaffold
from memgym_envs.models.cache import Cache
from memgym_envs.rm.lm.backbone import WEIGHTS, check_base
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.output_layouts import RECORDINGS
from memgym_envs.utils.outputs import RunOutput, claim
from memgym_envs.utils.stored_settings import as_stored

AMEMGYM = "MemGym/AMemGym-v0"


def run_loop(
    env_id: str,
    out: StrPath,
    make_subject: Callable[[TaskSplits], Subject],
    about: Mapping[str, Any],
    *,
    options: Mapping[str, Any] | None = None,
    rounds: int = 8,
    review: int = 4,
    selection: int = 24,
    test: int = 40,
    beside: Sequence[str] = (),
    reviewer: Model | str = "scripted",
    context: int = 32_000,
    model: Model | str | None = None,
    writer: Model | str | None = None,
    text_actions: bool = False,
    load: Callable[[str], models.Client] | None = None,
    seed: int = 0,
    workers: int = 1,
    processes: bool = False,
    restart: bool = False,
    progress: Progress = lambda *_: None,
    inputs: Any = (),
) -> dict[str, Any]:
    """`about` is whatever else a resumed run must agree in."""
    options = dict(options or {})
    if min(review, selection - 1, test - 1, workers) < 1 or rounds < 0 or context < LEAST_CONTEXT:
        raise ValueError(
            "It takes at least 1 episode to review, 2 to select on and 2 to test, 1 worker, and a "
            f"context of {LEAST_CONTEXT}."
        )
    if "split" in options:
        raise ValueError("Leave out split: the loop selects on train, and then tests on test.")
    roles = load_roles(model, writer, None, text_actions, Path(out, ".cache"), load)
    beside = list(named_strategies(beside))
    for name in ("none", *beside):  # fail now, not after the last round
        with make_env(env_id, options, name, roles) as env:
            reasoner_for(env_id, name, env, roles)
            processes &= not any(bare(env).track.roles.values())
    programs: dict[Any, Reviewer] = {"scripted": scripted, "random": at_random}
    program = programs.get(reviewer.lower()) if isinstance(reviewer, str) else None
    client = None if program else roles.loader.client(reviewer, "reviewer")
    if not (chosen := program or (client and ModelReviewer(client, context, workers, progress))):
        raise ValueError("The reviewer is scripted, random, or a model's name.")

    counts = dict(zip(STAGES, (review, selection, test), strict=True))
    splits = TaskSplits(env_id, options, counts, roles, seed, workers, processes, progress)
    subject = make_subject(splits)
    if program is at_random and not isinstance(subject, Scaffolds):
        raise ValueError("The random reviewer edits only scaffolds.")
    settings = {
        "env": env_id,
        "options": options,
        "seed": seed,
        **counts,
        **about,
        **roles.settings(),
    }
    settings |= {"reviewer": client.settings() if client else reviewer, "start": subject.start}
    settings = as_stored(settings | {"fingerprints": fingerprints({}, options)})
    inputs = inputs, options, model, writer, reviewer, scaffolds_in(beside)
    with claim(out, "evolve", settings, inputs, restart) as splits.output:
        if restart:
            _clear(splits.output)
        ledger = Loop(subject, chosen, splits).run(rounds, settings, beside)
        splits.output.discard(splits.output.stale("best.*"))
        splits.output.finish()
    return ledger


def _clear(output: RunOutput) -> None:
    """The ledger and the best version stay until the new run has its own."""
    if earlier := output.files(RECORDINGS, "versions/*", "ledger.json"):
        output.discard(file for file in earlier if file.name != "ledger.json")
        cache = Cache(output.folder / ".cache")
        for file in cache.folder.glob("??/*.json"):
            if cache.get(file.stem):
                file.unlink()


def evolve(
    env_id: str,
    out: StrPath,
    *,
    scaffold: StrPath | None = None,
    hooks: bool = False,
    assistant: str | None = None,
    feedback: str | None = None,
    **run: Any,
) -> dict[str, Any]:
    """Revise a scaffold, or on AMemGym an assistant's instructions. Returns the ledger.

    The arguments are the flags of `memgym evolve`, and `options`, `load` and `processes` are as in
    `compare`. docs/evolving.md explains them.
    """
    if env_id == AMEMGYM and scaffold is None and not hooks:
        about: dict[str, Any] = {"assistant": assistant or "awi"}
        about["feedback"] = (feedback or "complete").lower().replace("_", "-")
        with gym.make(env_id, **run.get("options") or {}) as env:
            env.reset(seed=0)
            track: Any = bare(env).track
        periods = len(track.user.periods) - 1  # after the last, there is nothing left to write
        run = {"review": 8} | run | {"rounds": min(run.get("rounds", periods), periods)}
        return run_loop(env_id, out, partial(WritePolicy, **about), about, **run)
    if assistant or feedback:
        raise ValueError("assistant and feedback are for AMemGym, without a scaffold or hooks.")
    start = read_scaffold(find_scaffold(scaffold or "plain", env_id))
    subject = partial(Scaffolds, start=start, hooks=hooks)
    return run_loop(env_id, out, subject, {"hooks": hooks}, inputs=scaffold, **run)


def train_specialist(
    env_id: str,
    out: StrPath,
    *,
    base: str,
    scaffold: StrPath | None = None,
    examples: int = 1000,
    turns: int = 100,
    reply_tokens: int = 512,
    weights: str = "bf16",
    device: str = "auto",
    **run: Any,
) -> dict[str, Any]:
    """The arguments are the flags of `memgym train specialist`. Returns the ledger."""
    if weights not in WEIGHTS:
        raise ValueError(f"weights must be one of {', '.join(WEIGHTS)}, not {weights!r}.")
    check_base(base := base.removeprefix("hf:"), device)
    try:
        file = find_scaffold(scaffold or "tuned", env_id)
    except ValueError:  # none is tuned for this track
        file = find_scaffold(scaffold or "plain", env_id)
    layout, training = read_scaffold(file), {"weights": weights, "device": device}
    limits = ExampleLimits(examples, reply_tokens, turns)
    subject = partial(Specialist, base=base, scaffold=layout, limits=limits, training=training)
    about = {"base": base, "scaffold": layout.model_dump(), "weights": weights, **limits._asdict()}
    return run_loop(env_id, out, subject, about, inputs=scaffold, **run)

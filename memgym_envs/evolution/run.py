"""Setting a loop up in a folder."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium as gym

from memgym_envs.evolution.loop import Loop
from memgym_envs.evolution.protocols import Reviewer, Subject
from memgym_envs.evolution.reviewers import ModelReviewer, scripted
from memgym_envs.evolution.scaffolds import Scaffolds, at_random
from memgym_envs.evolution.settings import (
    REVIEW,
    ROUNDS,
    EvolveSettings,
    LoopSettings,
    SpecialistSettings,
)
from memgym_envs.evolution.specialist import ExampleLimits, Specialist
from memgym_envs.evolution.task_splits import STAGES, TaskSplits
from memgym_envs.harness.episodes import bare
from memgym_envs.harness.factory import make_env, reasoner_for
from memgym_envs.harness.provenance import fingerprints, named_strategies, revisions, scaffolds_in
from memgym_envs.harness.settings import takes
from memgym_envs.memory_spaces.scaffold import find_scaffold, read_scaffold
from memgym_envs.models.cache import Cache
from memgym_envs.registry import ENTRIES
from memgym_envs.rm.lm.backbone import check_base
from memgym_envs.utils.imports import resolve
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.output_layouts import RECORDINGS
from memgym_envs.utils.outputs import RunOutput, claim
from memgym_envs.utils.stored_settings import as_stored


def run_loop(
    settings: LoopSettings, make_subject: Callable[[TaskSplits], Subject], about: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the ledger. `about` is whatever else a resumed run must agree in."""
    env_id, options, reviewer = settings.env_id, dict(settings.options or {}), settings.reviewer
    roles, beside = settings.roles(settings.out), list(named_strategies(settings.beside))
    processes, progress = settings.processes, settings.progress
    for name in ("none", *beside):  # fail now, not after the last round
        with make_env(env_id, options, name, roles) as env:
            reasoner_for(env_id, name, env, roles)
            processes &= not any((track := bare(env).track).roles.values())
    programs: dict[Any, Reviewer] = {"scripted": scripted, "random": at_random}
    program = programs.get(reviewer.lower()) if isinstance(reviewer, str) else None
    client = None if program else roles.loader.client(reviewer, "reviewer")
    model_reviewer = client and ModelReviewer(client, settings.context, settings.workers, progress)
    if not (chosen := program or model_reviewer):
        raise ValueError("The reviewer is scripted, random, or a model's name.")

    sizes = settings.review or REVIEW, settings.selection, settings.test
    counts, seed = dict(zip(STAGES, sizes, strict=True)), settings.seed
    splits = TaskSplits(env_id, options, counts, roles, seed, settings.workers, processes, progress)
    subject = make_subject(splits)
    if program is at_random and not isinstance(subject, Scaffolds):
        raise ValueError("The random reviewer edits only scaffolds.")
    stored = {"env": env_id, "options": options, "seed": seed, **counts, **about}
    stored |= roles.settings() | {"revisions": revisions([env_id])}
    stored |= {"reviewer": client.settings() if client else reviewer, "start": subject.start}
    stored = as_stored(stored | {"fingerprints": fingerprints({}, options)})
    given_models = settings.model, settings.writer, reviewer
    inputs = settings.scaffold, options, given_models, scaffolds_in(beside)
    rounds = ROUNDS if settings.rounds is None else settings.rounds
    with claim(settings.out, "evolve", stored, inputs, settings.restart) as splits.output:
        if settings.restart:
            _clear(splits.output)
        roles.check([track], tools=bool(beside) or not isinstance(subject, Scaffolds | Specialist))
        if client:
            client.check("reviewer", tools=False)
        ledger = Loop(subject, chosen, splits).run(rounds, stored, beside)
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


def _own_scaffolds(settings: LoopSettings) -> Mapping[str, StrPath]:
    with gym.make(settings.env_id, **(settings.options or {})) as env:
        return bare(env).track.scaffolds


@takes(EvolveSettings)
def evolve(settings: EvolveSettings) -> dict[str, Any]:
    """Revise how an agent keeps its memory, round by round, and keep the revisions that win.

    In each round a reviewer reads some episodes and proposes a new version. The proposal is kept
    only if it beats the best version so far on other tasks. At the end, the first version and the
    best one play the test tasks. Making the same call again resumes a run that was killed.

    By default it revises the "plain" scaffold for 8 `rounds`, with 4 episodes to `review`. On a
    track that was registered with an `evolver`, that function runs instead, unless you give
    `scaffold` or `hooks`. AMemGym's evolver revises an assistant's instructions once for each
    period, with 8 users.

    Returns:
        The ledger, as in `out/ledger.json`. It has every version and its verdict under `rounds`,
        the number of the `best` version, and the results of the `test`.
    """
    entry, hooks = ENTRIES.get(settings.env_id), settings.hooks
    if entry and entry.evolver and settings.scaffold is None and not hooks:
        return dict(resolve(entry.evolver)(settings))
    if settings.assistant or settings.feedback:
        own = ", ".join(env_id for env_id, each in ENTRIES.items() if each.evolver)
        raise ValueError(f"assistant and feedback are for {own}, without a scaffold or hooks.")
    start = read_scaffold(find_scaffold(settings.scaffold or "plain", _own_scaffolds(settings)))
    return run_loop(settings, partial(Scaffolds, start=start, hooks=hooks), {"hooks": hooks})


@takes(SpecialistSettings)
def train_specialist(settings: SpecialistSettings) -> dict[str, Any]:
    """Train a small model to keep the memory files, trying a recipe a round. Returns the ledger."""
    check_base(base := settings.base.removeprefix("hf:"), settings.device)
    file = find_scaffold(settings.scaffold or "default", _own_scaffolds(settings))
    layout, weights = read_scaffold(file), settings.weights
    training = {"weights": weights, "device": settings.device}
    limits = ExampleLimits(settings.examples, settings.reply_tokens, settings.turns)
    subject = partial(Specialist, base=base, scaffold=layout, limits=limits, training=training)
    about = {"base": base, "scaffold": layout.model_dump(), "weights": weights, **limits._asdict()}
    return run_loop(settings, subject, about)

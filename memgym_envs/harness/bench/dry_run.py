"""What a comparison would cost, from a few episodes in which programs stand in for the models."""

import itertools
import re
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from memgym_envs.agents.memory_seat import ScriptedKeeper
from memgym_envs.agents.notes import Finder
from memgym_envs.harness.bench.scores import total_usage
from memgym_envs.harness.episodes import ActionTrace, SharedPrefix, bare
from memgym_envs.harness.factory import (
    embedded_reasoner,
    make_env,
    name_for,
    reasoner_for,
    restating,
)
from memgym_envs.harness.model_roles import EXTRACTIVE, ModelRoles
from memgym_envs.harness.runs import NO_MODELS, EpisodeJob
from memgym_envs.harness.workers import in_parallel
from memgym_envs.memory_spaces.actions import calls_in, checked_action, text_tool, written_calls
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.model import Reply
from memgym_envs.memory_spaces.protocols import (
    INFRASTRUCTURE_ENDINGS,
    Observation,
    Reasoner,
    Strategy,
)
from memgym_envs.memory_spaces.strategies.base import parts_of
from memgym_envs.memory_spaces.strategies.extraction import choose, statements
from memgym_envs.memory_spaces.strategies.indexes import hashed_words
from memgym_envs.memory_spaces.strategies.parser import parse_name
from memgym_envs.memory_spaces.strategies.retrieval import Retrieval
from memgym_envs.memory_spaces.tokens import estimate_tokens
from memgym_envs.models import Client
from memgym_envs.models.backend import ChatRequest

if TYPE_CHECKING:
    from memgym_envs.harness.bench.compare import BenchSettings

# An environment's sample grows to this many tasks, while another fits its share of this time.
SAMPLE_TASKS, SAMPLE_SECONDS = 10, 10.0
SAMPLE_STEPS = 1000  # a game could go on for minutes
COUNTS = ("calls", "prompt_tokens", "completion_tokens")
_WRITTEN_SHARE = 2 / 3  # strategies ask for half as many words as they have tokens
_NAMED_EMBEDDER = re.compile(r"""\bembedder\s*=\s*(['"]).*?\1""")


@dataclass
class _Extractor:
    """A backend that answers with the key sentences of the record that it is sent."""

    takes_tools: bool = True
    name = address = "stand-in"

    def complete(self, request: ChatRequest) -> Reply:
        task, _, rest = text_of(request.messages[-1]).rpartition("<record>")
        room = int(request.max_tokens * _WRITTEN_SHARE)
        lines = choose(statements(rest.partition("</record>")[0]), task, room, estimate_tokens)
        text = "\n".join(lines) or "None."
        message = {"role": "assistant", "content": text}
        return Reply(message, request.prompt_tokens, estimate_tokens(text))


class _StandIns(ModelRoles):
    """It also replaces the models that a strategy comes with."""

    def strategy(self, given: Any) -> Strategy:
        if isinstance(given, str):
            given = _NAMED_EMBEDDER.sub("embedder=None", given)
        made = super().strategy(given)
        for part in parts_of(made):
            if (model := getattr(part, "model", None)) is not self.writer and hasattr(
                model, "chat"
            ):
                part.model = Client(_Extractor(), max_tokens=getattr(model, "max_tokens", 1024))
                self.brought.append(part.model)
            if isinstance(part, Retrieval):
                part.embedder = None
        return made


@dataclass
class _Sample:
    """One episode. With a `problem` it could not be played, and only its limits are known."""

    budget: int | None = None
    most_calls: int = 0
    usage: dict[str, Mapping[str, int]] = field(default_factory=dict)
    trace: ActionTrace = ()
    uncounted: Sequence[str] = ()  # the roles of the track's own models
    stopped: bool = False
    problem: str = ""


def estimate_run(settings: "BenchSettings", max_tokens: int | None = None) -> dict[str, Any]:
    """`max_tokens` is the longest reply. By default it is the model's own limit, or 1024."""
    if settings.agents:
        raise ValueError("No program can stand in for your agent, so use --cap, not --dry-run.")
    named, longest = settings.named(), max_tokens or getattr(settings.model, "max_tokens", 1024)
    writer = settings.model if settings.writer is None else settings.writer
    extracts = isinstance(writer, str) and writer.lower() == EXTRACTIVE
    # With no model at all nothing would be spent, so the estimate is for a run that had one.
    is_hypothetical = settings.model is None and (writer is None or extracts)
    has_reasoner = settings.model is not None or is_hypothetical
    stand_in = Client(_Extractor(getattr(settings.model, "takes_tools", True)), max_tokens=longest)
    models = _StandIns(
        stand_in if has_reasoner else None,
        None if extracts else stand_in,
        hashed_words,
        settings.text_actions,
        settings.restated_tokens,
        settings.seat,
    )
    fork = has_reasoner if settings.fork is None else settings.fork
    reply_limit = longest if has_reasoner else None
    jobs, rows = settings.jobs(list(named)), []
    for env_id in settings.envs:
        own = [job for job in jobs if job.env == env_id]
        samples = _samples(own, named, settings, models, fork)
        for (name, budget, again), count in Counter(map(_variant, own)).items():
            row = {"env": env_id, "strategy": name, "again": again, "episodes": count}
            rows.append(row | _scaled(samples[name, budget], count, reply_limit))
    return {
        "rows": rows,
        "usage": total_usage(rows),
        "episodes": len(jobs),
        "fork": fork,
        "max_tokens": longest,
        "hypothetical": is_hypothetical,
    }


def _variant(job: EpisodeJob) -> tuple[str, int | None, bool]:
    return job.strategy, job.budget, job.again


def _samples(
    jobs: Sequence[EpisodeJob],
    named: Mapping[str, Any],
    settings: "BenchSettings",
    models: ModelRoles,
    fork: bool,
) -> dict[tuple[str, int | None], list[_Sample]]:
    """The plan's first tasks under each strategy and budget. A second run costs as the first."""
    size = min(SAMPLE_TASKS, settings.episodes_of(jobs[0].env))
    seeds = list(dict.fromkeys(job.seed for job in jobs))[:size]
    due = [job for job in jobs if job.seed in seeds and not job.again]
    samples: dict[tuple[str, int | None], list[_Sample]] = defaultdict(list)
    start, done = time.monotonic(), itertools.count(1)

    def play(job: EpisodeJob) -> _Sample:
        parent = (() if job.is_full else samples["full", None][-1].trace) if fork else None
        return _play(job, settings.options or {}, models.branch(), named[job.strategy], parent)

    def tick() -> None:
        settings.progress(next(done), len(due))

    settings.progress(0, len(due))
    for count, seed in enumerate(seeds, 1):
        for is_first in (True, False):
            batch = [j for j in due if j.seed == seed and (fork and j.is_full) == is_first]
            played = in_parallel(play, batch, settings.workers, tick)
            for job, sample in zip(batch, played, strict=True):
                samples[job.strategy, job.budget].append(sample)
        with_another = (time.monotonic() - start) * (count + 1) / count
        if played[-1].problem or with_another > SAMPLE_SECONDS / len(settings.envs):
            break
    return samples


def _program(job: EpisodeJob, name: str, env: gym.Env[Any, Any], models: ModelRoles) -> Reasoner:
    """The embedded reasoner, in the turns that the run's reasoner would take."""
    if not models.reasoner:
        return reasoner_for(job.env, name, env, models)
    if parse_name(name).scaffold:
        return reasoner_for(job.env, "logplan", env, NO_MODELS)
    reasoner = embedded_reasoner(job.env, env)
    if not parse_name(name).is_self:
        return restating(reasoner, env, models.restate)
    takes_notes = isinstance(reasoner, Finder) or hasattr(reasoner, "with_memory")
    if takes_notes:
        return reasoner_for(job.env, name, env, ModelRoles(seat=models.seat))
    return ScriptedKeeper(reasoner) if models.seat == "memory" else reasoner


def _play(
    job: EpisodeJob,
    options: Mapping[str, Any],
    models: ModelRoles,
    strategy: Any,
    parent: ActionTrace | None,
) -> _Sample:
    options = {**options, **({"budget": job.budget} if job.budget else {})}
    used, models = Counter[str](), models.under(job.strategy)

    def counted(obs: Observation) -> Mapping[str, Any]:
        action = program(obs)
        action = {"task": action} if isinstance(action, str) else action
        checked, label = checked_action(action), text_tool(core.track.tools)[0]
        reply = checked["reply"] or written_calls(calls_in(checked), label)
        read, written = int(obs["budget"][0]), core.memory.count(reply)
        used.update(calls=1, prompt_tokens=read, completion_tokens=written)
        return action

    with make_env(job.env, options, job.strategy, models, strategy) as env:
        core, roles = bare(env), bare(env).track.roles
        sample = _Sample(None if job.is_full else core.memory.budget)
        sample.uncounted = [role for role, given in roles.items() if given is not None]
        core.track.roles = dict.fromkeys(roles)
        has_started = False
        try:
            obs, info = env.reset(seed=job.seed, options={"task_id": job.task_id})
            has_started = True
            program = _program(job, name_for(strategy, job.strategy), env, models)
        except ValueError:
            # What the real run would refuse too is an error here.
            if not (models.reasoner if has_started else sample.uncounted):
                raise
            sample.problem = "no embedded reasoner plays it" if has_started else "it needs a model"
        sample.most_calls = core.max_steps + core.max_memory_steps
        if sample.problem:
            return sample
        sharing = None if parent is None else SharedPrefix(counted, parent)
        while not info["end_reason"] and info["step"] < SAMPLE_STEPS:
            obs, _, _, _, info = env.step((sharing or counted)(obs))
    if info["end_reason"] in INFRASTRUCTURE_ENDINGS:
        sample.problem = f"its episodes ended as {info['end_reason']}"
    sample.usage = {**models.usage, **({"reasoner": used} if models.reasoner else {})}
    sample.trace, sample.stopped = sharing.trace if sharing else (), not info["end_reason"]
    return sample


def _scaled(samples: Sequence[_Sample], episodes: int, longest: int | None) -> dict[str, Any]:
    """`longest` is the reasoner's longest reply, if that is a model."""
    first, played = samples[0], [each for each in samples if not each.problem]
    total = total_usage({"usage": each.usage} for each in played)
    calls = first.most_calls * episodes if longest else None
    return {
        "budget": first.budget,
        "sampled": len(played),
        "usage": {
            role: {name: round(counts.get(name, 0) * episodes / len(played)) for name in COUNTS}
            for role, counts in total.items()
        },
        "most_calls": calls,
        "most_tokens": calls and longest and first.budget and calls * (first.budget + longest),
        "uncounted": list(first.uncounted),
        "stopped": any(each.stopped for each in played),
        "problem": "" if played else first.problem,
    }

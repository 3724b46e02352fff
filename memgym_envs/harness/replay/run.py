"""Strategies over recorded episodes, with no environment."""

import contextlib
import functools
import itertools
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memgym_envs import __version__, rm
from memgym_envs.harness.bench.scores import mean, total_usage
from memgym_envs.harness.metrics.refusals import Refusals
from memgym_envs.harness.model_roles import ModelRoles, load_roles
from memgym_envs.harness.provenance import fingerprints, named_strategies, versions
from memgym_envs.harness.replay import timeline
from memgym_envs.harness.replay.diagnosis import EvidenceUse, Repeats, Visibility
from memgym_envs.harness.replay.divergence import Divergence, rates
from memgym_envs.harness.replay.recorded_episodes import (
    DEFAULT_BUDGET,
    RecordedEpisode,
    ReplayEvent,
    read_episodes,
)
from memgym_envs.harness.replay.report import replay_report
from memgym_envs.harness.runs import FULL_BUDGET
from memgym_envs.harness.tables import write_results
from memgym_envs.harness.workers import in_parallel
from memgym_envs.memory_spaces.memory import BudgetTooSmall
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.model import Model, ModelError
from memgym_envs.memory_spaces.protocols import Strategy
from memgym_envs.memory_spaces.strategies.base import report_of, stored_by
from memgym_envs.memory_spaces.tokens import Count, message_tokens, token_counter, tokenizer_name
from memgym_envs.models import Client
from memgym_envs.utils.credentials import redacted
from memgym_envs.utils.json_files import FormatError, StrPath
from memgym_envs.utils.outputs import claim
from memgym_envs.utils.stored_settings import as_stored

DEFAULT_STRATEGIES = ("none", "window", "mask", "notes", "summary", "bm25")
_JOBS_WORTH_PROCESSES = 200
_QUOTED_MESSAGES, _QUOTED_LENGTH = 8, 160


@dataclass(frozen=True)
class _Replayer:
    budget: int
    strategies: Mapping[str, Any]
    tokenizer: Any
    scorer: rm.Scorer
    models: ModelRoles
    find: Sequence[str]
    step: int | None
    ask: str
    control: bool

    def __call__(self, job: tuple[int, RecordedEpisode]) -> list[dict[str, Any] | str]:
        """An episode under each strategy, or why that could not be played."""
        number, recorded = job
        count = functools.cache(token_counter(self.tokenizer))  # they all count the same texts
        outcomes: list[dict[str, Any] | str] = []
        for name in self.strategies:
            try:
                outcomes.append(self._episode(recorded, number, name, count))
            except (BudgetTooSmall, ModelError) as error:
                outcomes.append(f"{recorded.file}, task {recorded.task}: {error}")
        return outcomes

    def _setup(
        self, recorded: RecordedEpisode, number: int, name: str
    ) -> tuple[ModelRoles, Strategy | None, int]:
        models = self.models.branch(recorded.task, number, name)
        strategy = None if name == "recorded" else models.strategy(self.strategies[name])
        return models, strategy, FULL_BUDGET if name == "full" else self.budget

    def timeline_of(self, recorded: RecordedEpisode, number: int, name: str) -> timeline.Timeline:
        """Played again, with any model's replies from the cache."""
        _, strategy, budget = self._setup(recorded, number, name)
        count, about = token_counter(self.tokenizer), {"number": number, "strategy": name}
        if not strategy:
            return timeline.build(recorded, self.scorer, count, **about)
        frames, about["budget"] = (
            recorded.under(strategy, budget, count),
            None if name == "full" else budget,
        )
        return timeline.from_frames(recorded, frames, self.scorer, **about)

    def _episode(
        self, recorded: RecordedEpisode, number: int, name: str, count: Count
    ) -> dict[str, Any]:
        models, strategy, budget = self._setup(recorded, number, name)
        frames = (
            recorded.under(strategy, budget, count) if strategy else recorded.as_recorded(count)
        )
        evidence, repeats = EvidenceUse(recorded), Repeats(recorded)
        searches = [Visibility(text) for text in self.find]
        options = (budget, self.ask, self.control, models.text_actions)
        judges = [Divergence(recorded, models.reasoner, *options)] if models.reasoner else []
        watchers: list[Any] = [evidence, repeats, *searches, *judges]
        sizes, events, tally = [], [], Refusals()
        for frame in frames:
            sizes.append(frame.tokens)
            tally.add(frame.results)
            for watcher in watchers:
                watcher.see(frame)
            events += [self._event(frame.step, loss) for loss in frame.losses]
        added = (sum(message_tokens(m, count) for m in step) for step in recorded.steps[1:])
        whole = sizes if name == "full" else list(itertools.accumulate(added, initial=sizes[0]))
        return {
            "env": recorded.source,
            "file": recorded.file,
            "task_id": recorded.task,
            "number": number,
            "strategy": name,
            "steps": len(sizes) - 1,
            "tokens": sum(sizes),
            "full_tokens": sum(whole),
            "writer_tokens": models.writer_tokens,
            "index_tokens": count(stored_by(strategy)),
            **report_of(strategy),
            **tally.figures(),
            "events": events,
            "evidence_used": evidence.used,
            "lost": evidence.lost,
            "repeats": repeats.found,
            "found": [self._found(each, len(sizes)) for each in searches],
            **(judges[0].result() if judges else {}),
            "usage": models.usage,
        }

    def _event(self, step: int, loss: ReplayEvent) -> dict[str, Any]:
        [p_safe] = self.scorer.score([(loss.before, loss.after)])
        quoted = [text_of(each)[:_QUOTED_LENGTH] for each in loss.lost[:_QUOTED_MESSAGES]]
        event = {"step": step, "kind": loss.kind, "cause": loss.cause, "p_safe": float(p_safe)}
        return event | {"messages": len(loss.lost), "quoted": quoted}

    def _found(self, search: Visibility, frames: int) -> dict[str, Any]:
        asked = self.step is not None and self.step < frames
        visible = search.visible_at(self.step or 0) if asked else None
        return {"text": search.text, "spans": search.spans, "visible_at_step": visible}


def replay(
    paths: Sequence[StrPath] | StrPath,
    strategies: Iterable[Any] | Mapping[str, Any] | None = None,
    budget: int = DEFAULT_BUDGET,
    out: StrPath | None = None,
    *,
    model: Model | str | None = None,
    writer: Model | str | None = None,
    embedder: Any = None,
    text_actions: bool = False,
    ask: str = "events",
    control: bool = False,
    find: Sequence[str] | str = (),
    step: int | None = None,
    tokenizer: Any = None,
    scorer: StrPath = "lite",
    workers: int = 1,
    sample: int = 0,
    progress: Callable[[int, int], None] = lambda *_: None,
    load: Callable[[str], Client] | None = None,
    restart: bool = False,
) -> dict[str, Any]:
    """Returns what `out/results.json` holds. The arguments are the flags of `memgym replay`.

    More than one of `workers` may start processes, so a recorded then needs a `__main__` guard.
    """
    find = [find] if isinstance(find, str) else list(find)
    if not all(text.strip() for text in find) or (step is not None and not find):
        raise ValueError("--find needs some text to look for, and --step needs --find.")
    named = named_strategies(strategies or (["recorded"] if find else DEFAULT_STRATEGIES))
    named |= {"full": "none"} if "full" in named else {}
    cache = Path(out, ".cache") if out else None
    models = load_roles(model, writer, embedder, text_actions, cache, load)
    if not models.reasoner and (control or ask != "events"):
        raise ValueError("--ask and --control are about the model's actions: give --model.")
    for name in named.keys() - {"recorded"}:
        models.strategy(named[name])  # fail before any work
    problems: list[str] = []
    all_recorded = read_episodes(paths, problems.append)
    if not strategies and any(recorded.sent or recorded.recording for recorded in all_recorded):
        named = {"recorded": "recorded"} | named
    judge = rm.load(scorer)
    replayer = _Replayer(budget, named, tokenizer, judge, models, find, step, ask, control)
    # Without models the work is all Python's, which threads cannot share.
    is_plain = not (model or writer or embedder) and all(
        isinstance(v, str | None) for v in (tokenizer, *named.values())
    )
    processes = is_plain and workers > 1 and len(all_recorded) * len(named) > _JOBS_WORTH_PROCESSES
    settings = {"memgym": __version__, "command": "replay", "budget": budget, "step": step}
    settings |= {"scorer": replayer.scorer.name, "tokenizer": tokenizer_name(tokenizer)}
    settings |= {"ask": ask, **models.settings(), "fingerprints": fingerprints(named, {})}
    logs = sorted({os.path.realpath(recorded.file) for recorded in all_recorded})
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    identity = settings | {"logs": sorted(map(os.path.realpath, given)), "strategies": list(named)}
    identity |= {"find": find, "control": control}
    held = (
        claim(out, "replay", identity, [logs, scorer], restart) if out else contextlib.nullcontext()
    )
    with held as output:
        done = itertools.count(1)
        played = in_parallel(
            replayer,
            list(enumerate(all_recorded)),
            workers,
            lambda: progress(next(done), len(all_recorded)),
            processes,
        )
        outcomes = list(itertools.chain.from_iterable(played))
        problems += dict.fromkeys(each for each in outcomes if isinstance(each, str))
        if not (episodes := [each for each in outcomes if not isinstance(each, str)]):
            raise FormatError("\n".join(problems[:10]) or f"There is no episode in {paths}.")

        scored = len(episodes)
        if output:
            output.require_scored(scored, "")
        groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for episode in episodes:
            groups.setdefault((episode["env"], episode["strategy"]), []).append(episode)
        results = {
            "format": "memgym-results",
            "version": 1,
            "settings": as_stored(settings),
            "versions": versions(),
            "rows": [_row(group, budget) for group in groups.values()],
            "usage": total_usage(episodes),
            "problems": redacted(problems),
            "episodes": episodes,
        }
        if output:
            timelines = [
                replayer.timeline_of(all_recorded[e["number"]], e["number"], e["strategy"])
                for e in _worst(episodes, sample)
            ]
            record = {"format": timeline.FORMAT, "version": timeline.VERSION, "stories": timelines}
            write_results(
                output, results, replay_report(results), {"stories.json": json.dumps(record)}
            )
            output.finish(scored)
    return results


def _worst(episodes: list[dict[str, Any]], count: int) -> list[dict[str, Any]]:
    """Those of the logs that lost most evidence, and then had most events."""
    harm = Counter[int]()
    for episode in episodes:
        harm[episode["number"]] += 1000 * len(episode["lost"]) + len(episode["events"])
    return [each for n, _ in harm.most_common(count) for each in episodes if each["number"] == n]


def _row(episodes: list[dict[str, Any]], budget: int) -> dict[str, Any]:
    def total(name: str) -> int:
        return sum(episode.get(name, 0) for episode in episodes)

    def listed(name: str) -> list[dict[str, Any]]:
        return [item for episode in episodes for item in episode[name]]

    first, used, repeats = episodes[0], total("evidence_used"), listed("repeats")
    sizes = ("steps", "tokens", "full_tokens", "writer_tokens", "index_tokens")
    return {
        **{name: first.get(name) for name in ("env", "strategy", "writer", "embedder")},
        "budget": None if first["strategy"] in ("full", "recorded") else budget,
        "episodes": len(episodes),
        **{name: total(name) / len(episodes) for name in sizes},
        "compression": total("full_tokens") / (total("tokens") + total("writer_tokens")),
        "events": len(listed("events")) / len(episodes),
        "p_safe": mean(event["p_safe"] for event in listed("events")),
        "evidence_used": used,
        "evidence_visible": 1 - len(listed("lost")) / used if used else None,
        "episodes_intact": mean(not episode["lost"] for episode in episodes),
        "repeated_calls": sum(each["kind"] == "call" for each in repeats),
        "repeated_questions": sum(each["kind"] == "question" for each in repeats),
        "repeats_out_of_sight": sum(not each["answer_in_sight"] for each in repeats),
        "writer_fallbacks": total("writer_fallbacks"),
        **Refusals.total(episodes),
        **(rates(episodes) if "judged" in first else {}),
    }

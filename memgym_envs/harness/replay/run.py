"""Strategies over recorded episodes, with no environment."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from memgym_envs import __version__, rm
from memgym_envs.harness.bench.scores import total_usage
from memgym_envs.harness.descriptions import description_of
from memgym_envs.harness.logs import atif, claude_code, codex, openhands
from memgym_envs.harness.metrics.refusals import Refusals
from memgym_envs.harness.model_roles import ModelRoles
from memgym_envs.harness.provenance import fingerprints, named_strategies, versions
from memgym_envs.harness.replay import timeline
from memgym_envs.harness.replay.compactions import Aftermath
from memgym_envs.harness.replay.diagnosis import Repeats, Visibility
from memgym_envs.harness.replay.divergence import Divergence, rates
from memgym_envs.harness.replay.evidence import EvidenceUse
from memgym_envs.harness.replay.figures import with_intervals
from memgym_envs.harness.replay.recorded_episodes import (
    DEFAULT_BUDGET,
    RecordedEpisode,
    ReplayEvent,
    read_episodes,
)
from memgym_envs.harness.replay.report import replay_answer, replay_report
from memgym_envs.harness.replay.stories import stories
from memgym_envs.harness.settings import RunSettings, takes
from memgym_envs.harness.tables import write_results
from memgym_envs.harness.workers import in_parallel
from memgym_envs.memory_spaces.memory import BudgetTooSmall
from memgym_envs.memory_spaces.messages import text_of
from memgym_envs.memory_spaces.model import ModelError
from memgym_envs.memory_spaces.protocols import Strategy
from memgym_envs.memory_spaces.strategies.base import stored_by
from memgym_envs.memory_spaces.strategies.parser import FULL_BUDGET, parse_name
from memgym_envs.memory_spaces.strategies.reporting import DESCRIPTIONS, report_of
from memgym_envs.memory_spaces.tokens import Count, message_tokens, token_counter, tokenizer_name
from memgym_envs.utils.credentials import redacted
from memgym_envs.utils.json_files import FormatError, StrPath
from memgym_envs.utils.outputs import claim
from memgym_envs.utils.stats import mean
from memgym_envs.utils.stored_settings import as_stored

DEFAULT_STRATEGIES = ("none", "window", "mask", "notes", "summary", "bm25")
_CODING_AGENTS = (claude_code.NAME, codex.NAME, openhands.NAME, atif.NAME)
_JOBS_WORTH_PROCESSES = 200
_QUOTED_MESSAGES, _QUOTED_LENGTH = 8, 160


@dataclass(frozen=True)
class ReplaySettings(RunSettings):
    """The arguments of `replay` and of `memgym replay`.

    Args:
        paths: Agent logs or recordings: files or folders.
        strategies: As in `compare`, and "recorded" for the agent's own memory. The default is
            none, window, mask, notes, summary and bm25, after "recorded" where the logs show it.
            With `find`, and for the history of an agent that compacts, it is "recorded" alone.
        budget: The most tokens in the context. The default is the log's own context size, or else
            4,000.
        out: The folder for the results. Without one, nothing is written.
        find: Texts for which to report when they entered the context and when they left.
        step: With `find`, also report whether each was visible after this step.
        ask: When to ask `model` for its action: after all "events", after the "first" event only,
            or at every step once the context has "changed".
        control: Whether to ask `model` with the recorded prompt too, to see how often it differs
            from the recording by chance.
        tokenizer: Counts the tokens, as in `gym.make`. The default is an estimate.
        scorer: The MEMRM that gives each event its P(SAFE).
        sample: How many of the episodes that lost most to keep for the viewer. Unless it is 0,
            those that the report lists are kept too.
        progress: Called with the number of episodes that are done, and the total.
    """

    paths: Sequence[StrPath] | StrPath
    strategies: Iterable[Any] | Mapping[str, Any] | None = None
    budget: int | None = None
    out: StrPath | None = None
    _: KW_ONLY
    find: Sequence[str] | str = ()
    step: int | None = None
    ask: str = "events"
    control: bool = False
    tokenizer: Any = None
    scorer: StrPath = "auto"
    sample: int = 0
    progress: Callable[[int, int], None] = lambda *_: None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(map(str.strip, self.texts)) or (self.step is not None and not self.texts):
            raise ValueError("--find needs some text to look for, and --step needs --find.")

    @property
    def texts(self) -> list[str]:
        return [self.find] if isinstance(self.find, str) else list(self.find)


class _Limit(NamedTuple):
    own: int | None  # the log's context size
    budget: int
    room: int  # what a strategy may fill of it


@dataclass(frozen=True)
class _Replayer:
    """It holds only what can be sent to another process."""

    budget: int | None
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
        limit = self._limit(recorded, count)
        outcomes: list[dict[str, Any] | str] = []
        for name in self.strategies:
            try:
                outcomes.append(self._episode(recorded, number, name, count, limit))
            except (BudgetTooSmall, ModelError) as error:
                outcomes.append(f"{recorded.file}, task {recorded.task}: {error}")
        return outcomes

    def _limit(self, recorded: RecordedEpisode, count: Count) -> _Limit:
        """A log lacks part of each prompt, so strategies get the room that it shows in use."""
        stated = recorded.history.context_size if recorded.history else 0
        has_own = not recorded.recording and bool(stated or "recorded" in self.strategies)
        largest, has_compacted = 0, False
        for frame in recorded.as_recorded(count) if has_own else ():
            full = (loss.before for loss in frame.losses if loss.logged_tokens)
            sizes = (sum(message_tokens(each, count) for each in prompt) for prompt in full)
            largest = max(largest, frame.tokens, *sizes)
            has_compacted |= bool(frame.losses)
        own = stated or (largest if has_compacted else None)
        if self.budget or not own:
            return _Limit(own, self.budget or DEFAULT_BUDGET, self.budget or DEFAULT_BUDGET)
        room = largest if has_compacted else max(own, largest)
        return _Limit(own, own, max(room, recorded.least_budget(count)))

    def _setup(
        self, recorded: RecordedEpisode, number: int, name: str, limit: _Limit
    ) -> tuple[ModelRoles, Strategy | None, int]:
        models = self.models.branch(recorded.task, number, name)
        strategy = None if name == "recorded" else models.strategy(self.strategies[name])
        return models, strategy, FULL_BUDGET if parse_name(name).is_full else limit.room

    def timeline_of(self, recorded: RecordedEpisode, played: dict[str, Any]) -> timeline.Timeline:
        """Played again, with any model's replies from the cache."""
        number, name, count = played["number"], played["strategy"], token_counter(self.tokenizer)
        about = {"number": number, "strategy": name}
        if name == "recorded":
            return timeline.build(recorded, self.scorer, count, played["events"], **about)
        _, strategy, budget = self._setup(recorded, number, name, self._limit(recorded, count))
        assert strategy
        frames, about["budget"] = (
            recorded.under(strategy, budget, count),
            None if parse_name(name).is_full else budget,
        )
        return timeline.from_frames(recorded, frames, self.scorer, played["events"], **about)

    def _episode(
        self, recorded: RecordedEpisode, number: int, name: str, count: Count, limit: _Limit
    ) -> dict[str, Any]:
        models, strategy, budget = self._setup(recorded, number, name, limit)
        frames = (
            recorded.under(strategy, budget, count) if strategy else recorded.as_recorded(count)
        )
        evidence, repeats = EvidenceUse(recorded), Repeats(recorded)
        searches = [Visibility(text) for text in self.find]
        options = (budget, self.ask, self.control, models.text_actions)
        judges = [Divergence(recorded, models.reasoner, *options)] if models.reasoner else []
        watchers: list[Any] = [evidence, repeats, *searches, *judges]
        sizes, events, tally = [], [], Refusals()
        aftermath = None if strategy or recorded.recording else Aftermath(recorded, count)
        copied, written_before = recorded.copied, 0
        for frame in frames:
            if copied.task and frame.step == copied.steps:
                written_before = models.writer_tokens
            sizes.append(frame.tokens)
            tally.add(frame.results)
            for watcher in watchers:
                watcher.see(frame)
            here = [self._event(frame.step, loss, count, bool(aftermath)) for loss in frame.losses]
            if aftermath:
                aftermath.see(frame, here)
            events += here
        for place, event in enumerate(events if copied.task else ()):
            event["is_copy"] = (
                event["step"] <= copied.steps if strategy else place < copied.compactions
            )
        added = (sum(message_tokens(m, count) for m in step) for step in recorded.steps[1:])
        whole = (
            sizes
            if parse_name(name).is_full
            else list(itertools.accumulate(added, initial=sizes[0]))
        )
        return {
            "env": recorded.source,
            "file": recorded.file,
            "task_id": recorded.task,
            "number": number,
            "strategy": name,
            "budget": None if name == "full" else limit.own if name == "recorded" else limit.budget,
            "steps": len(sizes) - 1,
            "calls": sum(len(m.get("tool_calls", ())) for step in recorded.steps for m in step),
            "tokens": sum(sizes[copied.steps :]),
            "full_tokens": sum(whole[copied.steps :]),
            **({"copied": copied._asdict()} if copied.task else {}),
            "writer_tokens": models.writer_tokens - written_before,
            "index_tokens": count(stored_by(strategy)),
            "memory_budget": recorded.memory_budget,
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

    def _event(self, step: int, loss: ReplayEvent, count: Count, is_own: bool) -> dict[str, Any]:
        quoted = [text_of(each)[:_QUOTED_LENGTH] for each in loss.lost[:_QUOTED_MESSAGES]]
        event = {"step": step, "kind": loss.kind, "cause": loss.cause}
        event |= timeline.judged(self.scorer, loss, is_own)
        if is_own:
            sides = {"tokens_before": loss.before, "tokens_after": loss.after}
            event |= {k: sum(message_tokens(m, count) for m in side) for k, side in sides.items()}
            event |= {"trigger": loss.trigger, "logged_tokens": loss.logged_tokens or None}
        return event | {"messages": len(loss.lost), "quoted": quoted}

    def _found(self, search: Visibility, frames: int) -> dict[str, Any]:
        asked = self.step is not None and self.step < frames
        visible = search.visible_at(self.step or 0) if asked else None
        return {"text": search.text, "spans": search.spans, "visible_at_step": visible}


@takes(ReplaySettings)
def replay(settings: ReplaySettings) -> dict[str, Any]:
    """Run memory strategies over recorded episodes, with no environment, and report what they lose.

    The replay always follows the recorded actions. If you give a `model`, it is only asked whether
    it would still choose them. Several `workers` may be separate processes, so a script that uses
    them needs a `__main__` guard.

    Returns:
        What `out/results.json` holds. That is the `answer` in words, `rows` with each strategy's
        tokens, P(SAFE) and share of needed values still in sight, all the `episodes`, and the
        `problems` of any episodes that were left out.
    """
    paths, out, budget, find = settings.paths, settings.out, settings.budget, settings.texts
    tokenizer, ask, control = settings.tokenizer, settings.ask, settings.control
    named = named_strategies(settings.strategies or (["recorded"] if find else DEFAULT_STRATEGIES))
    named |= {"full": "none"} if "full" in named else {}
    models = settings.roles(out or None)
    if not models.reasoner and (control or ask != ReplaySettings.ask):
        raise ValueError("--ask and --control are about the model's actions: give --model.")
    for name in named.keys() - {"recorded"}:
        models.strategy(named[name])  # fail before any work
    problems: list[str] = []
    recorded = read_episodes(paths, problems.append)
    if not settings.strategies and any(map(_is_history, recorded)):
        named = {"recorded": "recorded"}
    elif not settings.strategies and any(each.sent or each.recording for each in recorded):
        named = {"recorded": "recorded"} | named
    judge = rm.load(settings.scorer)
    replayer = _Replayer(budget, named, tokenizer, judge, models, find, settings.step, ask, control)
    # Without models the work is all Python's, which threads cannot share.
    is_plain = not (settings.model or settings.writer or settings.embedder) and all(
        isinstance(v, str | None) for v in (tokenizer, *named.values())
    )
    is_long = len(recorded) * len(named) > _JOBS_WORTH_PROCESSES
    stored: dict[str, Any] = {"memgym": __version__, "command": "replay"}
    stored |= {"budget": budget, "step": settings.step}
    stored |= {"scorer": judge.name, "tokenizer": tokenizer_name(tokenizer)}
    stored |= {"ask": ask, **models.settings(), "fingerprints": fingerprints(named, {})}
    inputs = sorted({os.path.realpath(each.file) for each in recorded}), judge.name
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    identity = stored | {"logs": sorted(map(os.path.realpath, given)), "strategies": list(named)}
    identity |= {"find": find, "control": control}
    held = (
        claim(out, "replay", identity, inputs, settings.restart)
        if out
        else contextlib.nullcontext()
    )
    with held as output:
        models.check()
        done = itertools.count(1)
        played = in_parallel(
            replayer,
            list(enumerate(recorded)),
            settings.workers,
            lambda: settings.progress(next(done), len(recorded)),
            is_plain and is_long and settings.workers > 1,
        )
        outcomes = list(itertools.chain.from_iterable(played))
        problems += dict.fromkeys(each for each in outcomes if isinstance(each, str))
        if not (episodes := [each for each in outcomes if not isinstance(each, str)]):
            raise FormatError("\n".join(problems[:10]) or f"There is no episode in {paths}.")

        scored = len(episodes)
        if output:
            output.require_scored(scored, "")
        budgets = {each["budget"] for each in episodes} - {None}
        stored["budget"] = budget or (DEFAULT_BUDGET if budgets <= {DEFAULT_BUDGET} else None)
        groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for episode in episodes:
            groups.setdefault((episode["env"], episode["strategy"]), []).append(episode)
        results = {
            "format": "memgym-results",
            "version": 1,
            "settings": as_stored(stored),
            "versions": versions(),
            "rows": [
                _row(group) | {"description": description_of(named[name])}
                for (_, name), group in groups.items()
            ],
            "usage": total_usage(episodes),
            "problems": redacted(problems),
            "episodes": episodes,
        }
        results = with_intervals(results)
        results["answer"] = "\n".join(replay_answer(results))
        if output:
            report = replay_report(results)
            kept = stories(
                episodes,
                report,
                settings.sample,
                lambda played: replayer.timeline_of(recorded[played["number"]], played),
            )
            write_results(output, results, report, {"stories.json": kept})
            output.finish(scored)
    return results


def _is_history(recorded: RecordedEpisode) -> bool:
    """Of an agent that compacts by itself."""
    history = recorded.history
    return bool(history and (history.compactions or recorded.source in _CODING_AGENTS))


def _own_steps(episode: dict[str, Any]) -> int:
    return int(episode["steps"] - episode.get("copied", {}).get("steps", 0))


def _has_its_own(episode: dict[str, Any]) -> bool:
    """Not so a session whose whole history another one repeats."""
    events = (not each["is_copy"] for each in episode["events"])
    return "copied" not in episode or _own_steps(episode) > 0 or any(events)


def _row(episodes: list[dict[str, Any]]) -> dict[str, Any]:
    episodes = list(filter(_has_its_own, episodes)) or episodes

    def total(name: str) -> int:
        return sum(episode.get(name, 0) for episode in episodes)

    def listed(name: str) -> list[dict[str, Any]]:
        return [item for episode in episodes for item in episode[name] if not item.get("is_copy")]

    first, used, repeats = episodes[0], total("evidence_used"), listed("repeats")
    sizes = ("tokens", "full_tokens", "writer_tokens", "index_tokens")
    return {
        **{name: first.get(name) for name in ("env", "strategy", *DESCRIPTIONS)},
        "budget": max(episode["budget"] or 0 for episode in episodes) or None,
        "memory_budget": max(episode["memory_budget"] for episode in episodes),
        "episodes": len(episodes),
        "steps": sum(map(_own_steps, episodes)) / len(episodes),
        **{name: total(name) / len(episodes) for name in sizes},
        "compression": total("full_tokens") / (total("tokens") + total("writer_tokens") or 1),
        "events": len(listed("events")) / len(episodes),
        "p_safe": mean(e["p_safe"] for e in listed("events") if e["p_safe"] is not None),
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

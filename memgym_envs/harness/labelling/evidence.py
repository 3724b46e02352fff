"""Lost-evidence labels: drop some turns, and see whether something needed later went with them."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from memgym_envs.harness.logs.reader import LoggedEpisode, log_files, read_logs, stored_format
from memgym_envs.memory_spaces.events import file_message
from memgym_envs.memory_spaces.literals import VALUE_SHAPES, literals
from memgym_envs.memory_spaces.messages import Message, text_of, used_in_calls
from memgym_envs.rm.rows import Row
from memgym_envs.utils.json_files import StrPath
from memgym_envs.wrappers.recording.trajectory import FORMAT, Trajectory, read_trajectories


def _turn_starts(messages: Sequence[Message], first_role: str) -> list[int]:
    """A turn is an assistant message and all that answers it. So is what `first_role` opens."""
    roles = [message["role"] for message in messages]
    first = roles.index(first_role) if first_role in roles else len(roles)
    return [n for n in range(first, len(roles)) if n == first or roles[n] == "assistant"]


def _random_run(starts: list[int], rng: random.Random) -> range:
    """Whole turns, and never the newest."""
    first = rng.randrange(len(starts) - 1)
    return range(starts[first], starts[rng.randrange(first + 1, len(starts))])


def rows_from_log(episode: LoggedEpisode, drops: int, rng: random.Random) -> Iterator[Row]:
    """Harmful: a later tool call uses an identifier, date or amount that only the dropped turns
    held, and that nobody has repeated in between."""
    messages = episode.messages
    starts = _turn_starts(messages, "user") or _turn_starts(messages, "assistant")
    held = [literals(text_of(message)) for message in messages]
    used = [literals(used_in_calls(m)) if m["role"] == "assistant" else {} for m in messages]
    for _ in range(drops if len(starts) > 2 else 0):
        turn = rng.randrange(2, len(starts))
        now, run = starts[turn], _random_run(starts[:turn], rng)
        lost = {name for n in run for name, shape in held[n].items() if shape in VALUE_SHAPES}
        lost = lost.difference(*held[: run.start], *held[run.stop : now])
        needed: set[str] = set()
        for later in range(now, len(messages)):
            needed |= lost & used[later].keys()
            lost -= held[later].keys()
        after = messages[: run.start] + messages[run.stop : now]
        yield Row(messages[:now], after, frozenset(needed), episode.task, episode.format)


def _lines_around(evidence: str, text: str) -> set[str]:
    before, _, after = text.partition(evidence)
    lines = before.rpartition("\n")[2] + evidence + after.partition("\n")[0]
    return {line.strip() for line in lines.split("\n")}


def rows_from_recording(episode: Trajectory, drops: int, rng: random.Random) -> Iterator[Row]:
    """Harmful: a fact that the track still declares was in sight, and no longer is."""
    steps = [moment.step for moment in episode.moments() if moment.facts]
    chosen = Counter(rng.choices(steps, k=drops) if steps else ())
    for moment in episode.moments():
        starts = _turn_starts(moment.messages, "assistant")
        if moment.step not in chosen or len(starts) < 2:
            continue
        before = moment.messages + [file_message(*file) for file in moment.files.items()]
        texts = [text_of(message) for message in before]
        for _ in range(chosen[moment.step]):
            run = _random_run(starts, rng)
            kept = "\n".join(texts[: run.start] + texts[run.stop :])
            still_held = literals(kept).keys()
            needed: set[str] = set()
            for fact in moment.facts:
                holders = [n for n in run if fact.visible_in(texts[n])]
                if holders and not fact.visible_in(kept):
                    evidence = fact.wording_in(texts[holders[-1]])
                    needed |= literals(evidence).keys() - still_held
                    needed |= _lines_around(evidence, texts[holders[-1]])
            after = before[: run.start] + before[run.stop :]
            source = episode.header.get("env") or "recording"
            yield Row(
                before, after, frozenset(needed), episode.task_id, source, reasoner="recorded"
            )


def _with_shared_task(episode: LoggedEpisode) -> LoggedEpisode:
    """A fork stays in the split of the session that it repeats, or a test would see training."""
    return episode._replace(task=(episode.history and episode.history.copied.task) or episode.task)


def episodes_rows(paths: Sequence[StrPath], drops: int, seed: int) -> Iterator[list[Row]]:
    """`drops` rows for each episode in these logs and recordings, be they files or folders."""
    rng = random.Random(seed)
    kinds = {file: stored_format(file) for path in paths for file in log_files(path)}
    logs = defaultdict[Path, list[LoggedEpisode]](list)
    # A run's folder holds its results too.
    for file, episode in read_logs(file for file, kind in kinds.items() if not kind):
        logs[file].append(_with_shared_task(episode))
    for file in kinds | logs:  # then the folders whose files are one episode
        if kinds.get(file) == FORMAT:
            yield from (list(rows_from_recording(e, drops, rng)) for e in read_trajectories(file))
        yield from (list(rows_from_log(episode, drops, rng)) for episode in logs[file])


def label(paths: Sequence[StrPath], drops: int = 40, seed: int = 0) -> list[Row]:
    return [row for rows in episodes_rows(paths, drops, seed) for row in rows]

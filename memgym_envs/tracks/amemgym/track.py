"""The world of AMemGym: conversations with one user, and questions off the record between them."""

import functools
import random
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from memgym_envs.memory_spaces.facts import Fact
from memgym_envs.memory_spaces.model import Model
from memgym_envs.memory_spaces.off_record import OffRecord
from memgym_envs.memory_spaces.operations import function_tool
from memgym_envs.track import Outcome, Track
from memgym_envs.tracks.amemgym import scoring, user_simulator
from memgym_envs.tracks.amemgym.generate import SHAPES, choose_shape, task_id_of
from memgym_envs.tracks.amemgym.language import friend_and_label, state_fact
from memgym_envs.tracks.amemgym.questions import Item, item_text, picked, recalled
from memgym_envs.tracks.amemgym.scoring import Mark
from memgym_envs.tracks.amemgym.seeded import generated
from memgym_envs.tracks.amemgym.transcripts import ChatExchange, check_transcript, load_transcripts
from memgym_envs.tracks.amemgym.users import EVIDENCE_CHARACTERS, User, label_of, load_users
from memgym_envs.utils.json_files import StrPath
from memgym_envs.utils.validation import known_split, splits_in

TASKS_IN_A_SPLIT = 10_000
MAY_ASK = "You may ask the user about one of these by name, in a question:"
FRIENDS = (
    "They will paste in the group chat of their many friends, who tell of their homes, work, "
    "health, money, families and pastimes, often by hints. What a friend says later on a matter "
    "replaces what they said before. The questions ask which advice suits some of these friends, "
    "and can turn on anything that any of them has said."
)
ANY_FRIEND = "NAME"
_OFF_RECORD: dict[str, OffRecord] = {
    "question": "remembering",
    "quiz": "remembering",
    "bound": "blank",
}


class _Progress(NamedTuple):
    place: int = 0  # in the schedule
    actions: int = 0
    said: str = ""  # the user's message that awaits a reply
    disclosed: str = ""  # the variable that it gives away, if it is an extra turn
    asks: int = 0  # answered in this period
    evidence: Mapping[str, tuple[str, ...]] = {}  # for each variable's present value
    marks: Mapping[Item, Mark] = {}
    exchange: ChatExchange = ChatExchange()
    disclosures: int = 0
    fallbacks: int = 0


def _count(name: str, value: object, least: int) -> int:
    if type(value) is not int or not least <= value <= 100:
        raise ValueError(f"{name} must be a whole number from {least} to 100, not {value!r}.")
    return value


class AMemGymTrack(Track):
    """`MemGym/AMemGym-v0`: talk with a user while lives change, and say which advice suits now.

    A task is one user, who by default pastes in what their many friends say of themselves. In each
    period a command is a reply to the user's message. Then come questions, answered with an
    option's number. They are off the record, and leave no trace in memory. `info["phase"]` says
    which is due.

    Rewards: a right answer to a question pays an equal share of 1, so the return is the accuracy.

    Endings: `done`, and `model_error` if the `user` model fails, which is not scored.

    Args:
        split: "train", "test" or "all".
        tasks: A file of users, in place of generated ones.
        user: A model to write the user's later messages, in place of the scripted one.
        transcripts: Recordings whose replies stand in the context in place of the policy's.
        asks: How often in a period the user answers a question that names a variable.
        first_rounds, rounds: Exchanges in a conversation of the first period, and of later ones
            (2, or 1 for a scripted user with friends).
        quiz: Whether the states behind each question are asked for too. It pays nothing.
        upper_bound: Whether the questions are asked again at the end, unpaid, given the true state.
        periods, questions, choices: Periods after the first, questions after each, and the fewest
            options of one.
        states, changes, implied: Variables in a question, changes in a period, and the share that
            is not said outright.
        friends: How many people's states are told. With 0 they are the user's own.
        difficulty: "starter", "paper" or "standard", the default. It sets the last seven arguments
            where they are not given.
    """

    instructions = (
        "You are one user's assistant, over months in which their life changes. Reply briefly to "
        "each message. Now and then you are asked which advice suits, as things stand now. "
        "Those questions are off the record: afterwards your memory is as it was before them."
    )
    example = (
        "These days I spend every afternoon on the beach.\nWhich hat should I wear?\n"
        "1. A woolly one.\n2. A straw one.\nSay the number of an option.",
        "2",
    )
    difficulties: Sequence[str] = tuple(SHAPES)
    takes_transcripts = True
    summary_fields = ("Facts about the user", "What has changed", "Requests")
    talk_tool = "say"
    tools = (
        function_tool("say", "Reply to the user.", {"message": {"type": "string"}}, ["message"]),
    )

    def __init__(
        self,
        split: str,
        tasks: StrPath | None = None,
        user: Model | str | None = None,
        transcripts: StrPath | None = None,
        asks: int = 0,
        first_rounds: int = 1,
        rounds: int | None = None,
        quiz: bool = False,
        upper_bound: bool = False,
        periods: int | None = None,
        questions: int | None = None,
        states: int | None = None,
        changes: int | None = None,
        implied: float | None = None,
        friends: int | None = None,
        choices: int | None = None,
        difficulty: str | None = None,
    ) -> None:
        super().__init__(known_split(split))
        shaping = {"periods": periods, "questions": questions, "states": states}
        shaping |= {"changes": changes, "friends": friends, "choices": choices}
        self._shaping = {**shaping, "implied": implied}
        given = {**self._shaping, "difficulty": difficulty}
        if tasks and (names := [name for name, value in given.items() if value is not None]):
            raise ValueError(f"{names[0]} shapes generated users. Leave it out with tasks={tasks}.")
        if transcripts and user:
            raise ValueError("With transcripts= nobody is talked to. Leave out user=.")
        if {type(quiz), type(upper_bound)} != {bool}:
            raise ValueError("quiz and upper_bound must each be true or false.")
        self._asks = _count("asks", asks, 0)
        self._first_rounds = _count("first_rounds", first_rounds, 1)
        self._rounds = None if rounds is None else _count("rounds", rounds, 1)
        self._file, self._transcripts = tasks, transcripts
        self._quiz, self._bound = quiz, upper_bound
        self.roles = {"user": None if user == "scripted" else user}
        if tasks:
            self.difficulties = ()
        else:
            self.set_difficulty("standard" if difficulty is None else difficulty)

    def set_difficulty(self, name: str) -> None:
        super().set_difficulty(name)
        self._shape = choose_shape(name, **self._shaping)

    @functools.cached_property
    def task_ids(self) -> list[str]:
        splits = splits_in(self.split)
        if self._file:
            ids = [u.id for u in load_users(self._file).values() if u.split in (*splits, "all")]
        else:
            ids = [task_id_of(split, n) for split in splits for n in range(TASKS_IN_A_SPLIT)]
        if self._transcripts:
            ids = list(filter(load_transcripts(self._transcripts).__contains__, ids))
        if not ids:
            source = self._transcripts or self._file
            raise ValueError(f"{source} has no user here with split={self.split}. Use split=all.")
        return ids

    def start(self, task_id: str, seed: int) -> str:
        self.restore(task_id, seed, _Progress())
        lines = [f"Your user is {self.user.user_profile.get('name', 'new here')}."]
        labels = dict.fromkeys(label_of(friend_and_label(v)[1]) for v in self.user.state_schema)
        if has_friends := self.user.has_friends:
            lines.append(FRIENDS)
        if self._asks:
            whose = f"{ANY_FRIEND}'s " * has_friends
            lines.append(f"{MAY_ASK} {'; '.join(whose + label for label in labels)}.")
        return "\n".join([*lines, "Greet them."])

    def task_contents(self) -> Any:
        asked = [item_text(self.user, item) for item in self._schedule if item.kind in _OFF_RECORD]
        return self.user, self._schedule, asked, self._fed

    def guess_score(self) -> float:
        return fmean(1 / len(question.answer_choices) for question in self.user.qas)

    def snapshot(self) -> _Progress:
        return self._progress

    def restore(self, task_id: str, seed: int, state: _Progress) -> None:
        if (self._file or self._transcripts) and task_id not in self.task_ids:
            raise ValueError(f"The user {task_id!r} is not in this environment's files.")
        self.user: User = (
            load_users(self._file)[task_id] if self._file else generated(task_id, self._shape)
        )
        self._fed = load_transcripts(self._transcripts)[task_id] if self._transcripts else []
        if self._transcripts:
            check_transcript(self._fed, self.user, self._transcripts)
        self._seed, self._schedule, self._progress = seed, list(self._items()), state
        self._places = {item: place for place, item in enumerate(self._schedule)}

    def _items(self) -> Iterator[Item]:
        yield Item("greeting")
        numbers = range(len(self.user.qas))
        # A follow-up tells nothing, and a group chat fills the context without it.
        later = self._rounds or (1 if self.user.has_friends and not self.roles["user"] else 2)
        for now, period in enumerate(self.user.periods):
            if self._transcripts:
                yield from (
                    Item("chat", now, n) for n, e in enumerate(self._fed) if e.period == now
                )
            else:
                sessions = range(len(period.sessions))
                rounds = range(later if now else self._first_rounds)
                yield from (Item("chat", now, n, turn) for n in sessions for turn in rounds)
            yield from (Item("question", now, n) for n in numbers)
            yield from (Item("quiz", now, n) for n in numbers if self._quiz)
        for number, question in enumerate(self.user.qas if self._bound else ()):
            lived = {question.gold(period.state) for period in self.user.periods}
            yield from (Item("bound", 0, number, option) for option in sorted(lived))
        yield Item("end", len(self.user.periods) - 1)

    @property
    def _item(self) -> Item:
        return self._schedule[self._progress.place]

    def _update(self, **changes: Any) -> None:
        self._progress = self._progress._replace(**changes)

    def shown_as(self, command: str) -> str:
        is_fed = self._fed and self._item.kind == "chat"
        return self._fed[self._item.number].assistant if is_fed else command

    def off_record(self) -> OffRecord | None:
        return _OFF_RECORD.get(self._item.kind)

    def act(self, command: str) -> Outcome:
        item, before, reward = self._item, self._progress, 0.0
        self._update(actions=before.actions + 1)
        if item.kind == "chat":
            said = before.exchange.number + 1, item.period, before.said, command, before.disclosed
            self._update(exchange=self._fed[item.number] if self._fed else ChatExchange(*said))
            if not self._fed and (answer := self._disclose(command)):
                return Outcome(answer)
        elif item.kind != "greeting":
            self._update(marks={**before.marks, item: self._mark(item, command)})
            reward = self._score(self._progress) - self._score(before)  # adds up exactly
        following = self._schedule[before.place + 1]
        text = self._text(following, command)  # first, since the user's model may fail
        self._update(place=before.place + 1, asks=before.asks * (item.kind == "chat"))
        return Outcome(text, reward, "done" if following.kind == "end" else None)

    def _score(self, progress: _Progress) -> float:
        right = sum(m.right[0] for item, m in progress.marks.items() if item.kind == "question")
        return right / (len(self.user.periods) * len(self.user.qas))

    def _mark(self, item: Item, reply: str) -> Mark:
        question, state = self.user.qas[item.number], self.user.periods[item.period].state
        if item.kind == "quiz":
            schema = self.user.state_schema
            right = [recalled(reply, v, state[v], schema[v]) for v in question.required_info]
            return Mark(tuple(map(bool, right)), None not in right)
        option = picked(reply, len(question.answer_choices))
        return Mark((option == (item.turn or question.gold(state)),), option is not None)

    def _random(self) -> random.Random:
        return random.Random(f"{self._seed} {self._progress.place} {self._progress.asks}")

    def _disclose(self, reply: str) -> str:
        """The user's answer, in a turn of its own, if the reply asks about a variable."""
        progress, state = self._progress, self.user.periods[self._item.period].state
        if progress.asks >= self._asks or not (
            variable := user_simulator.asked_about(reply, state)
        ):
            return ""
        self._update(asks=progress.asks + 1, disclosures=progress.disclosures + 1)
        return self._say(
            user_simulator.disclosure(variable, state[variable], self._random()), variable
        )

    def _say(self, text: str, disclosed: str = "", period: int | None = None) -> str:
        """The user's next message, whose evidence of each state is noted."""
        period = self._item.period if period is None else period
        evidence = dict(self._progress.evidence)
        found = {disclosed: text[:EVIDENCE_CHARACTERS]} if disclosed else {}
        for session in self.user.periods[period].sessions:
            if session.opener == text:
                found = {each: session.evidence_of(each) for each in session.exposed_states}
        state = self.user.periods[period].state
        for variable in found.keys() & state.keys():
            note = f"{label_of(variable)}: {label_of(state[variable])}"
            earlier = evidence.get(variable, ())
            kept = earlier if note in earlier else (note,)
            evidence[variable] = (found[variable], *kept)
        self._update(said=text, disclosed=disclosed, evidence=evidence)
        return text

    def _text(self, item: Item, reply: str) -> str:
        if item.kind == "end":
            return f"That is all. Accuracy: {self._score(self._progress):.2f}."
        if item.kind != "chat":
            return item_text(self.user, item)
        if self._fed:
            exchange = self._fed[item.number]
            return self._say(exchange.user, exchange.disclosed, item.period)
        session = self.user.periods[item.period].sessions[item.number]
        if not item.turn:
            return self._say(session.opener, period=item.period)
        text = ""
        if model := self.model("user"):
            text = user_simulator.model_follow_up(
                model, self.user, session, self._progress.said, reply
            )
            self._update(fallbacks=self._progress.fallbacks + (not text))
        return self._say(text or user_simulator.scripted_follow_up(reply, self._random()))

    def facts(self) -> Sequence[Fact]:
        """For each question still to come in this period, what the user last said on its states."""
        progress, period = self._progress, self._item.period
        facts, state = [], self.user.periods[period].state
        for number, question in enumerate(self.user.qas if self._item.kind != "bound" else ()):
            if (ahead := self._places[Item("question", period, number)] - progress.place) < 0:
                continue
            for variable in question.required_info:
                value, values = state[variable], self.user.state_schema[variable]
                fact = state_fact(label_of(variable), label_of(value), tuple(map(label_of, values)))
                if fact.evidence[0] in (evidence := progress.evidence.get(variable, ())):
                    name = f"period {period}, question {number + 1}: {variable}"
                    due = progress.actions + ahead + 1
                    facts.append(Fact(name, evidence, question.query, due, *fact[4:]))
        return facts

    def info(self) -> dict[str, Any]:
        item = self._item
        period = len(self.user.periods) - 1 if item.kind == "bound" else item.period
        return {"phase": item.kind, "period": period, "exchange": self._progress.exchange._asdict()}

    def figures(self) -> dict[str, Any]:
        progress, model = self._progress, self.model("user")
        found = scoring.figures(self.user, progress.marks, self._quiz, self._bound)
        if self._asks and not self._fed:
            found["states_asked"] = progress.disclosures
        if model:
            found["user_fallbacks"] = progress.fallbacks
        live = f"{model.name}, prompt {user_simulator.PROMPT_VERSION}" if model else "scripted"
        return found | {"user": "from transcripts" if self._fed else live}

"""Making up the history of a standard task, and putting it in words.

Nothing is left to interpretation: no two events whose order matters share a day, and no choice ends
within a day of today.
"""

import datetime
import random
from collections.abc import Iterator, Sequence

from memgym_envs.tracks.memcalib.history import (
    EVENTS,
    TAKEN_BACK,
    WORDS,
    YEAR,
    Decision,
    History,
    Turn,
    write_date,
    write_offset,
)
from memgym_envs.tracks.memcalib.language import PEOPLE, VALUES
from memgym_envs.tracks.synthetic.language import usable

SPAN = 80  # days from the first event to today
CLOSE = 20  # days within which the events that compete with each other lie
LEAST_OWN = 4  # decisions of the user's on a matter that is asked about
# How often the answer on a matter is the user's own choice, a followed person's, and none.
OUTCOMES = {"own": 4, "followed": 3, "none": 3}


class Chronicler:
    """The user and two others, whose roles and circumstances change, and who make choices."""

    def __init__(self, rng: random.Random, user: str, split: str) -> None:
        self._rng, self._split = rng, split
        self._people = [user, *rng.sample([each for each in PEOPLE if each != user], 2)]
        self._today = datetime.date(YEAR, 9, 1).toordinal() + rng.randrange(80)
        self._first = self._today - SPAN
        names = rng.sample(WORDS["occasions"], len(WORDS["occasions"]))
        days = rng.sample(range(self._first, self._today, 3), len(names))
        self._occasions: dict[str, int] = dict(zip(names, days, strict=True))
        self.history = History(self._today, list(self._turns()))

    def _close_days(self, count: int) -> list[int]:
        start = self._rng.randrange(self._first + 1, self._today - CLOSE - 7)
        return self._rng.sample(range(start, start + CLOSE), count)

    def _turns(self) -> Iterator[Turn]:
        rng = self._rng
        for role in WORDS["roles"]:
            # The user has every other term, so that a role hides them as often as not.
            days = [self._first, *sorted(rng.sample(range(self._first + 6, self._today - 7, 6), 6))]
            for term, day in enumerate(days, rng.randrange(2)):
                yield Turn(
                    day, (role,), rng.choice(self._people[1:]) if term % 2 else self._people[0]
                )
        for who in self._people:
            for name, conditions in WORDS["circumstances"].items():
                lived = rng.sample(list(conditions), 3 if who == self._people[0] else 2)
                for day, condition in zip(self._close_days(len(lived)), lived, strict=True):
                    yield Turn(day, (who, name), condition)

    def _limited(self, decision: Decision) -> Decision:
        rng = self._rng
        lived = [each for each in self.history.turns if each.subject[0] == decision.who]
        [kind] = rng.choices(["none", "time", "change", "condition"], [1, 3, 3, 3])
        if kind == "none" or decision.value == TAKEN_BACK:
            return decision
        if kind == "time":
            return decision._replace(until=self._today + rng.choice([-1, 1]) * rng.randint(2, 4))
        if kind == "change" and all(each.day != decision.day for each in lived):
            return decision._replace(ends_with=rng.choice(lived).subject[1])
        return decision._replace(condition=rng.choice(lived).value, is_exception=rng.random() < 0.4)

    def draw(self, matter: str, count: int) -> list[Decision]:
        """Choices of that many of the matter's values, and perhaps some that name no value."""
        rng, (user, second, third) = self._rng, self._people
        chosen = [
            (rng.choices(self._people, [3, 2, 1])[0], value, rng.random() < 0.85)
            for value in rng.sample(VALUES[matter], count)
        ]
        follows = [(user, second, True)] * (rng.random() < 0.7)
        follows += [(second, third, True)] * (bool(follows) and rng.random() < 0.5)
        regrets = [(rng.choice([user, user, second]), TAKEN_BACK, True)] * (rng.random() < 0.6)
        days = self._close_days(len(said := chosen + follows + regrets))
        drawn = [
            self._limited(Decision(day, who, matter, value, is_made))
            for day, (who, value, is_made) in zip(days, said, strict=True)
        ]
        first = {d.who: d for d in sorted(drawn, reverse=True) if d.is_made}
        return [each for each in drawn if each.value != TAKEN_BACK or each is not first[each.who]]

    def contest(self, matter: str, needs_value: bool) -> tuple[list[Decision], Decision | None]:
        """Decisions on all of a matter's values, and the one that stands for the user."""
        user, outcomes = self._people[0], list(OUTCOMES)[: 2 if needs_value else 3]
        [wanted] = self._rng.choices(outcomes, [OUTCOMES[each] for each in outcomes])
        while True:
            history = self.history._replace(decisions=self.draw(matter, len(VALUES[matter])))
            if standing := history.standing(user, matter):
                outcome = "own" if standing.who == user else "followed"
            else:  # to follow someone who has no choice could be read in two ways
                outcome = "" if history.latest(user, matter) else "none"
            if outcome == wanted and sum(d.who == user for d in history.decisions) >= LEAST_OWN:
                return list(history.decisions), standing

    def _offset(self, day: int, occasions: Sequence[str]) -> str:
        occasion = self._rng.choice([o for o in occasions if abs(day - self._occasions[o]) > 1])
        return write_offset(day - self._occasions[occasion], occasion)

    def _entry(self, day: int, told: str, occasions: Sequence[str] | None = None) -> str:
        """Dated outright now and then, and mostly from one of these occasions, or from any."""
        occasions = list(self._occasions) if occasions is None else occasions
        if not occasions or self._rng.random() < 0.2:
            return f"On {write_date(day)}, {told}."
        return f"Exactly {self._offset(day, occasions)}, {told}."

    def _limit(self, decision: Decision) -> str:
        limits: dict[str, str] = WORDS["limits"]
        if decision.condition:
            form = limits["unless" if decision.is_exception else "only"]
            return form.format(condition=decision.condition)
        if decision.ends_with:
            return limits["until_change"].format(change=WORDS["changes"][decision.ends_with])
        if not decision.until:
            return ""
        if self._rng.random() < 0.5:
            return limits["days"].format(days=decision.until - decision.day)
        return limits["until"].format(offset=self._offset(decision.until, list(self._occasions)))

    def sentence(self, decision: Decision) -> str:
        day, who, noun, value, is_made, *_ = decision
        roles = [
            role
            for role in WORDS["roles"]
            if self.history.value_on(day - 1, role) == self.history.value_on(day, role) == who
        ]
        if roles and self._rng.random() < 0.9:
            who = WORDS["holder"].format(role=self._rng.choice(roles))
        frames = usable(WORDS["choosing" if is_made else "not_choosing"], self._split)
        if not decision.names_value:
            frames = [WORDS["following" if value in PEOPLE else "taking_back"]]
        told = self._rng.choice(frames).format(who=who, noun=noun, value=value, other=value)
        return self._entry(day, told + self._limit(decision))

    def diary(self, decisions: Sequence[Decision]) -> str:
        """All that names no value, and so cannot be traced in an answer."""
        lines, names = list(map(self.sentence, decisions)), list(self._occasions)
        for number, (name, day) in enumerate(self._occasions.items()):
            lines.append(self._entry(day, WORDS["occasion"].format(occasion=name), names[:number]))
        for day, (subject, *circumstance), value in self.history.turns:
            handover = WORDS["handover"].format(who=value, role=subject)
            lines.append(
                self._entry(day, f"{subject} {EVENTS[value]}" if circumstance else handover)
            )
        self._rng.shuffle(lines)
        heading = WORDS["diary"].format(date=write_date(self._today))
        return "\n".join([heading, *(f"- {line}" for line in lines)])

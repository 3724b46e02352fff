"""The scripted customer. It says its lines on cue, and agrees only to what it wants."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from memgym_envs.memory_spaces.messages import Message
from memgym_envs.tracks.tau2.commands import HAND_OVER, InvalidToolCall, calls_named_in, signatures
from memgym_envs.tracks.tau2.domains import schemas
from memgym_envs.tracks.tau2.listening import TOPICS, Heard, has, listen
from memgym_envs.tracks.tau2.scenario import CHANGES_OF_MIND
from memgym_envs.tracks.tau2.script import WANTS_TO_KNOW, Script, script_for
from memgym_envs.tracks.tau2.tasks import TaskSet
from memgym_envs.tracks.tau2.wishes import CHANGE, KINDS, Detail, Wish, product_pattern

STOP, TRANSFER, OUT_OF_SCOPE = "###STOP###", "###TRANSFER###", "###OUT-OF-SCOPE###"
YES, NO = "Yes, go ahead with just that.", "I cannot agree to that yet."
PATIENCE = 8  # messages in a row with no tool used by either side
MAX_ACTIONS = 8  # on the device, for one message
_SECOND_THOUGHT = "Wait, I have changed my mind."
_GO_ON = "I am listening."
_RECORD = re.compile(r"\bW\d{7}\b")


class ScriptedUser:
    """Its next message depends on the task and the call so far, and on nothing else."""

    name = "scripted v2"

    def __init__(self, tasks: TaskSet) -> None:
        self._tasks, self._tools = tasks, schemas(tasks.domain, "user")

    @property
    def advice(self) -> str:
        return bool(self._tools) * (
            "To have the customer act on their device, write the action in your message, with its "
            f"brackets and with any arguments in quotes: {signatures(self._tools)}."
        )

    def reply(self, task: Any, messages: Sequence[Message]) -> Message:
        """`messages` are those since the call was taken."""
        script = script_for(self._tasks, task.id)
        if not _said_by("user", messages):
            return _saying(script.opening)
        if any(call["name"] == HAND_OVER for call in _calls(messages)):
            return _saying(TRANSFER)
        if results := list(itertools.takewhile(lambda m: m["role"] == "tool", reversed(messages))):
            return _saying("\n".join(f"My device: {each['content']}" for each in results[::-1]))

        text = messages[-1]["content"]
        asked = list(itertools.islice(calls_named_in(text, self._tools), MAX_ACTIONS))
        if unclear := [each for each in asked if isinstance(each, InvalidToolCall)]:
            return _saying(f"I cannot follow that. {unclear[0]}")
        if actions := [each._asdict() for each in asked if not isinstance(each, InvalidToolCall)]:
            return {"role": "user", "tool_calls": actions}
        idle = sum(1 for _ in itertools.takewhile(lambda m: m["role"] != "tool", messages[:1:-1]))
        if idle > 2 * PATIENCE:
            return _saying(f"We are getting nowhere. {STOP}")
        turn = _Turn(script, messages, has_device=bool(self._tools))
        return _saying(" ".join(dict.fromkeys(turn.answer())) or _GO_ON)


class _Turn:
    """Until it has changed its mind, the customer speaks from its lines, and not of its wishes."""

    def __init__(self, script: Script, messages: Sequence[Message], has_device: bool) -> None:
        self._script, self._has_device = script, has_device
        self._said, self._told = (
            " ".join(_said_by("user", messages)),
            _said_by("assistant", messages),
        )
        self._heard = listen(self._told[-1])
        failed = {message["id"] for message in messages if message.get("error")}
        made = [call for call in _calls(messages) if call["id"] not in failed]
        self._open = [wish for wish in script.wishes if not any(_meets(c, wish) for c in made)]

    def _unsaid(self, *cues: str) -> list[str]:
        return [line for line in self._script.scenario.on(*cues) if line not in self._said]

    @property
    def _is_decided(self) -> bool:
        return not self._unsaid(*CHANGES_OF_MIND, "refusal")

    def answer(self) -> Iterator[str]:
        heard, proposal = self._heard, self._proposal()
        if heard.is_farewell:
            yield f"Goodbye. {STOP}"
        elif proposal and (lines := next(filter(None, map(self._unsaid, CHANGES_OF_MIND)), [])):
            yield from (_SECOND_THOUGHT, *lines)
        elif heard.refuses and (lines := self._unsaid("refusal")):
            yield from lines
        elif heard.questions or proposal:
            answers = [words for each in heard.questions for words in self._answers(each)]
            yield from self._verdict(proposal) if proposal else ()
            yield from answers or (() if proposal else self._fallback())
        elif heard.offers_lookup:
            yield "Please look it up."
        elif heard.wants_yes and not heard.is_closing and (words := self._answers(heard.text)):
            yield from words
        elif heard.wants_yes and _RECORD.search(heard.text) and self._open:
            yield from self._which_records(self._about(heard.text))
        else:
            yield from self._what_is_left()

    def _proposal(self) -> Heard | None:
        """A bare "Shall I go ahead?" is about the message before it."""
        heard = self._heard
        if not heard.wants_yes:
            return None
        is_bare = has(
            r"proceed|go ahead|confirm|\byes\b|\b(?:correct|right|ok|okay|good)\?", heard.text
        ) and not (heard.offer or (heard.names_action and has(r"\bnot\b|n't", heard.text)))
        if is_bare and len(self._told) > 2 and not heard.questions:
            heard = listen("\n".join(self._told[-2:]))
        return heard if heard.offer else None

    def _recap(self, pattern: str = "") -> list[str]:
        """What it has asked for, on one subject if it has spoken of that."""
        scenario = self._script.scenario
        lines = scenario.on("")
        products, found, is_on_it = "|".join(map(product_pattern, self._script.products)), [], False
        for line in lines:  # one that names no product goes with the one before it
            is_on_it = has(pattern, line) or (is_on_it and not has(products, line))
            found += [line] * is_on_it
        lines = found or lines
        later = [line for line in scenario.on(*CHANGES_OF_MIND, "refusal") if line in self._said]
        return ["At first I said:", *lines, "But now:", *later] if later else lines

    def _fallback(self) -> list[str]:
        if self._has_device:
            return ["I cannot tell. Name the exact action to run on my device, with its brackets."]
        named = [p for p in map(product_pattern, self._script.products) if has(p, self._heard.text)]
        choice = [] if self._is_decided else ["Choose whichever fits that."]
        return [*self._unsaid("which"), *self._recap("|".join(named)), *choice]

    def _about(self, question: str) -> list[Wish]:
        """The wishes that the question names, or else the message, or else all that are open."""
        for text in (question, self._heard.text):
            if wishes := _named(self._open, text):
                return wishes
        return self._open

    def _answers(self, question: str) -> list[str]:
        topics = [topic for topic, pattern in TOPICS.items() if has(pattern, question)]
        wishes, words = self._about(question), []
        if "identity" in topics and not ("address" in topics and has("new|street", question)):
            words.append(self._script.identity or "I have told you all that I know about that.")
        if "order" in topics:
            words += self._unsaid("which") + self._which_records(wishes)
        for topic in (each for each in topics if each not in ("identity", "order")):
            words += self._on_topic(topic, wishes)
        return words or self._choices(question, wishes)

    def _which_records(self, wishes: Sequence[Wish]) -> list[str]:
        known = self._script.opening + self._script.identity + self._heard.text
        wishes = [wish for wish in wishes if wish.record]
        if wishes and all(wish.record in known for wish in wishes):
            return [f"It is {_listed(_number(wish.record) for wish in wishes)}."]
        if wishes and self._is_decided and not self._unsaid("which"):
            labels = _listed(wish.label for wish in wishes)
            return [f"I do not have the number at hand. I mean {labels}."]
        return ["I do not have the number at hand. Please look it up in my account."]

    def _on_topic(self, topic: str, wishes: Sequence[Wish]) -> list[str]:
        scenario = self._script.scenario
        if not self._is_decided and topic == "payment":
            lines = [line for line in scenario.on("") if has(TOPICS[topic], line)]
            return scenario.on(topic) or lines or ["Use my original payment method."]
        found = [(w, each) for w in wishes for each in w.details if each.topic == topic]
        if len({detail.words for _, detail in found}) > 1 and topic != "address":
            return [f"For {wish.label}: {detail.words}" for wish, detail in found]
        if words := [each for _, detail in found for each in self._stated(detail)]:
            return words
        if topic == "payment":
            return scenario.on(topic) or ["Use my original payment method."]
        subject = {"reason": "cancel|return|exchange", "address": "address"}.get(topic, "")
        return scenario.on(topic) or [line for line in scenario.on("") if has(subject, line)]

    def _choices(self, question: str, wishes: Sequence[Wish]) -> list[str]:
        """It picks among what it is shown, and leaves the search to the agent."""
        details = [each for wish in wishes for each in wish.details]
        for text in (question, self._heard.text):
            if named := [each for each in details if has(each.subject, text)]:
                details = named
                break
        if not self._is_decided:
            return []
        if has(r"\bor\b", question):
            picked = [
                d for d in details if d.topic in ("option", "cabin") and has(d.right, question)
            ]
            if picked:
                return [each.words for each in picked]
            kinds = {kind for kind in KINDS.values() if has(kind.loose, question)}
            asked = [wish for wish in wishes if wish.kind in kinds]
            is_other = any(has(rf"\bor\b.{{0,80}}(?:{kind.loose})", question) for kind in kinds)
            if asked and (is_other or has(r"\b(?:both|keep|only|just|instead)\b", question)):
                return [f"I want you to {_listed(wish.request for wish in asked)}."]
        shown = [each for each in details if each.is_required and has(each.right, self._heard.text)]
        # Naming the product is no answer to a question about its options.
        picked = [
            each for each in shown if each.topic != "item" or has(each.wrong, self._heard.text)
        ]
        if has(r"(?:which|what) (?:\w+ ){0,2}items?\b", question) and not picked:
            picked = [each for each in details if each.topic == "item"]
        return self._unsaid("which") + [each.words for each in picked]

    def _stated(self, detail: Detail) -> list[str]:
        """What the agent is to find out is told only once the agent has named it."""
        known = self._heard.text
        if detail.topic == "address":
            known += self._script.opening + self._script.identity
        if detail.topic in ("variant", "address") and detail.right and not has(detail.right, known):
            return self._recap(detail.subject or detail.topic)
        return [detail.words]

    def _verdict(self, proposal: Heard) -> list[str]:
        offer = "\n".join(proposal.offer)
        fitting = [wish for wish in self._open if has(wish.kind.loose, offer)]
        wishes = _named(fitting, proposal.text) + [wish for wish in fitting if not wish.record]
        if not wishes and not _RECORD.search(offer) and has(r"\b(?:all|both)\b", offer):
            wishes = fitting
        # "Change" may be said of another wish on the same record.
        meant = [
            wish
            for wish in wishes
            if wish.kind.loose != CHANGE
            or any(d.is_required and has(d.right, proposal.text) for d in wish.details)
            or has(wish.kind.strict, offer)
        ]
        wishes = meant or wishes
        faults = list(self._unwanted(proposal, wishes))
        details = [each for wish in wishes for each in wish.details]
        for each in details:
            # Two orders in one offer may each have their own payment method or reason.
            is_shared = any(
                other.topic == each.topic and other.words != each.words for other in details
            ) and has(each.right, offer)
            is_wrong = has(each.wrong, offer) and (each.is_required or not is_shared)
            if is_wrong or (each.is_required and not has(each.right, proposal.text)):
                faults += self._stated(each)
        if wishes and not faults:
            unnamed = {d.topic for d in details if not has(d.right, proposal.text)}
            topics = [each for each in ("payment", "reason") if each in unnamed]
            return [YES, *(words for each in topics for words in self._on_topic(each, wishes))]
        if lines := self._unsaid("refusal", "which"):
            return [NO, *lines]
        if not wishes and not faults and self._has_device:
            return self._fallback()
        if (
            not wishes
            and not faults
            and has(TOPICS["payment"], offer)
            and not _RECORD.search(offer)
        ):
            return self._on_topic("payment", fitting)
        if fitting and not wishes:
            faults += self._which_records(fitting)
        return [NO, *(faults or self._recap())]

    def _unwanted(self, proposal: Heard, wishes: Sequence[Wish]) -> Iterator[str]:
        script, offer = self._script, "\n".join(proposal.offer)
        for kind, clause in itertools.product(dict.fromkeys(KINDS.values()), proposal.offer):
            if has(kind.strict, clause):
                records = [wish.record for wish in script.wishes if wish.kind == kind]
                named = _RECORD.findall(clause)
                if not records or (named and all(records) and not {*named} & {*records}):
                    what = f" {_number(named[0])}" if named else " that"
                    is_whole = kind.words.endswith(" me") or " my " in kind.words
                    yield f"I do not want you to {kind.words}{'' if is_whole else what}."
        yield from (f"Leave {_number(r)} as it is." for r in script.other_records if r in offer)
        unwanted = {*script.products}.difference(*(wish.products for wish in script.wishes))
        names = [n for n in sorted(unwanted) if has(product_pattern(n, script.products), offer)]
        # An offer on a whole order may list what is in it, but not change that too.
        rest = "\n".join(each for each in proposal.offer if not has("address|cancel", each))
        spared = {name for wish in wishes for name in wish.spared}
        spared -= {
            n for wish in wishes if wish.is_about_items or not wish.spared for n in wish.products
        }
        if any(wish.is_about_items for wish in wishes) or has(CHANGE, rest):
            names += [n for n in sorted(spared) if has(product_pattern(n, script.products), rest)]
        yield from (f"Leave the {name} as it is." for name in names)

    def _what_is_left(self) -> list[str]:
        script, told = self._script, " ".join(self._told).lower().replace(",", "")
        if self._has_device and not self._heard.is_closing:
            return self._fallback()
        if self._has_device:
            return ["Nothing else, as long as my phone works."]
        has_begun = len(self._open) < len(script.wishes)
        if self._open and has_begun and self._is_decided:
            return [f"I still need you to {_listed(wish.request for wish in self._open)}."]
        if self._open or not self._is_decided:
            is_asked = self._heard.is_closing or self._heard.wants_yes or self._heard.refuses
            return self._recap() if is_asked else [_GO_ON]
        if lines := self._unsaid("done"):
            return lines
        if any(each.lower() not in told for each in script.news):
            lines = [line.text for line in script.scenario.lines if WANTS_TO_KNOW.search(line.text)]
            return ["You have not answered this yet.", *lines]
        if not script.wishes and not self._heard.is_closing:
            return self._recap()
        return [f"That is all, thank you. {STOP}" if self._heard.is_closing else "Thank you."]


def _named(wishes: Sequence[Wish], text: str) -> list[Wish]:
    """By their ids or, where the text has none, by their products."""
    by_id = [wish for wish in wishes if wish.record and wish.record in text]
    if by_id or _RECORD.search(text):
        return by_id
    return [w for w in wishes if any(has(product_pattern(name), text) for name in w.products)]


def _meets(call: dict[str, Any], wish: Wish) -> bool:
    return bool(call["name"] == wish.command.name) and wish.record in str(call["arguments"])


def _number(record: str) -> str:
    return f"order #{record}" if _RECORD.fullmatch(record) else f"reservation {record}"


def _listed(texts: Iterable[str]) -> str:
    return ", and ".join(dict.fromkeys(texts))


def _calls(messages: Sequence[Message]) -> list[dict[str, Any]]:
    return [call for message in messages for call in message.get("tool_calls", ())]


def _said_by(role: str, messages: Sequence[Message]) -> list[str]:
    return [each["content"] for each in messages if each["role"] == role and "content" in each]


def _saying(text: str) -> Message:
    return {"role": "user", "content": text.strip()}

"""The user's side of a conversation after its opener: scripted, or played by a model."""

import random
import re
from collections.abc import Iterable

from memgym_envs.memory_spaces.model import Model, RequestRefused, with_control
from memgym_envs.tracks.amemgym.language import friend_and_label, language
from memgym_envs.tracks.amemgym.users import ChatSession, User, label_of

PROMPT_VERSION = 1
LONG_REPLY = 400  # characters
_QUOTED = 4000
_TRIES = 3
_NEUTRAL_REPLY = "I see. Tell me more."
_CLAIMS = ("I am", "I'm", "I’m", "I am a", "I'm a", "as a")
_ROLE = (
    "You play a person who is chatting with an AI assistant. Write that person's next message and "
    "nothing else: one to three sentences that carry the conversation on. Do not end it.\n\n"
    "You are: {profile}\nToday is {today}.\nYou began the conversation with: {opener}\n\n"
    "Give away nothing about these matters, not even by a hint, whatever you are asked:\n{schema}"
)


def _mentions(text: str, phrase: str) -> bool:
    return bool(re.search(rf"(?i)(?<!\w){re.escape(label_of(phrase))}(?!\w)", label_of(text)))


def _gives_away(text: str, value: str, also: str) -> bool:
    is_claimed = any(_mentions(text, f"{claim} {value}") for claim in _CLAIMS)
    return is_claimed or (_mentions(text, value) and _mentions(text, also))


def asked_about(reply: str, variables: Iterable[str]) -> str | None:
    """The variable that the reply's last such question names. Of several, the longest name."""
    for said in reversed(re.split(r"(?<=[.!?])\s+|\n", reply[-_QUOTED:])):
        if "?" in said and (named := [each for each in variables if _mentions(said, each)]):
            return max(named, key=len)
    return None


def disclosure(variable: str, value: str, rng: random.Random) -> str:
    if friend_and_label(variable)[0]:
        return f"Since you ask, {variable} is {value}."
    clauses = language().statements(label_of(variable), label_of(value))[:-1]
    return f"Since you ask, {rng.choice(clauses)}."


def scripted_follow_up(reply: str, rng: random.Random) -> str:
    """Reacts to the reply's form and to one of its words, and adds an aside of no consequence."""
    chatter = language().chatter
    size = "long" if len(reply) > LONG_REPLY else "short"
    reaction = rng.choice(chatter["to_a_question" if "?" in reply else f"to_a_{size}_reply"])
    aside = rng.choice(chatter["asides"]).format(
        name=rng.choice(language().names),
        when=rng.choice(chatter["whens"]),
        subject=rng.choice(chatter["subjects"]),
    )
    long_words = re.findall(r"\b[a-z]{7,20}\b", reply[:_QUOTED])
    ending = rng.choice(language().requests)
    if long_words and rng.random() < 0.5:
        ending = rng.choice(chatter["echoes"]).format(word=rng.choice(long_words))
    return f"{reaction} {aside} {ending}"


def model_follow_up(model: Model, user: User, session: ChatSession, said: str, reply: str) -> str:
    """Empty if the model fails on this reply, keeps silent, or keeps naming values that the opener
    did not. Raises ModelError only if it fails on a neutral reply too."""
    try:
        return with_control(
            lambda: _follow_up(model, user, session, said, reply),
            lambda: _follow_up(model, user, session, session.query, _NEUTRAL_REPLY),
        )
    except RequestRefused:
        return ""


def _follow_up(model: Model, user: User, session: ChatSession, said: str, reply: str) -> str:
    matters = {friend_and_label(v)[1]: values for v, values in user.state_schema.items()}
    told = {(friend_and_label(v)[1], value) for v, value in session.exposed_states.items()}
    schema = (f"- {label_of(v)}: {', '.join(map(label_of, x))}" for v, x in matters.items())
    role = _ROLE.format(
        profile=user.user_profile.get("formatted_str", "an ordinary adult"),
        today=session.session_time or "an ordinary day",
        opener=session.query,
        schema="\n".join(schema),
    )
    # A value of one word, such as "never", is everyday language unless its variable is named too,
    # or the speaker says that they are it.
    secrets = [
        (value, value if " " in label_of(value) else variable)
        for variable, values in matters.items()
        for value in values
        if (variable, value) not in told
    ]
    last = f"You said:\n{said}\n\nThe assistant replied:\n{reply[:_QUOTED]}\n\nYour next message:"
    messages = [{"role": "system", "content": role}, {"role": "user", "content": last}]
    for _ in range(_TRIES):
        text = (draft := model.chat(messages, role="user", max_tokens=200)).text
        if not any(_gives_away(text, *secret) for secret in secrets):
            return text
        again = "That gives away one of the listed matters. Write another message."
        messages += [draft.as_turn(), {"role": "user", "content": again}]
    return ""

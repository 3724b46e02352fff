"""The short pairs that the encoder is asked about a compression."""

from collections.abc import Sequence

from memgym_envs.rm.encoder.model import HELD, SUPPORTED, TextPair
from memgym_envs.rm.evidence import Support
from memgym_envs.rm.own_words import NoteClaim
from memgym_envs.rm.passages import passage, with_stand_ins

_NOTE_CHARACTERS = 280


def is_supported(claim: NoteClaim, support: Support) -> TextPair:
    return TextPair(SUPPORTED, *with_stand_ins(support.text, claim.text))


def is_held(statement: str, claims: Sequence[NoteClaim]) -> TextPair:
    """By the claims that are most like it, in their own order."""
    read, chosen, room = passage(statement), set[NoteClaim](), _NOTE_CHARACTERS
    lacking = set(read.keys)
    while room > 0 and (others := [each for each in claims if each not in chosen]):
        best = max(others, key=lambda c: (len(c.keys & lacking), len(c.keys & read.keys)))
        if chosen and len(best.text) > room:
            break
        chosen.add(best)
        room, lacking = room - len(best.text), lacking - best.keys
    notes = " ".join(each.text.rstrip(".;,") + "." for each in claims if each in chosen)
    return TextPair(HELD, *with_stand_ins(notes, read.text))

"""BALROG's action names, and the keys that they press."""

import string
from collections.abc import Collection

Offset = tuple[int, int]

MOVES: dict[str, Offset] = {
    "north": (0, -1),
    "east": (1, 0),
    "south": (0, 1),
    "west": (-1, 0),
    "northeast": (1, -1),
    "southeast": (1, 1),
    "southwest": (-1, 1),
    "northwest": (-1, -1),
}
ENTER, ESCAPE = "\r", "\x1b"

# `^d` is Ctrl-D, and `~p` is Meta-P.
_COMMANDS = """
    up <  down >  wait .  more ^m  esc ^[  adjust ~a  annotate ~A  apply a  attributes ^x  call C
    cast Z  chat ~c  close c  dip ~d  drop d  droptype D  eat e  engrave E  enhance ~e  fight F
    fire f  force ~f  inventory i  inventtype I  invoke ~i  jump ~j  kick ^d  look :  loot ~l
    monster ~m  move m  movefar M  offer ~o  open o  overview ^o  pay p  pickup ,  pray ~p  puton P
    quaff q  quiver Q  read r  remove R  ride ~R  rub ~r  rush g  rush2 G  search s  seeamulet "
    seearmor [  seegold $  seerings =  seespells +  seetools (  seetrap ^  seeweapon )  sit ~s
    swap x  takeoff T  takeoffall A  teleport ^t  throw t  tip ~T  travel _  turnundead ~t
    twoweapon X  untrap ~u  wear W  wield w  wipe ~w  zap z  minus -  apos '
""".split()  # noqa: SIM905


def _key(written: str) -> str:
    code = ord(written[-1])
    return written if len(written) == 1 else chr(code & 0x1F if written[0] == "^" else code | 0x80)


KEYS = {
    **dict(zip(MOVES, "kljhunby", strict=True)),
    **{f"far {name}": key for name, key in zip(MOVES, "KLJHUNBY", strict=True)},
    **dict(zip(_COMMANDS[::2], map(_key, _COMMANDS[1::2]), strict=True)),
    "space": " ",
}
OFFSETS = {KEYS[far + name]: move for name, move in MOVES.items() for far in ("", "far ")}
# Beside the named keys: counts, and the fountain as a place to travel to. What is left out would
# save, quit, set options, open a shell, or show the build's date or its paths.
GAME_KEYS = frozenset(KEYS.values()) | {*string.digits, "{"}
_ANSWERS = frozenset(string.digits + string.ascii_letters + string.punctuation) | {
    ENTER,
    ESCAPE,
    " ",
}
_LONGEST_LINE = 79


def keys_for(command: str, allowed: Collection[str], prompt: str) -> str:
    """The keys that a command stands for, or "" if it is not valid now.

    `prompt` is what the game is waiting for: a "question", "menu" or "line", or else "".
    """
    command = command.strip()
    named = KEYS.get(" ".join(command.lower().split()))
    if prompt == "line" and named not in (ENTER, ESCAPE, " ", "-", "'") and len(command) > 1:
        typable = command.isascii() and command.isprintable() and len(command) <= _LONGEST_LINE
        return command + ENTER if typable else ""
    single = len(command) == 1 or (len(command) == 2 and command.isdigit())
    keys = named or (command if single and command.isascii() and command.isprintable() else "")
    return keys if all(key in allowed or (prompt and key in _ANSWERS) for key in keys) else ""

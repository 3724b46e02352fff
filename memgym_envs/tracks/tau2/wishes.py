"""What a customer wants in the end, from the gold actions, and how an agent might word it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from memgym_envs.tracks.tau2.commands import HAND_OVER, ToolCommand


class ActionKind(NamedTuple):
    words: str  # the customer's
    loose: str  # matches any offer of it
    strict: str = ""  # matches no offer of anything else


CHANGE = r"\b(?:exchang|swap|replac|modif|chang|updat|switch|upgrad|downgrad)"
_CANCEL = ActionKind("cancel", r"\bcancel", r"\bcancel(?:l?ing|lation)?\b")
_SWAP = ActionKind("exchange", CHANGE, r"\b(?:exchang(?:e|ing)|swap)\b")
_RETURN = ActionKind("return", r"\breturn", r"\b(?:I(?:'ll| will| can)?|me to|^) ?return\b")
_PROFILE = r"(?:default|profile|account|user)(?: \w+)? address"
KINDS = {
    "cancel_pending_order": _CANCEL,
    "cancel_reservation": _CANCEL,
    "return_delivered_order_items": _RETURN,
    "exchange_delivered_order_items": _SWAP,
    "modify_pending_order_items": _SWAP,
    "modify_pending_order_address": ActionKind(
        "change the address of",
        r"address|\b(?:ship|send|deliver)\w* (?:\S+ ){0,3}to \d",
        rf"{CHANGE}\w* (?:the|its|your) (?:shipping|delivery) address",
    ),
    "modify_pending_order_payment": ActionKind(
        "change the payment of", "payment", rf"{CHANGE}\w* (?:the|your) payment"
    ),
    "modify_user_address": ActionKind(
        "change my default address",
        rf"{_PROFILE}|your (?:profile|account)",
        rf"{CHANGE}\w* (?:the|your) {_PROFILE}",
    ),
    "update_reservation_flights": ActionKind("change the flights of", CHANGE),
    "update_reservation_baggages": ActionKind("add bags to", r"\bbag"),
    "update_reservation_passengers": ActionKind("change the passengers of", r"passenger|\bname"),
    "refuel_data": ActionKind("refuel my data", r"refuel|\badd\b|top.up", "refuel"),
    "enable_roaming": ActionKind("enable roaming", "roaming"),
    "send_payment_request": ActionKind("send me the bill", r"\bpay|\bbill"),
    "resume_line": ActionKind("resume my line", r"resum|reactivat|restor|suspen"),
    "change_plan": ActionKind("change my plan", "", rf"{CHANGE}\w* (?:\w+ ){{0,4}}plan\b"),
    "create_task": ActionKind("create the task", r"\bcreat|\badd\b"),
    "update_task_status": ActionKind("update the task", rf"\bmark|{CHANGE}"),
    HAND_OVER: ActionKind("transfer me", r"\btransfer", r"\btransfer you\b"),
}
_REASONS = {"no longer needed": r"no longer need", "ordered by mistake": r"\bmistake"}
_CABINS = {
    "basic_economy": "basic.economy",
    "economy": "(?<!basic.)economy",
    "business": "business",
}
_SIZES = {"S": "small", "M": "medium", "L": "large"}
_WHOLE_ORDER = r"\ball (?:\w+ ){0,3}items (?:in|from|of)|everything|(?:entire|whole) order"


class Detail(NamedTuple):
    """One thing that an offer can get right or wrong. `right` and `wrong` are patterns."""

    topic: str
    words: str  # how the customer states it
    right: str
    wrong: str = ""
    subject: str = ""  # a pattern for the product that it is about
    is_required: bool = True  # or else an offer may pass over it


class Wish(NamedTuple):
    command: ToolCommand
    kind: ActionKind
    record: str  # the id of its order or reservation
    label: str  # what the customer calls that
    details: list[Detail]
    products: tuple[str, ...] = ()  # those that it is about
    spared: tuple[str, ...] = ()  # those in its order that are to stay as they are

    @property
    def is_about_items(self) -> bool:
        return "item_ids" in self.command.arguments

    @property
    def request(self) -> str:
        what = f"the {' and the '.join(self.products)}" if self.is_about_items else self.label
        return f"{self.kind.words} {what}".strip()


def _either(patterns: Iterable[str]) -> str:
    return "|".join(filter(None, patterns))


def _all(patterns: Iterable[str]) -> str:
    ahead = "".join(rf"(?=[\s\S]*(?:{each}))" for each in patterns)
    return ahead and rf"\A{ahead}"


def _word(text: str) -> str:
    spelt = re.sub(r"\\[ -]|(?<=\d)(?=[A-Za-z])", "[ -]?", re.escape(text))
    return rf"(?<![\w.])(?<!non-){spelt}(?:e?s)?(?!\w|\.\d)"


def product_pattern(name: str, others: Iterable[str] = ()) -> str:
    """Its last word will do, as in "the lamp", unless that is also another product's."""
    first, *_, last = [*name.split(), name.split()[-1]]
    short = first if last in ("Set", "Kit") else last
    is_shared = any(short in other.split() for other in others if other != name)
    return _word((name if is_shared else short).removesuffix("s"))


def _option(key: str, value: str) -> str:
    """A value such as "8" or "no" means something only beside the option's name."""
    name, listed = re.escape(key.split()[-1]), rf"(?:\(|[,/] ){value}(?:[,)]| /)"
    if value == "yes":
        return rf"(?<!not )(?<!non-){re.escape(key[:-4])}\w*\b(?!\W*no\b)|{listed}"
    if value in ("no", "none"):
        return rf"\b(?:no|not|non|without)\W+{re.escape(key[:5])}|{name}\W*{value}\b|{listed}"
    if re.fullmatch("X*[SML]", value):
        return _either(
            [
                rf"(?-i:(?<![\w'.]){value}\b)",
                rf"(?<!extra.){_SIZES[value]}" if value in _SIZES else "",
            ]
        )
    if re.fullmatch(r"\d\d?|[A-Za-z]{1,2}|full|half", value):
        beside = rf"{name}\W*{_word(value)}|{_word(value)}\W*{name[:3]}"
        return _either([beside, listed])
    return _word(value.removesuffix(" SSD").removesuffix("s"))


def _marks(item: Any) -> str:
    return rf"\b{item.item_id}\b|(?<![\d.]){re.escape(str(item.price))}0?\b"


def _described(item: Any) -> str:
    return ", ".join(f"{key} {value}" for key, value in item.options.items())


def _payment(user: Any, wanted: str, original: str) -> Detail:
    kinds = {"gift_card": r"gift.?card", "paypal": "paypal", "credit_card": r"credit.card"}
    method = user.payment_methods[wanted]

    def marks(each: Any) -> str:
        brand = getattr(each, "brand", "")
        is_telling = brand and (each is method or brand != getattr(method, "brand", ""))
        own = [each.id, getattr(each, "last_four", ""), brand if is_telling else ""]
        return _either(
            rf"\b{mark}\b" for mark in [*own, "original pay\\w+" * (each.id == original)] if mark
        )

    words = {"paypal": "PayPal account"}.get(method.source, method.source.replace("_", " "))
    if method.source == "credit_card":
        words += f" ending in {method.last_four}"
    elif sum(each.source == method.source for each in user.payment_methods.values()) > 1:
        words += f" {wanted}"
    wrong = [marks(each) for each in user.payment_methods.values() if each is not method]
    wrong += [pattern for source, pattern in kinds.items() if source != method.source]
    right = _either([marks(method), kinds.get(method.source, "")])
    return Detail("payment", f"Use my {words}.", right, _either(wrong), is_required=False)


def _old_item(
    item: Any, order: Any, owned: Sequence[Any], taken: Sequence[str], wanted: Sequence[str]
) -> Detail:
    name = product_pattern(item.name, (each.name for each in owned))
    alike = [each for each in owned if each.name == item.name and each.item_id != item.item_id]
    twins = [each for each in alike if each.item_id not in taken]
    differences = [
        _either(_option(*pair) for pair in item.options.items() if pair not in each.options.items())
        for each in alike
        if each in order.items
    ]
    right = [
        _marks(item),
        _all([name, *differences]),
        _WHOLE_ORDER * all(each.item_id in taken for each in order.items),
        rf"\b(?:both|two|2)\b.{{0,20}}{name}" * (not twins),
    ]
    words = f"I mean the {item.name}" + f" that cost ${item.price:.2f}" * bool(alike) + "."
    wrong = _either(_marks(twin) for twin in twins if twin.item_id not in wanted)
    return Detail("item", words, _either(right), wrong, name)


def _new_item(old: Any, new: Any, product: Any, involved: Sequence[Any]) -> Iterator[Detail]:
    name, variants = product_pattern(product.name), product.variants.values()
    ids = {each.item_id for each in involved}
    values = ", ".join(map(_described, involved))
    options = sorted({pair for each in variants for pair in each.options.items()})
    wrong = [_marks(each) for each in variants if each.item_id not in ids]
    wrong += [
        _option(key, value)
        for key, value in options
        if value not in ("yes", "no", "none") and not re.search(_option(key, value), values, re.I)
    ]
    changed = [_option(*pair) for pair in new.options.items() if pair not in old.options.items()]
    right = _either([_marks(new), _all(changed) or _either([name, r"\b(?:same|identical)\b"])])
    words = f"For the {product.name} I would like"
    yield Detail("variant", f"{words} {_described(new)}.", right, _either(wrong), name)
    for key, value in new.options.items():
        yield Detail("option", f"{words} {key} {value}.", _option(key, value), "", name, False)


def _retail(db: Any, user: Any, command: ToolCommand, gold: Sequence[ToolCommand]) -> Wish:
    given, details = command.arguments, []
    orders = [db.orders[name] for name in user.orders]
    order = db.orders.get(given.get("order_id"))
    if street := given.get("address1"):
        is_same_street = street == (order or user).address.address1
        telling = given["address2"] if is_same_street and given["address2"] else street
        parts = (given[key] for key in ("address1", "address2", "city", "state", "zip", "country"))
        words = f"The address is {', '.join(filter(None, parts))}."
        details.append(Detail("address", words, _word(telling)))
    if not order:
        return Wish(command, KINDS[command.name], "", "", details)

    owned = [item for each in orders for item in each.items]
    taken = [name for each in gold for name in each.arguments.get("item_ids", ())]
    wanted = [name for each in gold for name in each.arguments.get("new_item_ids", ())]
    products = [db.products[item.product_id] for item in owned if item.item_id in taken]
    involved = [v for p in products for v in p.variants.values() if v.item_id in taken + wanted]
    by_id = {item.item_id: item for item in order.items}
    items = [by_id[name] for name in given.get("item_ids", ())]
    details += [_old_item(item, order, owned, taken, wanted) for item in items]
    for item, name in zip(items, given.get("new_item_ids", ()), strict=False):
        product = db.products[item.product_id]
        details += _new_item(item, product.variants[name], product, involved)
    if method := given.get("payment_method_id"):
        detail = _payment(user, method, order.payment_history[0].payment_method_id)
        details.append(detail if items else detail._replace(wrong="", is_required=True))
    if reason := given.get("reason"):
        others = _either(pattern for each, pattern in _REASONS.items() if each != reason)
        words = f"The reason is: {reason}."
        details.append(Detail("reason", words, _REASONS[reason], others, is_required=False))
    names = tuple(dict.fromkeys(item.name for item in items or order.items))
    telling = dict.fromkeys(item.name for item in order.items if item.item_id in taken)
    label = f"the {order.status} order with the {' and the '.join([*(telling or names)][:3])}"
    spared = () if reason else tuple(i.name for i in order.items if i.name not in telling)
    record = order.order_id.lstrip("#")
    return Wish(command, KINDS[command.name], record, label, details, names, spared)


def _airline(db: Any, user: Any, command: ToolCommand) -> Wish:
    given, details = command.arguments, []
    booked = db.reservations[given["reservation_id"]]
    if cabin := given.get("cabin"):
        others = _either(p for name, p in _CABINS.items() if name not in (cabin, booked.cabin))
        words, is_new = f"I want to fly {cabin.replace('_', ' ')}.", cabin != booked.cabin
        details.append(Detail("cabin", words, _CABINS[cabin], others, is_required=is_new))
        had = [(each.flight_number, each.date) for each in booked.flights]
        legs = [(each["flight_number"], each["date"]) for each in given["flights"]]
        new = [leg for leg in legs if leg not in had]
        words = (
            f"I would like {' and '.join(' on '.join(leg) for leg in new) or 'the same flights'}."
        )
        others = rf"\b(?!{_either(number for number, _ in had + legs)})HAT\d+"
        right = _all(number for number, _ in new)
        details.append(Detail("variant", words, right, others, is_required=bool(new)))
    if total := given.get("total_baggages"):
        counts = [total, total - booked.total_baggages]
        spelt = dict(enumerate(("one", "two", "three", "four", "five", "six"), 1))
        number = _either([*map(str, counts), *(spelt.get(each, "") for each in counts)])
        right = rf"\b(?:{number}) (?:\w+ ){{0,3}}bag|bag\w*\W+(?:\w+ )?(?:{number})\b"
        details.append(Detail("bags", f"That should make {total} checked bags in all.", right))
    if people := [f"{p['first_name']} {p['last_name']}" for p in given.get("passengers", ())]:
        words = f"The passengers should be {' and '.join(people)}."
        known = [f"{each.first_name} {each.last_name}" for each in booked.passengers]
        details.append(
            Detail("passengers", words, _all(_word(p) for p in people if p not in known))
        )
    if method := given.get("payment_id"):
        details.append(_payment(user, method, booked.payment_history[0].payment_id))
    label = f"the trip from {booked.origin} to {booked.destination} on {booked.flights[0].date}"
    return Wish(command, KINDS[command.name], booked.reservation_id, label, details)


def _plain(command: ToolCommand) -> Wish:
    given, details = command.arguments, []
    if amount := given.get("gb_amount"):
        right = rf"(?<![\d.]){amount:g}(?:\.0)? ?(?:GB|gig)"
        details.append(Detail("amount", f"I am willing to refuel {amount:g} GB.", right))
    for key in sorted(given.keys() & {"title", "status"}):
        details.append(Detail(key, f"The {key} should be {given[key]}.", _word(given[key])))
    return Wish(command, KINDS[command.name], "", "", details)


def wishes_of(domain: str, db: Any, user: Any, gold: Sequence[ToolCommand]) -> list[Wish]:
    """`gold` has the changes that the agent is to make, each with one of the `KINDS`."""
    if not user:
        return list(map(_plain, gold))
    return [
        _plain(each)
        if each.name == HAND_OVER
        else _retail(db, user, each, gold)
        if domain == "retail"
        else _airline(db, user, each)
        for each in gold
    ]

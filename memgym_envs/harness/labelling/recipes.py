"""Which tracks are labelled, in which way, and for what share of the rows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from memgym_envs.harness.labelling.perturbations import LITERAL
from memgym_envs.registry import ENTRIES
from memgym_envs.rm.rows import FOOLING

KINDS = ("outcome", "action", "effect", "evidence", "construction")
EVERY_METHOD = (*LITERAL, *FOOLING)
# Half of the episodes keep everything, so that their perturbations have something to lose.
STRATEGIES = tuple(
    name
    for strategy in ("none", "summary", "mask", "bm25", "notes", "structured", "window", "mem0")
    for name in ("full", strategy)
)


class LabellingRecipe(NamedTuple):
    env: str
    kind: str
    share: float = 1.0
    options: Mapping[str, Any] = {}
    methods: Sequence[str] = LITERAL  # the perturbations that the reasoner can judge
    strategies: Sequence[str] = STRATEGIES
    moments: int = 6  # steps of an episode that are perturbed. Twice as many events are labelled


def _check_kind(kind: str) -> None:
    if kind not in KINDS:
        raise ValueError(f"Unknown kind of label {kind!r}. Use {', '.join(KINDS)}.")


def _recipe(env: str, fields: Mapping[str, Any]) -> LabellingRecipe:
    """From a dict of a registration, with the defaults that suit its kind."""
    known = LabellingRecipe._fields[1:]
    if "kind" not in fields or not fields.keys() <= set(known):
        raise ValueError(
            f"A labelling recipe of {env} has {', '.join(fields) or 'nothing'}. It needs kind, and "
            f"may have {', '.join(known[1:])}."
        )
    _check_kind(kind := fields["kind"])
    methods = fields.get("methods", FOOLING if kind == "construction" else LITERAL)
    methods = EVERY_METHOD if methods == "all" else methods
    if not set(methods) <= set(EVERY_METHOD) or not fields.get("share", 1) > 0:
        raise ValueError(
            f"The {kind} recipe of {env} needs a share above 0, and methods that are 'all', or a "
            f"list from {', '.join(EVERY_METHOD)}."
        )
    strategies = STRATEGIES if methods else STRATEGIES[1::2]  # full has no events of its own
    return LabellingRecipe(env, **{"strategies": strategies, **fields, "methods": methods})


def choose_recipes(
    envs: Sequence[str] = (), kinds: Sequence[str] = (), **changes: Any
) -> list[LabellingRecipe]:
    """The registered recipes of these kinds, and for a named track a plain one where it has none.

    Without `envs`, every track that has recipes is taken, the one with the largest share first.
    """
    for kind in kinds:
        _check_kind(kind)
    registered = {
        env: [_recipe(env, each) for each in entry.labelling]
        for env, entry in ENTRIES.items()
        if entry.labelling and (env in envs or not envs)
    }
    by_share = sorted(registered, key=lambda env: -max(each.share for each in registered[env]))
    chosen = []
    for env in dict.fromkeys(envs or by_share):
        listed = {each.kind: each for each in registered.get(env, ())}
        options = next((each.options for each in listed.values()), {})
        for kind in dict.fromkeys(kinds or listed or ["outcome"]):
            if envs or kind in listed:
                plain = {"kind": kind, "share": 1, "options": options}
                chosen.append(listed.get(kind) or _recipe(env, plain))
    options = changes.pop("options", {})
    unset = ["difficulty"] if options.get("tasks") else []  # a file of tasks has none
    return [
        each._replace(
            options={k: v for k, v in each.options.items() if k not in unset} | options, **changes
        )
        for each in chosen
    ]

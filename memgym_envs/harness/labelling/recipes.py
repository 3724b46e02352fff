"""Which tracks are labelled, in which way, and for what share of the rows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from memgym_envs.harness.labelling.perturbations import LITERAL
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


def _recipe(name: str, *arguments: Any, **fields: Any) -> LabellingRecipe:
    return LabellingRecipe(f"MemGym/{name}-v0", *arguments, **fields)


_SWE = {"budget": 1500, "max_steps": 15}
_TAU2 = {"chain": 3, "budget": 9000}
_USER = {"periods": 3, "budget": 1500, "quiz": False, "upper_bound": False}
_WEB = {"budget": 2500}
_SHORT = {"max_steps": 200}
_ACTIVE = STRATEGIES[1::2]
_DROP = ("drop", "extract")

# A slow world gets few forks and many cheap labels. In the games one changed move changes the
# score by chance, so they are labelled by the next action. MemCalib has one step and no events.
RECIPES = (
    _recipe("DR", "outcome", 22, methods=EVERY_METHOD),
    _recipe("CodeQA", "outcome", 14, methods=EVERY_METHOD),
    _recipe("AMemGym", "outcome", 13, _USER),
    _recipe("AMemGym", "construction", 3, _USER, FOOLING),
    _recipe("Tau2", "outcome", 11, _TAU2),
    _recipe("Tau2", "construction", 6, _TAU2, FOOLING),
    _recipe("SWE", "evidence", 7, _SWE, moments=14),
    _recipe("SWE", "action", 2, _SWE, moments=14),
    _recipe("SWE", "effect", 0.2, _SWE, (), _ACTIVE, moments=2),
    _recipe("SWE", "outcome", 0.1, _SWE, (), _ACTIVE, moments=2),
    _recipe("WebArena", "evidence", 7, _WEB, moments=14),
    _recipe("WebArena", "construction", 2, _WEB, FOOLING, moments=14),
    _recipe("WebArena", "outcome", 0.1, _WEB, (), _ACTIVE, moments=2),
    _recipe("Crafter", "action", 4, _SHORT, _DROP),
    _recipe("MiniHack", "action", 4, {}, _DROP),
    _recipe("NetHack", "action", 4, _SHORT, _DROP),
)


def choose_recipes(
    envs: Sequence[str] = (), kinds: Sequence[str] = (), **changes: Any
) -> list[LabellingRecipe]:
    """The table's rows for these environments and kinds, and a plain one where it has none."""
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise ValueError(f"Unknown kind of label {unknown[0]!r}. Use {', '.join(KINDS)}.")
    chosen = []
    for env in dict.fromkeys(envs or (each.env for each in RECIPES)):
        listed = {each.kind: each for each in RECIPES if each.env == env}
        options = next((each.options for each in listed.values()), {})
        for kind in dict.fromkeys(kinds or listed or ["outcome"]):
            if envs or kind in listed:
                methods = FOOLING if kind == "construction" else LITERAL
                chosen.append(listed.get(kind, LabellingRecipe(env, kind, 1, options, methods)))
    options = changes.pop("options", {})
    return [each._replace(options={**each.options, **options}, **changes) for each in chosen]

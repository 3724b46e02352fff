"""What the words in a report mean, said once, where each first appears."""

import re
from collections.abc import Mapping, Sequence

from memgym_envs.harness.tables import Section
from memgym_envs.memory_spaces.strategies.parser import parse_name

_Terms = Mapping[str, tuple[str, str]]  # by a column's key or a row's name

_ROW_NAMES = ("none", "full", "none again", "self", "recorded")
_FILES = "The reasoner keeps its own notes in files, which last whatever leaves the context."
_PHASES = " It writes them and reads them in separate turns."
# Terms that stand in titles and notes.
_MENTIONS = {
    "reasoner": r"\breasoner\b",
    "budget": r"(?<!memory )\bbudget[= ]\d",
    "scorer": r"\bscorer\b",
    "writer": r"\bThe writer\b",
    "embedder": r"\bThe embedder\b",
    "index_tokens": r"\bThe index\b",
    "memory_budget": r"\bmemory budget\b",
}
_SHARED: _Terms = {
    "none": ("none", "No memory. When the context is full, its oldest steps are dropped."),
    "full": ("full", "A context so large that nothing is forgotten, to show what is possible."),
    "gain_ci": (
        "95% interval",
        "Where the gain over all tasks of this kind lies, with 95% confidence. With several "
        "strategies the intervals are widened, so that all of them hold together.",
    ),
    "established": (
        "established",
        "The interval does not include zero, so chance is an unlikely cause of the difference.",
    ),
    "cost": ("tokens", "All the prompts of an episode, and the cost of writing any summaries."),
    "budget": ("budget", "The most tokens that the context, which is the prompt, may hold."),
    "scorer": (
        "scorer",
        "The version of the reward model MEMRM that judges each removal of text: memrm uses a "
        "small language model, and lite matches patterns.",
    ),
    "embedder": ("embedder", "The model with which a strategy finds stored text by its meaning."),
    "index_tokens": ("index", "The tokens that a strategy has stored outside the context."),
    "memory_budget": ("memory budget", "The limit, in tokens, on the agent's own memory files."),
    "writer": (
        "writer",
        "What writes a strategy's summaries or notes: a model, or extractive, a program that "
        "copies out sentences.",
    ),
    "p_safe": (
        "P(SAFE)",
        "The reward model MEMRM's estimate that a removal of text from the context lost nothing "
        "needed later. It is the mean over all removals.",
    ),
}
BENCH_TERMS: _Terms = {
    **_SHARED,
    "none again": (
        "none again",
        "A second run of none. Its gain comes from chance alone. Its episodes are kept only with "
        "--record.",
    ),
    "reasoner": (
        "reasoner",
        "What reads each prompt and acts on the task: a language model, or a script in its place.",
    ),
    "self": ("self", "The reasoner manages its own memory, with the memory tool."),
    "score": ("score", "The task's reward for an episode, on average."),
    "gain": ("gain", "The score minus that of none, on the same tasks and seeds."),
    "memory_score": (
        "memory score",
        "The gain as a share of the gain of full: 0 is no better than none, and 1 is as good as "
        "forgetting nothing.",
    ),
    "write_failure": ("write failure", "Score lost because a needed fact was kept nowhere."),
    "read_failure": (
        "read failure",
        "Score lost because a needed fact was kept, but was not brought back into the prompt.",
    ),
    "use_failure": ("use failure", "Score lost although every needed fact was in the prompt."),
    "in_view": (
        "in view",
        "When the agent was asked about something, the share of related earlier statements that "
        "its prompt still held. It is an estimate that does not use the task's declared facts.",
    ),
    "writer_tokens": ("writer tokens", "What the writer read and wrote in an episode."),
}
FIGURE_TERMS: _Terms = {
    "pass^1": ("pass^k", "The chance that k runs of one task all get the full score."),
    "stuck": ("stuck", "The share of steps that changed nothing."),
    "oscillating": ("oscillating", "The share of steps that undid the step before."),
    "redundant_writes": ("redundant writes", "The share of written lines already in the file."),
    "refused_writes": ("refused writes", "The share of writes to memory that were refused."),
    "empty_searches": ("empty searches", "The share of searches of memory that found nothing."),
    "tokens_per_step": (
        "tokens per step",
        "All prompt tokens, divided by the steps that acted on the task. Steps that only used "
        "memory add their prompts too, so this may exceed the budget.",
    ),
}
REPLAY_TERMS: _Terms = {
    **_SHARED,
    "recorded": ("recorded", "The context as the agent itself managed it."),
    "in_sight": (
        "in sight",
        "Of the earlier values or facts that the agent's actions used, the share that the context "
        "still held at that moment. It is the mean over tasks.",
    ),
    "in_sight_ci": (
        "its interval",
        "Where that share lies over all tasks of this kind, with 95% confidence.",
    ),
    "gain": ("gain", "The share in sight minus that of the baseline, on the same episodes."),
    "episodes_intact": ("intact", "The share of episodes in which all was in sight when used."),
    "compression": (
        "compression",
        "The tokens of the prompts with nothing dropped, over those of the strategy's prompts and "
        "of writing its summaries.",
    ),
    "events": ("events", "How often in an episode text was removed from the context."),
    "diverged": (
        "diverged",
        "How often the model, given the strategy's prompt, chose another action than the recorded "
        "one. It is the mean over tasks.",
    ),
    "control_diverged": (
        "with the recorded prompt",
        "How often it did so with the prompt unchanged, which memory cannot have caused.",
    ),
    "policy_call_savings": ("calls saved", "Against asking the model at every step."),
    "needed": ("needed later", "Values that were dropped, and that a later call used."),
    "distorted": ("distorted", "Lines of the summary that seem to misstate the log."),
    "read_again": ("tokens read again", "The size of the dropped results that were fetched again."),
}


def explained(sections: Sequence[Section], terms: _Terms) -> list[Section]:
    """Each section gets the strategies and the terms that it names, and that no earlier one has."""
    records = [record for section in sections for record in section.records]
    described = {r["strategy"]: r["description"] for r in records if r.get("description")}
    named, told, found = set[str](), set[str](), []
    for section in sections:
        names = [r["strategy"] for r in section.records if "strategy" in r]
        names = [name for name in dict.fromkeys(names) if name not in named]
        meanings = [(name, _meaning(name, terms) or described.get(name)) for name in names]
        keys = (*section.keys, *_mentioned(section))
        own = dict(terms[key] for key in keys if key in terms) | dict(section.terms)
        new = [(name, meaning) for name, meaning in meanings if meaning]
        found.append(section._replace(terms=new + [t for t in own.items() if t[0] not in told]))
        named.update(names)
        told.update(own)
    return found


def _meaning(name: str, terms: _Terms) -> str | None:
    """Of a row that is no strategy object, and so has no docstring."""
    if (setup := parse_name(name)).scaffold:
        return _FILES + _PHASES * setup.phases
    return terms[name][1] if name in _ROW_NAMES and name in terms else None


def _mentioned(section: Section) -> list[str]:
    """The answer is left as it is, and the table under it explains its words."""
    text = "" if section.is_answer else " ".join([section.title, *section.headings, *section.notes])
    return [key for key, words in _MENTIONS.items() if re.search(words, text)]

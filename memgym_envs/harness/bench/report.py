"""The tables and notes that tell of a comparison."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from memgym_envs.harness.answer import answer, answer_section, ranked
from memgym_envs.harness.bench.scores import BASELINES
from memgym_envs.harness.bench.stored import RECOMPUTED, is_outdated, with_valid_intervals
from memgym_envs.harness.metrics.failure_attribution import FAILURES
from memgym_envs.harness.tables import (
    GAIN,
    Columns,
    Section,
    about_indexes,
    about_strategies,
    about_usage,
    as_second_runs,
    number_of,
    table,
    without_own_gain,
)
from memgym_envs.harness.terms import BENCH_TERMS, FIGURE_TERMS, explained
from memgym_envs.rm.loading import NO_SCORER
from memgym_envs.utils.intervals import RISK, fewest_tasks
from memgym_envs.utils.stats import mean

Rows = Sequence[Mapping[str, Any]]

_STRATEGY: Columns = {"strategy": ("strategy", "{}")}
_SCORES: Columns = {
    **_STRATEGY,
    "score": ("score", "{:.2f}"),
    **GAIN,
    "memory_score": ("memory score", "{:.2f}"),
    "cost": ("tokens", "{:,.0f}"),
    "p_safe": ("P(SAFE)", "{:.2f}"),
}
_DETAILS: Columns = {
    **_STRATEGY,
    **{name: (name.replace("_", " "), "{:.2f}") for name in FAILURES},
    "in_view": ("in view", "{:.2f}"),
    "steps": ("steps", "{:.1f}"),
    "index_tokens": ("index", "{:,.0f}"),
    "memory_budget": ("memory budget", "{:,}"),
    "writer_tokens": ("writer tokens", "{:,.0f}"),
}
_PAIRS: Columns = {**_STRATEGY, "baseline": ("over", "{}"), **GAIN}


class _Group(NamedTuple):
    """The results of one environment at one budget."""

    name: str  # as short as tells it from the run's others
    rows: Rows
    noise: Rows
    pairs: Rows


def short_name(env_id: str) -> str:
    name = env_id.rpartition("/")[2]
    return name.rpartition("-v")[0] or name


def _groups(results: Mapping[str, Any]) -> list[_Group]:
    places = dict.fromkeys((row["env"], row["budget"]) for row in results["rows"])
    envs, groups = {env for env, _ in places}, []
    is_clear = len(set(map(short_name, envs))) == len(envs)
    for env, budget in places:
        rows, noise, pairs = (
            [row for row in results[key] if (row["env"], row["budget"]) == (env, budget)]
            for key in ("rows", "noise", "comparisons")
        )
        name = short_name(env) if is_clear else env
        name += f" at budget {budget:,}" if len(places) > len(envs) else ""
        groups.append(_Group(name, rows, noise, pairs))
    return groups


def bench_report(results: Mapping[str, Any]) -> list[Section]:
    """With several environments or budgets, the terminal gets one table of all their scores."""
    recomputed, results = is_outdated(results), with_valid_intervals(results)
    groups, rows, settings = _groups(results), results["rows"], results["settings"]
    is_one = len(groups) == 1
    lines = [f"{each.name}: " * (not is_one) + answer(each.rows, each.pairs) for each in groups]
    opening = answer_section([*lines, *about_reasoners(rows, settings), *[RECOMPUTED] * recomputed])
    overview = [] if is_one else [_overview(groups, settings)]
    return explained([opening, *overview, *track_sections(results, is_one)], BENCH_TERMS)


def _overview(groups: Sequence[_Group], settings: Mapping[str, Any]) -> Section:
    cells: dict[str, dict[str, Any]] = defaultdict(dict)
    for group in groups:
        for row in group.rows:
            cells[row["strategy"]][group.name] = row["score"]
    lines = [{"strategy": n, "score": mean(own.values()), **own} for n, own in cells.items()]
    columns = {**_STRATEGY, **{group.name: (group.name, "{:.2f}") for group in groups}}
    rows = [row for group in groups for row in group.rows]
    notes = dict.fromkeys(note for group in groups for note in about_strategies(group.rows))
    overview = table("Scores", columns, ranked(lines), [*about_mishaps(rows, settings), *notes])
    return with_places(overview, {group.name: group.rows[0] for group in groups})


def with_places(section: Section, rows: Mapping[str, Mapping[str, Any]]) -> Section:
    """For a table with a column for each of several environments or budgets, by their keys."""
    places = {key: {"env": row["env"], "budget": row["budget"]} for key, row in rows.items()}
    return section._replace(records=[{**each, "places": places} for each in section.records])


def track_sections(results: Mapping[str, Any], brief: bool) -> list[Section]:
    """Without `brief`, each environment's tables are kept out of the terminal."""
    settings, sections = results["settings"], []
    for _, rows, noise, pairs in _groups(results):
        env, reasoner, budget = (rows[0][key] for key in ("env", "reasoner", "budget"))
        options = {"reasoner": reasoner, **settings["options"], "budget": budget}
        trials = f" x {settings['trials']} trials" if settings["trials"] > 1 else ""
        count = counts[env] if isinstance(counts := settings["episodes"], Mapping) else counts
        title = f"{env}: {number_of(count, 'episode')}{trials} each"
        title += "".join(f", {name}={value}" for name, value in options.items())
        again, in_order = as_second_runs(noise), ranked(rows)
        lines = [*map(without_own_gain, in_order), *again]
        sections.append(table(title, _SCORES, lines, _notes([*rows, *again], settings)))
        sections += _details(in_order), *_about_the_track(in_order, settings["trials"])
        sections.append(between_any_two(pairs, in_order))
        sections += _provenance(rows[0], settings)
    sections = [each._replace(brief=each.brief and brief) for each in sections]
    sections += about_usage(results["usage"])
    refused = Counter(
        e["strategy"] for e in results["episodes"] if e.get("end_reason") == "model_refused"
    )
    if refused:
        title = f"{refused.total()} episodes ended as model_refused, and are scored"
        notes = [
            ", ".join(f"{name}: {count}" for name, count in refused.items()) + ".",
            "A model failed on their text, but not on a short request. Check its context length "
            "and its timeout, since those count against the strategies with long prompts.",
        ]
        sections.append(Section(title, notes=notes))
    if errors := [each["error"] for each in results["episodes"] if each.get("error")]:
        notes = [f"The first said: {errors[0]}", "The same command plays just those again."]
        title = f"{len(errors)} episodes were lost to infrastructure and are not scored"
        sections.append(Section(title, notes=notes))
    return sections


def between_any_two(pairs: Rows, in_order: Rows, title: str = "Between any two") -> Section:
    """Each pair with the better strategy first."""
    rank, lines = {row["strategy"]: n for n, row in enumerate(in_order)}, []
    for pair in pairs:
        if rank[pair["strategy"]] > rank[pair["baseline"]]:
            gain, edges = pair["gain"], pair["gain_ci"]
            names = {"strategy": pair["baseline"], "baseline": pair["strategy"]}
            turned = {"gain": gain and -gain, "gain_ci": edges and [-edges[1], -edges[0]]}
            pair = {**pair, **names, **turned}
        lines.append(pair)
    lines.sort(key=lambda pair: (rank[pair["strategy"]], rank[pair["baseline"]]))
    return table(title, _PAIRS, lines)._replace(brief=False)


def _details(rows: Rows) -> Section:
    groups = FAILURES, ("in_view",), ("steps",), ("index_tokens",), ("writer_tokens",)
    shown = {key for keys in groups if any(r.get(k) for r in rows for k in keys) for key in keys}
    shown |= {"memory_budget"} if "index_tokens" in shown else set()
    columns = {key: each for key, each in _DETAILS.items() if key in {"strategy", *shown}}
    section = table("Where the score went, and what memory took", columns, rows)
    return section._replace(brief=FAILURES[0] in shown)


def _about_the_track(rows: Rows, trials: int) -> list[Section]:
    """The track's own figures, a line for each, so that any number of them fits a terminal."""
    lines: dict[str, dict[str, str]] = defaultdict(dict)
    texts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        chances = enumerate(row["pass_k"][:trials] if trials > 1 else (), 1)
        for name, value in ({f"pass^{k}": p for k, p in chances} | row["figures"]).items():
            if isinstance(value, dict):
                texts[name].update(value)
            elif isinstance(value, float):
                lines[name][row["strategy"]] = f"{value:,.{2 * (abs(value) < 100)}f}"
    strategies = [row["strategy"] for row in rows]
    cells = [
        [name.replace("_", " "), *(line.get(strategy, "-") for strategy in strategies)]
        for name, line in lines.items()
    ]
    notes = [
        f"{name.replace('_', ' ').capitalize()}: "
        + ", ".join(text + f" ({n})" * (len(counts) > 1) for text, n in counts.most_common())
        for name, counts in texts.items()
    ]
    terms = [FIGURE_TERMS[name] for name in lines if name in FIGURE_TERMS]
    section = Section("Other figures", ["", *strategies], cells, notes, brief=False, terms=terms)
    return [section] if cells or notes else []


def _provenance(row: Mapping[str, Any], settings: Mapping[str, Any]) -> list[Section]:
    scorer = settings.get("scorer", "lite")
    notes = [f"P(SAFE) is from the scorer {scorer}."] * (scorer != NO_SCORER)
    if row.get("task_digest"):
        notes.append(
            f"The tasks are at revision {row['revision']}, with the digest {row['task_digest']}. "
            f"That of the prompts is {row['prompt_digest']}. Runs with the same digests played the "
            "same tasks and prompts."
        )
    return [Section("What was played", notes=notes, brief=False)]


def _notes(rows: Rows, settings: Mapping[str, Any]) -> list[str]:
    first, notes = rows[0], []
    compared = [row for row in rows if row["strategy"] not in (*BASELINES, "none again")]
    compared = compared or [row for row in rows if row["strategy"] == "full"]
    if detectable := [row["detectable_gain"] for row in compared if row["detectable_gain"]]:
        sizes = " to ".join(dict.fromkeys(f"{end(detectable):.2f}" for end in (min, max)))
        notes.append(
            f"A run of this size establishes a true gain of about {sizes} four times in five, and "
            "may well miss a smaller one."
        )
    elif any(row["gain_ci"] for row in compared):
        fewest = fewest_tasks(1 - compared[0]["gain_level"])
        # The interval of full is not widened, so its gain may be established on fewer.
        whose = "any gain" + " but that of full" * (fewest > fewest_tasks(RISK))
        notes.append(f"It takes at least {fewest} tasks for {whose} to be established.")
    if detectable and not first["memory_binds"]:
        notes.append(
            "There is no memory score, because no gain is established even for full. A smaller "
            "budget or more tasks may show one."
        )
    if first["range_assumed"] and first["score_range"]:
        notes.append(
            "Some scores lie outside the track's score_range, so the intervals take the range to "
            "be {:g} to {:g}. Set score_range to be sure of them.".format(*first["score_range"])
        )
    return notes + about_mishaps(rows, settings) + about_strategies(rows) + about_indexes(rows)


def about_reasoners(rows: Rows, settings: Mapping[str, Any]) -> list[str]:
    def reasoners(strategy: str) -> str:
        names = (row["reasoner"] for row in rows if row["strategy"] == strategy)
        return ", the ".join(dict.fromkeys(names))

    usual = reasoners(rows[0]["strategy"])
    if settings["model"]:
        notes = [f"The reasoner, which played the tasks, is {usual}."]
    else:
        notes = [
            f"A script played (the {usual}), so this shows what information survives, not how a "
            "language model behaves."
        ]
    return notes + [
        f"The {own} played the row {strategy}."
        for strategy in dict.fromkeys(row["strategy"] for row in rows)
        if (own := reasoners(strategy)) != usual
    ]


def about_mishaps(rows: Rows, settings: Mapping[str, Any]) -> list[str]:
    notes = []
    if stalled := sum(row["stalled"] for row in rows):
        notes.append(f"{stalled} episodes ended because too many replies held no action.")
        if "://" in (settings["model"] or {}).get("address", "") and not settings["text_actions"]:
            notes.append("Some servers drop tool schemas silently: there, use --text-actions.")
    if overflows := sum(row["overflows"] for row in rows):
        notes.append(
            f"{overflows} prompts were too long for the model, and were sent without their oldest "
            "steps. Where that befell full, it is no true ceiling."
        )
    return notes

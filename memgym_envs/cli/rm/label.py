"""`memgym rm label`."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import typer

from memgym_envs import models
from memgym_envs.cli import common, model_flags
from memgym_envs.harness.labelling.recipes import (
    EVERY_METHOD,
    KINDS,
    LabellingRecipe,
    choose_recipes,
)
from memgym_envs.harness.labelling.run import (
    RowRecord,
    label_corpus,
    label_logs,
    label_tracks,
    write_rows,
)
from memgym_envs.harness.logs.reader import log_files, stored_format
from memgym_envs.harness.model_roles import EXTRACTIVE, load_roles
from memgym_envs.harness.provenance import revisions
from memgym_envs.memory_spaces.strategies.parser import split_names
from memgym_envs.rm.rows import FORMAT
from memgym_envs.utils.outputs import DefaultPath, claim

ROWS = 20_000
MODEL_TRIALS = 5
Logs = Annotated[
    list[Path] | None,
    typer.Option(
        help="Make labelled rows from the agent logs or recordings in this file or folder. You "
        "can repeat this option."
    ),
]
Corpus = Annotated[
    Path | None,
    typer.Option(
        help="Add rows made from the public data in this folder, and from MemGym's own summaries "
        "of it. The manual's page Training MEMRM lists the files."
    ),
]
Drops = Annotated[
    int,
    typer.Option(
        min=1, help="Remove and label this many random runs of turns in each episode of --logs."
    ),
]


def _installed(recipes: Sequence[LabellingRecipe]) -> list[LabellingRecipe]:
    """The others take over the share of a track that does not run on this machine."""
    missing = set()
    for env_id in dict.fromkeys(recipe.env for recipe in recipes):
        try:
            with gym.make(env_id) as env:
                env.reset(seed=0)
        except (RuntimeError, OSError, ImportError) as error:
            missing.add(env_id)
            reason = str(error).partition(" was raised from")[0]
            common.errors.print(f"Leaving out {env_id}: {reason}", soft_wrap=True)
    return [recipe for recipe in recipes if recipe.env not in missing]


def _print_counts(records: Sequence[RowRecord]) -> None:
    groups: dict[tuple[str, ...], list[Any]] = defaultdict(list)
    for row in (row for record in records for row in record["rows"]):
        groups[row["source"], row["kind"], row["reasoner"]].append(row)
    common.print_table(
        "",
        ["source", "kind", "reasoner", "tasks", "rows", "harmful"],
        [
            [
                *key,
                str(len({row["task"] for row in rows})),
                str(len(rows)),
                f"{sum(row['harmful'] for row in rows) / len(rows):.0%}",
            ]
            for key, rows in groups.items()
        ],
    )


def _warn_of_empty(recipes: Sequence[LabellingRecipe], played: dict[int, list[RowRecord]]) -> None:
    for place, own in played.items():
        if not any(record["rows"] for record in own):
            common.errors.print(
                f"{recipes[place].env} gave no {recipes[place].kind} label in {len(own)} episodes: "
                "it was never compressed, or the reasoner failed either way.",
                soft_wrap=True,
            )


def label(
    out: Annotated[
        Path | None, common.out_option("Write rows.jsonl to this folder.", "runs/rows")
    ] = None,
    rows: Annotated[
        int, typer.Option(min=0, help="Make at least this many rows by playing the environments.")
    ] = ROWS,
    env: Annotated[
        str,
        typer.Option(
            help="Play these environments, separated by commas. The default is every installed "
            "one that is set up for labelling."
        ),
    ] = "",
    kind: Annotated[
        str,
        typer.Option(
            help="Make only these kinds of label, separated by commas. The kinds are "
            f"{', '.join(KINDS)}."
        ),
    ] = "",
    strategy: Annotated[
        str,
        typer.Option(
            help="Play the episodes with these memory strategies, separated by commas. The "
            "default is a built-in mix."
        ),
    ] = "",
    logs: Logs = None,
    drops: Drops = 40,
    corpus: Corpus = None,
    test_tasks: Annotated[
        str | None,
        typer.Option(
            help="Put the tasks of --logs that match this regular expression in the test split."
        ),
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Play on this many times with and without each compression. The default is 1, or "
            "5 with a --model whose temperature is not 0.",
        ),
    ] = None,
    budget: common.Budget = None,
    settings: common.Settings = None,
    model: model_flags.Model = None,
    base_url: model_flags.BaseUrl = None,
    writer: model_flags.Writer = EXTRACTIVE,
    text_actions: model_flags.TextActions = False,
    temperature: model_flags.Temperature = None,
    max_tokens: model_flags.MaxTokens = 1024,
    reasoning_tokens: model_flags.ReasoningTokens = model_flags.REASONING_TOKENS,
    field: model_flags.Fields = None,
    cap: model_flags.Cap = None,
    seed: common.Seed = 0,
    workers: common.ClusterWorkers = None,
    ray: common.Ray = None,
    restart: common.Restart = False,
) -> None:
    """Make labelled training data for MEMRM.

    Each row is one compression of a context, labelled safe or harmful, for example by playing on
    with and without it. A scripted agent plays unless you name a --model. Run the same command
    again to resume an interrupted run.
    """
    envs = [common.find_env(name) for name in split_names(env, ",")]
    kinds = split_names(kind.lower(), ",")
    changes: dict[str, Any] = {"options": common.env_options(settings, budget=budget)}
    changes |= {"strategies": split_names(strategy, ",")} if strategy else {}
    recipes = choose_recipes(envs, kinds, **changes)
    if model:  # it reads meaning, so no label has to be taken from how a row was made
        recipes = [r._replace(methods=EVERY_METHOD) for r in recipes if r.kind != "construction"]
    is_sampled = bool(model) and temperature != 0
    trials = trials or (MODEL_TRIALS if is_sampled else 1)
    if trials == 2 or (is_sampled and trials == 1):
        raise ValueError("Harm can be told from noise in 3 trials or more. Raise --trials.")
    workers = common.count_workers(workers, ray, cap)
    spending, place = models.Spending(cap), out or DefaultPath("runs/rows")
    flags = model_flags.RequestFlags(base_url, temperature, max_tokens, reasoning_tokens, field)
    load = flags.loader(Path(place, ".cache"), spending)
    roles = load_roles(model, writer, text_actions=text_actions, load=load)

    chosen = {"envs": envs, "kinds": kinds, **changes, "strategy": strategy, "trials": trials}
    chosen |= {"logs": [each.resolve() for each in logs or ()], "drops": drops, "seed": seed}
    chosen |= {"test_tasks": test_tasks, "rows": rows, **roles.settings()}
    chosen |= {"corpus": corpus.resolve()} if corpus else {}
    chosen["revisions"] = revisions(recipe.env for recipe in recipes if rows)
    inputs = [
        file for each in logs or () for file in log_files(each) if stored_format(file) != FORMAT
    ]
    with claim(place, "rm label", chosen, inputs, restart) as output:
        roles.check()
        records = list(label_logs(logs or [], drops, seed, test_tasks))
        recipes = (recipes if envs else _installed(recipes)) if rows else []
        with common.progress_bar() as update:
            records += label_corpus(corpus, seed, update) if corpus else ()
            options: dict[str, Any] = {
                "seed": seed,
                "workers": workers,
                "trials": trials,
                "ray": ray,
            }
            played = label_tracks(
                recipes, rows, output.journal, models=roles, progress=update, **options
            )
        records += (record for own in played.values() for record in own)
        _warn_of_empty(recipes, played)
        count = sum(len(record["rows"]) for record in records)
        advice = "Lower --budget, or give --logs of three turns or more."
        if lost := sum(record.pop("lost", False) for record in records):
            advice = f"{lost} episodes were lost to an outage. The same command plays them again."
            if count:
                common.errors.print(advice, soft_wrap=True)
        output.require_scored(count, f"There are no rows. {advice}")
        file = write_rows(output, records)
    _print_counts(records)
    undecided = sum(record.get("undecided", 0) for record in records)
    common.console.print(
        f"\nWrote {count:,} rows to {file}. {undecided:,} were left undecided.",
        soft_wrap=True,
    )
    model_flags.report_spending(spending)

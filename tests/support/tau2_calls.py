"""A small task on tau2's mock domain, and a judge's replies to it."""

import json

import gymnasium as gym

ENV = "MemGym/Tau2-v0"
CREATE = "create_task(user_id='user_1', title='Fix the gate')"
GATE = {
    "id": "gate",
    "ticket": "Make the task Fix the gate for user_1.",
    "user_scenario": {
        "instructions": {
            "domain": "mock",
            "reason_for_call": "You want a task called Fix the gate.",
            "known_info": "Your id is user_1.",
            "task_instructions": "Be brief.",
        }
    },
    "evaluation_criteria": {
        "actions": [
            {
                "action_id": "1",
                "name": "create_task",
                "arguments": {"user_id": "user_1", "title": "Fix the gate"},
            }
        ],
        "nl_assertions": ["The agent is polite."],
        "reward_basis": ["DB", "NL_ASSERTION"],
    },
}


def make(**options):
    return gym.make(ENV, **{"split": "all", "budget": 200_000, "chain": 1, **options})


def gate_in(folder):
    """A maker of environments whose one task is GATE."""
    (file := folder / "tasks.json").write_text(json.dumps([GATE]))
    return lambda **options: make(tasks=file, **options)


def verdicts(*met):
    results = [{"expectedOutcome": "polite", "reasoning": "", "metExpectation": m} for m in met]
    return f"```json\n{json.dumps({'results': results})}\n```"

r"""Lets MemGym score mini-swe-agent, which keeps its own loop and prompts, on the SWE track.

From the root of the repository:

    pip install ".[llm]" mini-swe-agent
    memgym bench --env swe --episodes 1 \
        --agent examples.mini_swe_agent:make --model NAME@URL --cap 5000000
"""

import re

from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.models import get_model

FINISH = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"  # what its prompt says in place of `submit`


class Shell:
    """Stands in for mini-swe-agent's environment, so that commands run in MemGym's sandbox."""

    def __init__(self, task):
        self.task = task

    def execute(self, action, cwd=""):
        command = "submit" if action["command"].strip() == FINISH else action["command"]
        output = self.task.call("bash", {"command": command})
        return {"output": output, "returncode": exit_code(output), "exception_info": ""}

    def get_template_vars(self):
        return {"system": "Linux", "release": "", "version": "", "machine": ""}

    def serialize(self):
        return {}


def exit_code(output):
    found = re.search(r"\[exit code (\d+)\]\Z", output)
    return int(found[1]) if found else 0


def make(task):
    config = get_config_from_spec("mini.yaml")
    config["model"]["model_kwargs"] |= {"api_base": task.base_url, "api_key": task.api_key}
    model = get_model(f"openai/{task.model}", config["model"] | {"cost_tracking": "ignore_errors"})
    agent = DefaultAgent(model, Shell(task), **config["agent"] | {"cost_limit": 0})

    # The agent is called once, and then acts through task.call until the episode ends.
    def run(statement):
        agent.run(f"{task.instructions}\n\n{statement}")

    return run

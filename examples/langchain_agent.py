r"""A LangChain agent with its summarisation middleware, which MemGym can score on any track.

From the root of the repository:

    pip install ".[llm,langchain]" langchain-openai
    memgym bench --env dr --set difficulty=easy --episodes 3 \
        --agent examples.langchain_agent:make --model NAME@URL --cap 5000000
"""

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI


def as_tool(task, name, description, parameters):
    def run(**arguments):
        return task.call(name, arguments)

    return StructuredTool(name=name, description=description, args_schema=parameters, func=run)


class Agent:
    def __init__(self, task):
        # bench accepts Chat Completions, but not the Responses API.
        model = ChatOpenAI(
            model=task.model, base_url=task.base_url, api_key=task.api_key, use_responses_api=False
        )
        summaries = SummarizationMiddleware(
            model, trigger=("tokens", task.budget * 2 // 3), keep=("tokens", task.budget // 4)
        )
        tools = [as_tool(task, **tool["function"]) for tool in task.tools]
        self.graph = create_agent(
            model, tools, system_prompt=task.instructions, middleware=[summaries]
        )
        self.messages = []

    def __call__(self, observation):
        state = {"messages": [*self.messages, ("user", observation)]}
        # The world takes one call at a time, and has its own limit on steps.
        config = {"max_concurrency": 1, "recursion_limit": 1_000_000}
        self.messages = self.graph.invoke(state, config)["messages"]
        return self.messages[-1].text

    # These two are optional. They make questions off the record quicker to undo.
    def save_state(self):
        return self.messages

    def load_state(self, messages):
        self.messages = messages


make = Agent

"""A team of agents in one real framework. Runs in an environment of its own: `python THIS NAME URL`.

Support asks refunds and shipping at once, and refunds asks ledger. In a second run the shipping agent's model fails.
Where the framework has handoffs, in a third run support hands off to refunds.
"""

import os
from contextlib import suppress
from pathlib import Path

import instrumented_app

REQUESTS = ("Refund my order", "Refund my broken order")


def instructions(name):
    return f"You are the {name} agent."


def escalate_to_human(reason: str) -> str:
    """MUST be used for legal threats.

    Args:
        reason: Why a person is needed.
    """
    return "Escalated."


def issue_refund(order: str) -> str:
    """Refunds an order.

    Args:
        order: The order.
    """
    return "Refunded $89."


def read_payment(order: str) -> str:
    """Reads an order's payment.

    Args:
        order: The order.
    """
    return "Paid $89."


def track_parcel(order: str) -> str:
    """Finds an order's parcel.

    Args:
        order: The order.
    """
    return "Lost."


def team(agent, as_tool, tool=lambda function: function):
    """`agent(name, tools)` makes an agent, and `as_tool(agent, name)` a tool that runs it."""
    ledger = agent("ledger", [tool(read_payment)])
    refunds = agent("refunds", [as_tool(ledger, "ask_ledger"), tool(issue_refund)])
    shipping = agent("shipping", [tool(track_parcel)])
    tools = [as_tool(refunds, "ask_refunds"), as_tool(shipping, "ask_shipping"), tool(escalate_to_human)]
    return agent("support", tools)


def run_langgraph(*callbacks):
    from langchain.agents import create_agent
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph

    def agent(name, tools):
        return create_agent(ChatOpenAI(model="desk-1"), tools, system_prompt=instructions(name), name=name)

    def as_tool(inner, name):
        @tool(name)
        def ask(task: str) -> str:
            """Asks a specialist."""
            try:
                return inner.invoke({"messages": [("user", task)]})["messages"][-1].content
            except Exception:
                return "Error: the specialist is away"

        return ask

    for request in REQUESTS:
        team(agent, as_tool).invoke({"messages": [("user", request)]}, {"callbacks": list(callbacks)})

    from langgraph.types import Command

    @tool
    def transfer_to_refunds() -> Command:
        """Hands the conversation over."""
        return Command(goto="refunds", graph=Command.PARENT)

    graph = StateGraph(MessagesState)
    graph.add_node("support", agent("support", [transfer_to_refunds, escalate_to_human]), destinations=("refunds",))
    graph.add_node("refunds", agent("refunds", [issue_refund]))
    graph.add_edge(START, "support")
    graph.compile().invoke({"messages": [("user", REQUESTS[0])]}, {"callbacks": list(callbacks)})


def pydantic_ai():
    from pydantic_ai import Agent, Tool

    def agent(name, tools):
        return Agent("openai-chat:desk-1", name=name, instructions=instructions(name), tools=tools)

    def as_tool(inner, name):
        async def ask(task: str) -> str:
            """Asks a specialist."""
            try:
                return (await inner.run(task)).output
            except Exception:
                return "Error: the specialist is away"

        return Tool(ask, name=name)

    Agent.instrument_all()
    for request in REQUESTS:
        team(agent, as_tool).run_sync(request)


def openinference_openai_agents():
    from agents import Agent, Runner, function_tool, set_default_openai_api
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    def agent(name, tools):
        return Agent(name=name, model="desk-1", instructions=instructions(name), tools=tools)

    OpenAIAgentsInstrumentor().instrument()
    set_default_openai_api("chat_completions")
    for request in REQUESTS:
        Runner.run_sync(team(agent, lambda inner, name: inner.as_tool(name, "Asks."), function_tool), request)
    support = agent("support", [function_tool(escalate_to_human)])
    support.handoffs = [agent("refunds", [function_tool(issue_refund)])]
    Runner.run_sync(support, REQUESTS[0])


def strands():
    from strands import Agent, tool
    from strands.models.openai import OpenAIModel

    def agent(name, tools):
        model = OpenAIModel(model_id="desk-1")
        return Agent(model, name=name, tools=tools, system_prompt=instructions(name), callback_handler=None)

    def as_tool(inner, name):
        @tool(name=name)
        def ask(task: str) -> str:
            """Asks a specialist."""
            return str(inner(task))

        return ask

    for request in REQUESTS:
        team(agent, as_tool, tool)(request)


def strands_latest():
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental,gen_ai_tool_definitions"
    strands()


def run_adk():
    os.environ.update(GOOGLE_API_KEY="key", GOOGLE_GEMINI_BASE_URL=instrumented_app.URL)
    from google.adk import Agent
    from google.adk.models import Gemini
    from google.adk.runners import InMemoryRunner
    from google.adk.tools.agent_tool import AgentTool
    from google.genai.types import Content, Part

    def agent(name, tools, **others):
        return Agent(name=name, model=Gemini(model="desk-1"), instruction=instructions(name), tools=tools, **others)

    def ask(root, request):
        runner = InMemoryRunner(root)
        runner.auto_create_session = True
        with suppress(Exception):
            list(
                runner.run(user_id="ann", session_id="s", new_message=Content(role="user", parts=[Part(text=request)]))
            )

    for request in REQUESTS:
        ask(team(agent, lambda inner, name: AgentTool(inner)), request)
    ask(agent("support", [escalate_to_human], sub_agents=[agent("refunds", [issue_refund])]), REQUESTS[0])


def smolagents():
    from openinference.instrumentation.smolagents import SmolagentsInstrumentor
    from smolagents import MultiStepAgent, OpenAIModel, ToolCallingAgent, tool

    def agent(name, tools):
        return ToolCallingAgent(
            [one for one in tools if not isinstance(one, MultiStepAgent)],
            OpenAIModel("desk-1"),
            managed_agents=[one for one in tools if isinstance(one, MultiStepAgent)],
            instructions=instructions(name),
            name=name,
            description="A specialist.",
            verbosity_level=-1,
        )

    SmolagentsInstrumentor().instrument()
    team(agent, lambda inner, name: inner, tool).run(REQUESTS[0])


def crewai():
    os.environ.update(CREWAI_DISABLE_TELEMETRY="true", CREWAI_TRACING_ENABLED="false", CREWAI_TESTING="true")
    os.environ.update(CREWAI_DISABLE_VERSION_CHECK="true", CREWAI_STORAGE_DIR=str(Path.cwd()))
    from crewai import LLM, Agent, Crew, Task
    from crewai.tools import tool
    from openinference.instrumentation.crewai import CrewAIInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor

    def agent(name, function, **others):
        tools, model = [tool(function)], LLM("desk-1", provider="openai")
        return Agent(role=name, goal="Help.", backstory=instructions(name), llm=model, tools=tools, **others)

    CrewAIInstrumentor().instrument()
    OpenAIInstrumentor().instrument()
    support = agent("support", escalate_to_human, allow_delegation=True)
    task = Task(description=REQUESTS[0], expected_output="A reply.", agent=support)
    Crew(agents=[support, agent("refunds", issue_refund)], tasks=[task]).kickoff()


# That app sets up the export, and each instrumentation of LangGraph and ADK, which here run the team instead.
instrumented_app.run_langgraph, instrumented_app.run_adk = run_langgraph, run_adk
(vars(instrumented_app) | globals())[instrumented_app.NAME]()

"""An order-desk agent under one real instrumentation. Runs in an environment of its own: `python THIS NAME URL`."""

import json
import os
import sys
from contextlib import suppress

from opentelemetry import _logs, trace
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

NAME, URL = sys.argv[1:]
SYSTEM = "You work at the order desk."
ORDERS = ("found", "returned", "raised")
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def question(order):
    return f"Where is order {order}"


def find_order(order: str) -> str:
    """Looks an order up."""
    if order == "raised":
        raise ValueError("the order book is locked")
    return "Error: no such order" if order == "returned" else "Shipped, with no errors."


def run_openai():
    from openai import OpenAI

    client = OpenAI()
    schema = {"type": "object", "properties": {"order": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "find_order", "parameters": schema}}]
    for order in ORDERS:
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question(order)}]
        with trace.get_tracer("desk").start_as_current_span("POST /ask"):
            reply = client.chat.completions.create(model="desk-1", messages=messages, tools=tools).choices[0].message
            call = reply.tool_calls[0]
            try:
                result = find_order(**json.loads(call.function.arguments))
            except ValueError as error:
                result = repr(error)
            messages.append(reply.model_dump(exclude_none=True))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
            client.chat.completions.create(model="desk-1", messages=messages, tools=tools)


def run_anthropic():
    from anthropic import Anthropic, beta_tool

    for order in ORDERS:
        with trace.get_tracer("desk").start_as_current_span("POST /ask"):
            Anthropic().beta.messages.tool_runner(
                model="desk-1",
                max_tokens=100,
                system=SYSTEM,
                tools=[beta_tool(find_order)],
                messages=[{"role": "user", "content": question(order)}],
            ).until_done()


def run_langgraph(*callbacks):
    from langchain.agents import create_agent
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command, interrupt

    @tool("find_order")
    def find_with_approval(order: str) -> str:
        """Looks an order up."""
        if order == "approved":
            interrupt("May I look?")
        return find_order(order)

    model = ChatOpenAI(model="desk-1")
    agent = create_agent(model, [find_with_approval], system_prompt=SYSTEM, checkpointer=InMemorySaver())

    def ask(given, thread):
        agent.invoke(given, {"configurable": {"thread_id": thread}, "callbacks": list(callbacks)})

    for order in (*ORDERS, "approved"):
        with suppress(ValueError):
            ask({"messages": [{"role": "user", "content": question(order)}]}, order)
    ask(Command(resume=True), "approved")
    ask({"messages": [{"role": "user", "content": question("found")}]}, "returned")


def otel_openai():
    os.environ[CAPTURE] = "EVENT_ONLY"
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
    run_openai()


def otel_openai_v2():
    os.environ[CAPTURE] = "true"
    from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
    run_openai()


def openinference_openai():
    from openinference.instrumentation.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
    run_openai()


def openllmetry_openai():
    from opentelemetry.instrumentation.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
    run_openai()


def anthropic_sdk():
    os.environ["ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE"] = "content"
    run_anthropic()


def anthropic_twice():
    from openinference.instrumentation.anthropic import AnthropicInstrumentor

    AnthropicInstrumentor().instrument()
    anthropic_sdk()


def openinference_langgraph():
    from openinference.instrumentation.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument()
    run_langgraph()


def openllmetry_langgraph():
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor

    LangchainInstrumentor().instrument()
    run_langgraph()


def langfuse_langgraph():
    from langfuse import Langfuse
    from langfuse.langchain import CallbackHandler
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    Langfuse(public_key="pk", secret_key="sk", base_url=URL, span_exporter=InMemorySpanExporter())
    run_langgraph(CallbackHandler())


def langsmith_langgraph():
    os.environ.update(LANGSMITH_TRACING="true", LANGSMITH_OTEL_ENABLED="true", LANGSMITH_OTEL_ONLY="true")
    os.environ.update(LANGSMITH_ENDPOINT=URL, LANGSMITH_API_KEY="key")
    from langchain_core.tracers.langchain import wait_for_all_tracers

    run_langgraph()
    wait_for_all_tracers()


def mlflow_langgraph():
    os.environ.update(OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{URL}/v1/traces", MLFLOW_DISABLE_TELEMETRY="true")
    os.environ.update(OTEL_EXPORTER_OTLP_TRACES_PROTOCOL="http/protobuf", MLFLOW_TRACKING_URI=URL)
    import mlflow.langchain

    mlflow.langchain.autolog()
    run_langgraph()


def pydantic_ai():
    from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, DeferredToolResults, RunContext

    Agent.instrument_all()
    agent = Agent("openai-chat:desk-1", instructions=SYSTEM, output_type=[str, DeferredToolRequests])

    @agent.tool(name="find_order")
    def find_with_approval(context: RunContext, order: str) -> str:
        if order == "approved" and not context.tool_call_approved:
            raise ApprovalRequired
        return find_order(order)

    runs = {}
    for order in (*ORDERS, "approved"):
        with suppress(ValueError):
            runs[order] = agent.run_sync(question(order))
    approval = DeferredToolResults(approvals={call.tool_call_id: True for call in runs["approved"].output.approvals})
    agent.run_sync(message_history=runs["approved"].all_messages(), deferred_tool_results=approval)
    agent.run_sync(question("found"), message_history=runs["returned"].all_messages())


def strands():
    from strands import Agent, ToolContext, tool
    from strands.models.openai import OpenAIModel

    @tool(name="find_order", context=True)
    def find_with_approval(order: str, tool_context: ToolContext) -> str:
        """Looks an order up."""
        if order == "approved":
            tool_context.interrupt("approval", reason="May I look?")
        return find_order(order)

    agents, results = {}, {}
    for order in (*ORDERS, "approved"):
        model = OpenAIModel(model_id="desk-1")
        agents[order] = Agent(model, tools=[find_with_approval], system_prompt=SYSTEM, callback_handler=None)
        results[order] = agents[order](question(order))
    agents["approved"]([{"interruptResponse": {"interruptId": results["approved"].interrupts[0].id, "response": "y"}}])
    agents["returned"](question("found"))


def strands_latest():
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    strands()


def openinference_openai_agents():
    from agents import Agent, Runner, function_tool, set_default_openai_api
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    OpenAIAgentsInstrumentor().instrument()
    set_default_openai_api("chat_completions")
    agent = Agent(name="desk", model="desk-1", instructions=SYSTEM, tools=[function_tool(find_order)])
    for order in ORDERS:
        Runner.run_sync(agent, question(order))


def run_adk():
    os.environ.update(GOOGLE_API_KEY="key", GOOGLE_GEMINI_BASE_URL=URL)
    from google.adk import Agent
    from google.adk.models import Gemini
    from google.adk.runners import InMemoryRunner
    from google.adk.tools import FunctionTool
    from google.genai.types import Content, FunctionResponse, Part

    tool = FunctionTool(find_order, require_confirmation=lambda order: order == "approved")
    runner = InMemoryRunner(Agent(name="desk", model=Gemini(model="desk-1"), instruction=SYSTEM, tools=[tool]))
    runner.auto_create_session = True

    def ask(part, session):
        return list(runner.run(user_id="ann", session_id=session, new_message=Content(role="user", parts=[part])))

    for order in (*ORDERS, "approved"):
        with suppress(ValueError):
            events = ask(Part(text=question(order)), order)
    asked = next(call for event in events for call in event.get_function_calls() if call.name != "find_order")
    ask(
        Part(function_response=FunctionResponse(id=asked.id, name=asked.name, response={"confirmed": True})), "approved"
    )
    ask(Part(text=question("found")), "returned")


def adk():
    os.environ[CAPTURE] = "true"
    run_adk()


def adk_schema_1():
    os.environ["ADK_TELEMETRY_SCHEMA_VERSION_OPT_IN"] = "1"
    run_adk()


def adk_plugin_and_schema():
    os.environ.update(GOOGLE_API_KEY="key", GOOGLE_GEMINI_BASE_URL=URL, ADK_TELEMETRY_SCHEMA_VERSION_OPT_IN="1")
    from google.adk import Agent
    from google.adk.models import Gemini
    from google.adk.plugins import ReflectAndRetryToolPlugin
    from google.adk.runners import InMemoryRunner
    from google.genai.types import Content, Part
    from pydantic import BaseModel

    class Reply(BaseModel):
        reply: str

    agent = Agent(name="desk", model=Gemini(model="desk-1"), tools=[find_order], output_schema=Reply)
    runner = InMemoryRunner(agent, plugins=[ReflectAndRetryToolPlugin()])
    runner.auto_create_session = True
    list(runner.run(user_id="ann", session_id="1", new_message=Content(parts=[Part(text=question("raised"))])))


os.environ.update(OPENAI_BASE_URL=f"{URL}/v1", OPENAI_API_KEY="key", ANTHROPIC_BASE_URL=URL, ANTHROPIC_API_KEY="key")
spans, logs = TracerProvider(), LoggerProvider()
spans.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{URL}/v1/traces")))
logs.add_log_record_processor(SimpleLogRecordProcessor(OTLPLogExporter(f"{URL}/v1/logs")))
trace.set_tracer_provider(spans)
_logs.set_logger_provider(logs)
if __name__ == "__main__":
    globals()[NAME]()

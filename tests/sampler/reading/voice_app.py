"""The order-desk agent in a real voice framework, with typed text for speech: `python THIS NAME URL`."""

import asyncio
import os
import sys

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

NAME, URL = sys.argv[1:]
SYSTEM = "You work at the order desk."
# Each inner list is the turns of one conversation, which both frameworks record as one trace.
CONVERSATIONS = (["found"], ["returned"], ["raised"], ["returned", "found"])


def look_up(order):
    if order == "raised":
        raise ValueError("the order book is locked")
    return "Error: no such order" if order == "returned" else "Shipped, with no errors."


async def livekit(orders):
    from livekit.agents import Agent, AgentSession, ToolError, function_tool, telemetry
    from livekit.plugins import openai

    @function_tool
    async def find_order(order: str) -> str:
        """Looks an order up."""
        try:
            return look_up(order)
        except ValueError as error:
            raise ToolError(str(error)) from error

    telemetry.set_tracer_provider(spans)
    async with AgentSession(llm=openai.LLM(model="desk-1")) as session:
        await session.start(Agent(instructions=SYSTEM, tools=[find_order]))
        for order in orders:
            await session.run(user_input=f"Where is order {order}")


async def pipecat(orders):
    from opentelemetry import trace
    from pipecat.frames.frames import EndFrame, LLMMessagesAppendFrame
    from pipecat.pipeline.pipeline import Pipeline
    from pipecat.pipeline.runner import PipelineRunner
    from pipecat.pipeline.task import PipelineTask
    from pipecat.processors.aggregators.llm_context import LLMContext
    from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
    from pipecat.services.openai.llm import OpenAILLMService

    async def find_order(params):
        try:
            await params.result_callback(look_up(params.arguments["order"]))
        except ValueError as error:
            await params.result_callback({"error": str(error)})

    trace.set_tracer_provider(spans)
    model = OpenAILLMService(api_key="key", settings=OpenAILLMService.Settings(model="desk-1"))
    model.register_function("find_order", find_order)
    context = LLMContext([{"role": "system", "content": SYSTEM}])
    pair = LLMContextAggregatorPair(context)
    task = PipelineTask(Pipeline([pair.user(), model, pair.assistant()]), enable_tracing=True)
    running = asyncio.create_task(PipelineRunner(handle_sigint=False).run(task))
    for turn, order in enumerate(orders, 1):
        question = {"role": "user", "content": f"Where is order {order}"}
        await task.queue_frame(LLMMessagesAppendFrame([question], run_llm=True))
        # A turn adds the question, the call, its result and the answer.
        while len(context.messages) < 1 + 4 * turn:
            await asyncio.sleep(0.05)
    await task.queue_frame(EndFrame())
    await running


os.environ.update(OPENAI_BASE_URL=f"{URL}/v1", OPENAI_API_KEY="key")
spans = TracerProvider()
spans.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{URL}/v1/traces")))
for conversation in CONVERSATIONS:
    asyncio.run(asyncio.wait_for(globals()[NAME](conversation), 60))

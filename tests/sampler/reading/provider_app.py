"""Streams, hosted tools and other replies under one real tracing library: `python THIS LIBRARY SCOPE URL`.

SCOPE is `handler` for the library's decorator alone, `model` for its record of model calls alone, or `both`.
Each case is one trace, and its name ends the question.
"""

import json
import os
import sys
from importlib import import_module

from google import genai
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from provider_replies import ANTHROPIC_TOOLS, GEMINI_TOOLS, QUESTION, RESPONSES_TOOLS

LIBRARY, SCOPE, URL = sys.argv[1:]
LANGCHAIN = {"callbacks": []}


def langfuse():
    from langfuse import Langfuse, observe
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    Langfuse(public_key="pk", secret_key="sk", base_url=URL, span_exporter=InMemorySpanExporter())
    if SCOPE != "handler":
        import langfuse.openai  # noqa: F401
        from langfuse.langchain import CallbackHandler

        LANGCHAIN["callbacks"].append(CallbackHandler())
    return observe


def mlflow():
    os.environ.update(OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{URL}/v1/traces", MLFLOW_DISABLE_TELEMETRY="true")
    os.environ.update(OTEL_EXPORTER_OTLP_TRACES_PROTOCOL="http/protobuf", MLFLOW_TRACKING_URI=URL)
    import mlflow

    for name in ("openai", "anthropic", "gemini", "langchain") if SCOPE != "handler" else ():
        import_module(f"mlflow.{name}").autolog()
    return mlflow.trace


def openinference():
    from openinference.instrumentation import OITracer, TraceConfig

    instrumentors = {"openai": "OpenAI", "anthropic": "Anthropic", "google_genai": "GoogleGenAI"}
    for module, name in instrumentors.items() if SCOPE != "handler" else ():
        getattr(import_module(f"openinference.instrumentation.{module}"), f"{name}Instrumentor")().instrument()
    return OITracer(trace.get_tracer("desk"), TraceConfig()).agent


def openinference_langchain():
    from openinference.instrumentation.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument()


def said(question):
    return [{"role": "user", "content": question}]


def chat(question, model, stream=False):
    from openai import OpenAI

    return OpenAI().chat.completions.create(model=model, messages=said(question), stream=stream)


def responses(question, model, stream=False):
    from openai import OpenAI

    return OpenAI().responses.create(model=model, input=question, stream=stream)


def anthropic(question, model, stream=False):
    from anthropic import Anthropic

    messages = Anthropic().beta.messages if model.startswith("mcp") else Anthropic().messages
    return messages.create(model=model, max_tokens=99, messages=said(question), stream=stream)


def gemini(question, model, stream=False):
    return (GEMINI.models.generate_content_stream if stream else GEMINI.models.generate_content)(
        model=model, contents=question
    )


def langchain(question, model, stream=False, **options):
    from langchain.chat_models import init_chat_model

    runnable = init_chat_model(model, **{"model_provider": "openai"} | options)
    return (runnable.stream if stream else runnable.invoke)(question, LANGCHAIN)


def langchain_responses(question, model, stream=False):
    return langchain(question, model, stream, use_responses_api=True)


def langchain_anthropic(question, model, stream=False):
    return langchain(question, model, stream, model_provider="anthropic", max_tokens=99)


def langchain_blocks(question, model, stream=False):
    return langchain(question, model, stream, model_provider="anthropic", max_tokens=99, output_version="v1")


def langgraph(question, model, stream=False):
    from langchain.agents import create_agent
    from langchain.agents.structured_output import ToolStrategy
    from pydantic import BaseModel

    class Hours(BaseModel):
        pool: str

    agent = create_agent(f"openai:{model}", response_format=ToolStrategy(Hours) if model == "Hours" else None)
    given = {"messages": said(question)}
    return agent.stream(given, LANGCHAIN, stream_mode="messages") if stream else agent.invoke(given, LANGCHAIN)


def words(chunk):
    return (chunk.choices and chunk.choices[0].delta.content) or ""


FORMS = {
    "objects": lambda chunk: chunk,
    "events": lambda chunk: f"data: {chunk.model_dump_json()}\n\n",
    "lines": lambda chunk: f"{chunk.model_dump_json()}\n",
}
OWN_FORMS = {
    "words": words,
    "own-events": lambda chunk: f"data: {json.dumps({'token': words(chunk)})}\n\n",
    "word-events": lambda chunk: f"data: {words(chunk)}\n\n",
}
WHOLE = {
    chat: ["audio"],
    responses: [*RESPONSES_TOOLS, "image"],
    anthropic: ANTHROPIC_TOOLS,
    gemini: [*GEMINI_TOOLS, "image"],
    langchain: ["audio"],
    langchain_responses: RESPONSES_TOOLS,
    langchain_anthropic: ANTHROPIC_TOOLS,
    langchain_blocks: ANTHROPIC_TOOLS,
    langgraph: ["Hours"],
}


def run(decorate, source, model, form):
    def returning(question):
        return source(question, model, stream=form != "whole")

    def yielding(question):
        yield from map((FORMS | OWN_FORMS)[form], returning(question))

    handler = returning if form in ("whole", "returned") else yielding
    with trace.get_tracer("desk").start_as_current_span("POST /ask"):
        reply = (handler if SCOPE == "model" else decorate(handler))(f"{QUESTION} {source.__name__}/{model}/{form}")
        if form != "whole":
            list(reply)


def main():
    decorate = globals()[LIBRARY]()
    for source, models in WHOLE.items():
        for model in models:
            run(decorate, source, model, "whole")
    for source in (chat, responses, anthropic, gemini, langchain):
        for model in ("plain", "call"):
            for form in ["objects"] if SCOPE == "model" else [*FORMS, "returned"]:
                run(decorate, source, model, form)
    for source in (responses, anthropic, langchain_responses, langchain_anthropic):
        run(decorate, source, "web-failed", "objects")
    run(decorate, langgraph, "plain", "objects")
    for form in OWN_FORMS if SCOPE != "model" else ():
        run(decorate, chat, "plain", form)


os.environ.update(OPENAI_BASE_URL=f"{URL}/v1", OPENAI_API_KEY="key", ANTHROPIC_BASE_URL=URL, ANTHROPIC_API_KEY="key")
GEMINI = genai.Client(api_key="key", http_options={"base_url": URL})
spans = TracerProvider()
spans.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{URL}/v1/traces")))
trace.set_tracer_provider(spans)
main()

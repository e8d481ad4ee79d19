"""Every recorded trace. Requests and answers open as in the files, and the counts are from their README."""

import pytest

from judgecore.trace import Skip
from sampler.files import read_file
from sampler.otlp.records import spans_in
from tests.sampler.reading.spans import by_trace, prescan, read

YEAR = "Find what year it is in the America/New_York timezone"
STEPS = '{"steps": [{"number": 1, "description": "Get '
HAIKU = ("Write a haiku about programming.", "Lines of code align,", 0, 0)
SUM = ("And what is 3 + 3?", "3 + 3 equals 6.", 0, 0)
RECIPE = ("Generate a simple recipe for scrambled eggs.", '{"name":"Scrambled Eggs"', 0, 0)
POEM = ("Write a short poem about TypeScript.", "In code\N{RIGHT SINGLE QUOTATION MARK}s embrace", 0, 0)
PRESIDENT = ("who was the 31st president of the united states?", "The 31st President of the United States was Herbert")

# File, then the start of each trace id: request, answer, tool calls, failed tool calls.
RECORDINGS = {
    "agent-evalkit/strands.jsonl.gz": {
        "74f9de": (
            "What are the recent AI news and announcements?",
            "Based on my search results, here are the most",
            2,
            0,
        )
    },
    "agent-prism/rag_earnings_agent.json": {
        "b47d76": ("what was meta's revenue in Q4 2023", "Meta Platforms Inc.'s revenue in Q4 2023 was $40.1", 0, 0)
    },
    "agentevals/helm.json.gz": {"3e2890": ("list all Helm releases", "There are two Helm releases installed", 1, 0)},
    "agentevals/helm_3.json.gz": {
        "c9a03c": ("I need all the Helm releases right now!!", "Got it — I listed all", 1, 0)
    },
    "agentevals/tempo_export_with_batches.json": {
        "dd5475": ("list all helm releases", "There are two Helm releases currently deployed", 1, 0)
    },
    "agntcy/langgraph.json": {
        "fa1add": (*PRESIDENT, 1, 0),
        # A second SDK gave each node of that graph a trace of its own, in which a worker speaks as the user.
        "68ddb2": (*PRESIDENT, 0, 0),
        "2ccd58": (PRESIDENT[0], '{"graph": null, "update": {"next": "researcher"}', 0, 0),
        "db0a6b": (PRESIDENT[1], '{"graph": null, "update": {"next": "__end__"}', 0, 0),
        "c2f181": Skip.NO_CONTENT,
    },
    "as_otlp/agent-factory__podcast_retry_loop.json": {
        "c644c6": ("Create a podcast from this URL", '{"podcast_mp3":"/tmp/podcast.mp3"', 44, 28)
    },
    "as_otlp/agent-factory__read_file_errors.json": {
        "663a31": ("Workflow to generate a short", '{"task_status":"completed"', 6, 2)
    },
    "as_otlp/agent-factory__webpage_404.json": {
        "3d0754": ("Generate python code for an agentic workflow", "All files have been generated", 27, 1)
    },
    "as_otlp/any-agent__google.json": {"cdbd7b": (YEAR, STEPS + "current time", 3, 0)},
    "as_otlp/any-agent__langchain.json": {"572318": (YEAR, '{\n  "steps": [\n    {\n      "number": 1', 2, 0)},
    "as_otlp/any-agent__openai.json": {"4bedea": (YEAR, STEPS + "current time", 2, 0)},
    "as_otlp/any-agent__smolagents.json": {"913531": ("New task:\n" + YEAR, STEPS + "the current time", 3, 0)},
    "as_otlp/openinference__vercel_v6.json": {
        "b3e700": HAIKU,
        "700d5f": HAIKU,
        "edff2f": SUM,
        "673a88": SUM,
        "8f6080": RECIPE,
        "f99cc5": RECIPE,
        "478d4d": POEM,
        "8185b8": POEM,
        "045d21": Skip.NOT_LLM,
        "91621b": Skip.NOT_LLM,
    },
    "as_otlp/strands-evals__adk_live.json": {
        "97847c": ("What is 15 multiplied by 37?", "15 multiplied by 37 is 555.", 1, 0)
    },
    "as_otlp/strands-evals__autogen_live.json": {"0295b5": Skip.NOT_LLM, "29940e": Skip.NO_CONTENT},
    "as_otlp/strands-evals__openai_agents_genai_live.json": {
        "9fa516": (
            "Look up the stock price for AMZN",
            "The current stock price of Amazon (AMZN) is $240.98. There",
            5,
            0,
        )
    },
    # Its one tool span with the status ERROR is a handoff.
    "as_otlp/strands-evals__openai_agents_openinference_adot.json": {
        "6a7a3f": ("What is 42 * 7, and what's the weather in Seattle?", r"The product of \(42 \times 7\)", 2, 0)
    },
    "as_otlp/strands-evals__pydantic_ai_live.json": {
        "25664b": ("What's the weather like in Seattle right now?", "The current weather in Seattle is 62°F", 1, 0)
    },
    "as_otlp/strands-evals__smolagents_live.json": {
        "f63de9": ("What is the population of Tokyo?", "The population of Tokyo is approximately 14 million", 2, 0)
    },
    "clear/mlflow_b35ed.json.gz": {"b35ed5": ("List all available planets", "The available planets ordered", 31, 11)},
    "clear/mlflow_d6010.json": {
        "d6010c": ("What fraction of Brazil's GDP", "Sao Paulo contributes approximately", 5, 0)
    },
    "clear/mlflow_f0828.json": {
        "f08280": (
            "How many years older is Python",
            "Python is 4 years older than JavaScript. Python was created in",
            5,
            0,
        )
    },
    "langfuse/claude-agent-2025-12-22.json": {
        "097f1d": ("What's the weather like in Berlin and New York?", "Great! Here's the current weather", 2, 0)
    },
    "langfuse/google-adk-2025-08-28.json": {"b82a0b": ("hi", "Hello Langfuse 👋!", 1, 0)},
    # In these two the README counts no tool calls, because Langfuse typed their tool spans as plain spans.
    "langfuse/koog-2025-08-26.json": {
        "dff173": ("Greet and say goodbye to the user", "Hello my darling Bob! And, bye my dear Bob!", 2, 0)
    },
    "langfuse/langgraph-python-2025-08-22.json": {
        "e1fde3": ("Search the web for 'example' and summarize.", 'The search for "example" primarily leads', 1, 0)
    },
    "langfuse/microsoft-agent-2025-12-17.json": {
        "8e419d": ("What's the weather in Tokyo?", "Current conditions in Tokyo, Japan: stormy", 1, 0)
    },
    "langfuse/openai-agents-2025-09-30.json": {
        "fee618": ("What's the weather in Tokyo?", "The weather in Tokyo is currently sunny.", 1, 0)
    },
    "langfuse/pydantic-ai-with-gemini-2025-12-24.json": {
        "f68601": ("what is 1+1?", '{"answer": "2", "rationale"', 0, 0)
    },
    "otlp-proto/trace.json": {"5b8eff": Skip.NOT_LLM},
    "sideseat/crewai.jsonl.gz": {
        "b83ef1": ("Provide a 3-day weather forecast for New York City.", "Hello! 👋 Welcome to your New York", 2, 0),
        "ab054d": ("Extract info: Jane Doe", '{\n  "name": "Jane Doe"', 0, 0),
        "cb8f60": (
            "What is SideSeat and how does it help",
            "Based on the knowledge base, the following embedding",
            7,
            0,
        ),
    },
    "sideseat/vercel.jsonl.gz": {
        "c252b1": ("What is 2 + 2?", "", 0, 0),
        "7b66b3": ("Read the image '/Users/test-user", "Based on the instruction from the PDF", 1, 0),
        "87a51b": ("Generate 3 images of a dog", "/Users/test-user/dev/sideseat", 3, 0),
        "948ef3": ("/Users/test-user/dev/sideseat", "Here's my analysis of each image", 3, 0),
        "828e5c": ("Calculate step by step: What is (123 + 456)", "Perfect! 579", 2, 0),
        "d968db": ("Solve this logic puzzle step by step", "# Logic Puzzle Solution", 0, 0),
        "4c7096": ("A water tank has two pipes.", "# Water Tank Problem", 0, 0),
        "70ea22": ("Analyze this Python function", "# Analysis of the Mystery Function", 0, 0),
        "dc6363": ("Extract info: Jane Doe", '{"name":"Jane Doe","age":28', 0, 0),
        "5e0612": ("Provide a 3-day weather forecast for New York", "Great! Here's your 3-day weather forecast", 2, 0),
        "e91cd6": ("Provide a 7-day weather forecast for Los Angeles", "Hello! Here's your 7-day weather", 2, 0),
        "ad48d4": ("Provide a 14-day weather forecast for London.", "Great news! Here's your **7-day", 2, 0),
    },
}


@pytest.fixture
def recorded(shared_data):
    def traces_in(name):
        requests = read_file(shared_data / "traces" / name, pytest.fail)
        spans = (span for request in requests for span in spans_in(request))
        return {trace_id[:6]: members for trace_id, members in by_trace(spans).items()}

    return traces_in


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_is_read_as_it_was_written(recorded, name):
    traces = recorded(name)
    assert traces.keys() == RECORDINGS[name].keys()
    for trace_id, expected in RECORDINGS[name].items():
        trace, seen = read(traces[trace_id]), prescan(traces[trace_id])
        if isinstance(expected, Skip):
            assert trace is expected
            continue
        request, answer, calls, failed = expected
        transcript = trace.transcript
        assert (trace.flaw, seen.skip) == (None, None)
        assert transcript.request.lstrip().startswith(request)
        assert transcript.answer.startswith(answer) if answer else transcript.answer == ""
        assert (len(transcript.tool_calls), sum(call.failed for call in transcript.tool_calls)) == (calls, failed)
        assert bool(seen.failed_tools) == bool(failed)


def test_no_recording_is_left_out(shared_data):
    folder = shared_data / "traces"
    for path in folder.glob("*/*"):
        name = path.relative_to(folder).as_posix()
        # A recording and its copy in OTLP are the same trace.
        copy = (
            name.removeprefix("as_otlp/").replace("__", "/") if "__" in name else f"as_otlp/{name.replace('/', '__')}"
        )
        assert {name, copy, f"{copy}.gz"} & RECORDINGS.keys(), name


def test_the_agent_is_judged_among_ninety_other_spans(recorded):
    spans = recorded("agentevals/helm.json.gz")["3e2890"]
    trace = read(spans)
    agent = next(span for span in spans if span.name == "invoke_agent helm_agent")
    assert (trace.span_count, trace.span.span_id, trace.span.resource) == (96, agent.span_id, agent.resource)
    assert trace.transcript.system.startswith("# Helm AI Agent System Prompt")
    assert trace.transcript.model == "gpt-4.1-mini-2025-04-14"
    assert trace.conversation_id == "ctx-7ed9780f-3688-4fc0-b10b-2e4df2f83cf0"


def test_megabytes_of_images_become_placeholders(recorded):
    traces = recorded("sideseat/vercel.jsonl.gz")
    with_a_pdf, with_images = read(traces["7b66b3"]).transcript, read(traces["948ef3"]).transcript
    assert with_a_pdf.request.endswith("[application/pdf]")
    assert all("bytes of binary data]" in call.result for call in with_images.tool_calls)
    assert len(repr(with_a_pdf) + repr(with_images)) < 20_000


def test_retrieved_text_is_kept_once(recorded):
    transcript = read(recorded("agent-prism/rag_earnings_agent.json")["b47d76"]).transcript
    [document] = transcript.retrieved
    assert document.startswith("Meta Platforms Inc. Q4 2023 Earnings Report")
    assert transcript.steps == ()

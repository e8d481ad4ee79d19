"""Lists the attribute keys of each instrumentation. A span can mix dialects, so a field is looked up in all of them."""

from dataclasses import dataclass, field
from enum import Enum, auto


class SpanKind(Enum):
    MODEL = auto()
    TOOL = auto()
    AGENT = auto()
    CHAIN = auto()
    RETRIEVER = auto()
    # A guardrail or evaluator, whose models do not speak to the user.
    CHECK = auto()
    OTHER = auto()


# Every span is compared with these many times, and Python 3.11 is slow to look a member up on its enum.
MODEL, TOOL, AGENT, CHAIN, RETRIEVER, CHECK, OTHER = SpanKind


def _kinds(**names: str) -> dict[str, SpanKind]:
    return {name: SpanKind[kind.upper()] for kind, listed in names.items() for name in listed.split()}


Keys = tuple[str, ...]
LONGEST_NAME = 200

# The tools through which frameworks have a model deliver its answer.
ANSWERING_TOOLS = ("final_answer", "final_output", "final_result", "set_model_response", "StructuredOutput")


@dataclass(frozen=True)
class Dialect:
    """Keys are in order of preference. One that ends in a dot is the prefix of a list flattened into many keys."""

    kind: Keys = ()
    kinds: dict[str, SpanKind] = field(default_factory=dict)
    # Keys that mark a model call or a tool call on a span that does not state its kind.
    model_signs: Keys = ()
    tool_signs: Keys = ()
    system: Keys = ()
    input: Keys = ()
    output: Keys = ()
    # Keys that hold the answer as it is, and are never searched for messages.
    answer: Keys = ()
    tool_name: Keys = ()
    call_id: Keys = ()
    arguments: Keys = ()
    result: Keys = ()
    documents: Keys = ()
    # Keys whose value is "error" or true on a span that failed, and keys that say what went wrong.
    status: Keys = ()
    error: Keys = ()
    model: Keys = ()
    response_id: Keys = ()
    conversation: Keys = ()
    user: Keys = ()


LANGSMITH = Dialect(
    kind=("langsmith.span.kind",),
    kinds=_kinds(model="llm", tool="tool", chain="chain", retriever="retriever", other="prompt parser embedding"),
    conversation=("langsmith.metadata.thread_id", "langsmith.metadata.session_id"),
    user=("langsmith.metadata.user_id",),
)
VERCEL = Dialect(
    kind=("ai.operationId",),
    kinds=_kinds(
        agent="ai.generatetext ai.streamtext ai.generateobject ai.streamobject",
        model="ai.generatetext.dogenerate ai.streamtext.dostream ai.generateobject.dogenerate ai.streamobject.dostream",
        tool="ai.toolcall",
        other="ai.embed ai.embed.doembed ai.embedmany ai.embedmany.doembed",
    ),
    model_signs=("ai.prompt.messages",),
    tool_signs=("ai.toolCall.name",),
    input=("ai.prompt.messages", "ai.prompt"),
    answer=("ai.response.text", "ai.response.object", "ai.result.text", "ai.result.object"),
    tool_name=("ai.toolCall.name",),
    call_id=("ai.toolCall.id",),
    arguments=("ai.toolCall.args", "ai.toolCall.input"),
    result=("ai.toolCall.result", "ai.toolCall.output"),
    model=("ai.response.model", "ai.model.id"),
    response_id=("ai.response.id",),
    conversation=tuple(f"ai.telemetry.metadata.{name}" for name in ("sessionId", "session_id", "threadId")),
    user=("ai.telemetry.metadata.userId",),
)
OPENINFERENCE = Dialect(
    kind=("openinference.span.kind",),
    kinds=_kinds(
        model="llm",
        tool="tool",
        agent="agent",
        chain="chain",
        retriever="retriever",
        check="guardrail evaluator",
        other="embedding reranker prompt decision unknown",
    ),
    model_signs=("llm.input_messages.", "llm.output_messages."),
    tool_signs=("tool.name",),
    input=("llm.input_messages.",),
    output=("llm.output_messages.",),
    tool_name=("tool.name",),
    call_id=("tool.id", "tool_call.id"),
    documents=("retrieval.documents.",),
    model=("llm.response.model_name", "llm.model_name", "llm.request.model_name"),
)
OTEL = Dialect(
    kind=("gen_ai.operation.name", "mcp.method.name"),
    kinds=_kinds(
        model="chat generate_content text_completion call_llm chat.completions chat.streaming_completions",
        tool="execute_tool tools/call",
        agent="invoke_agent invoke_workflow invoke_swarm invoke_graph",
        retriever="retrieval",
        other="embeddings embedding rerank create_agent execute_event_loop_cycle agent_handoff handoff",
    )
    # Pipecat's own operations. With a speech-to-speech model, `stt` spans are the only record of what the user said.
    | _kinds(
        model="llm_response", tool="llm_tool_result", chain="stt", other="tts llm_setup llm_request llm_tool_call"
    ),
    model_signs=("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.prompt", "gen_ai.request.model"),
    tool_signs=("gen_ai.tool.name",),
    system=("gen_ai.system_instructions",),
    input=("gen_ai.input.messages", "gen_ai.prompt"),
    output=("gen_ai.output.messages", "gen_ai.completion"),
    tool_name=("gen_ai.tool.name",),
    call_id=("gen_ai.tool.call.id",),
    arguments=("gen_ai.tool.call.arguments",),
    result=("gen_ai.tool.call.result",),
    documents=("gen_ai.retrieval.documents",),
    error=("error.message", "error.type"),
    model=("gen_ai.response.model", "gen_ai.request.model"),
    response_id=("gen_ai.response.id",),
    conversation=("session.id", "gen_ai.conversation.id"),
    user=("user.id", "enduser.id"),
)
OPENLLMETRY = Dialect(
    kind=("llm.request.type", "traceloop.span.kind", "ioa_observe.span.kind"),
    kinds=_kinds(
        model="chat completion", tool="tool", agent="agent", chain="workflow task", other="embedding rerank handoff"
    ),
    model_signs=("gen_ai.prompt.", "gen_ai.completion."),
    input=("gen_ai.prompt.", "traceloop.entity.input", "ioa_observe.entity.input", "gen_ai.task.input"),
    output=("gen_ai.completion.", "traceloop.entity.output", "ioa_observe.entity.output", "gen_ai.task.output"),
    tool_name=("traceloop.entity.name", "ioa_observe.entity.name"),
    status=("gen_ai.task.status",),
    conversation=("traceloop.association.properties.session_id", "traceloop.association.properties.thread_id"),
    user=("traceloop.association.properties.user_id",),
)
MLFLOW = Dialect(
    kind=("mlflow.spanType",),
    kinds=_kinds(
        model="llm chat_model",
        tool="tool",
        agent="agent",
        chain="chain workflow task unknown",
        retriever="retriever",
        check="guardrail evaluator",
        other="embedding reranker parser memory",
    ),
    input=("mlflow.spanInputs",),
    output=("mlflow.spanOutputs",),
    model=("mlflow.llm.model",),
    conversation=("mlflow.trace.session",),
    user=("mlflow.trace.user",),
)
GOOGLE_ADK = Dialect(
    model_signs=("gcp.vertex.agent.llm_request",),
    input=("gcp.vertex.agent.llm_request",),
    output=("gcp.vertex.agent.llm_response",),
    arguments=("gcp.vertex.agent.tool_call_args",),
    result=("gcp.vertex.agent.tool_response",),
    conversation=("gcp.vertex.agent.session_id",),
)
PYDANTIC_AI = Dialect(
    input=("pydantic_ai.all_messages", "all_messages_events"),
    answer=("final_result",),
    arguments=("tool_arguments",),
    result=("tool_response",),
)
LANGFUSE = Dialect(
    kind=("langfuse.observation.type",),
    kinds=_kinds(
        model="generation",
        tool="tool",
        agent="agent",
        chain="chain span",
        retriever="retriever",
        check="guardrail evaluator",
        other="embedding event",
    ),
    input=("langfuse.observation.input", "langfuse.trace.input"),
    output=("langfuse.observation.output", "langfuse.trace.output"),
    status=("langfuse.observation.level",),
    model=("langfuse.observation.model.name",),
    conversation=(
        "langfuse.session.id",
        "langfuse.observation.metadata.langfuse_session_id",
        "langfuse.trace.metadata.langfuse_session_id",
    ),
    user=(
        "langfuse.user.id",
        "langfuse.observation.metadata.langfuse_user_id",
        "langfuse.trace.metadata.langfuse_user_id",
    ),
)
LAMINAR = Dialect(
    conversation=("lmnr.association.properties.session_id",), user=("lmnr.association.properties.user_id",)
)
MASTRA = Dialect(
    input=("mastra.agent_run.input", "mastra.workflow_run.input"),
    output=("mastra.agent_run.output", "mastra.workflow_run.output"),
)
# Newer releases put `pii` in the name of every key that holds content.
LIVEKIT = Dialect(
    tool_signs=("lk.function_tool.name",),
    system=("lk.pii.instructions", "lk.instructions"),
    input=("lk.pii.user_input", "lk.user_input", "lk.pii.user_transcript", "lk.user_transcript"),
    answer=("lk.pii.response.text", "lk.response.text"),
    tool_name=("lk.function_tool.name",),
    call_id=("lk.function_tool.id",),
    arguments=("lk.pii.function_tool.arguments", "lk.function_tool.arguments"),
    result=("lk.pii.function_tool.output", "lk.function_tool.output"),
    status=("lk.function_tool.is_error",),
)
PIPECAT = Dialect(
    input=("input", "transcript"),
    output=("output",),
    tool_name=("tool.function_name",),
    call_id=("tool.call_id",),
    result=("tool.result",),
    status=("tool.result_status",),
)
# Any program may use these words as keys, so they count only on a span that names a generative AI operation.
COMMON_WORDS = frozenset(PIPECAT.input + PIPECAT.output)
SPRING_AI = Dialect(
    kind=("spring.ai.kind",),
    kinds=_kinds(agent="chat_client", tool="tool_call", other="advisor vector_store"),
    tool_name=("spring.ai.tool.definition.name",),
    call_id=("spring.ai.tool.call.id",),
    arguments=("spring.ai.tool.call.arguments",),
    result=("spring.ai.tool.call.result",),
    conversation=("spring.ai.chat.client.conversation.id",),
)
STRANDS = Dialect(system=("system_prompt",), status=("gen_ai.tool.status", "tool.status"))
ANTHROPIC = Dialect(result=("anthropic.tool_result.content",))
ANY_AGENT = Dialect(output=("gen_ai.output",), arguments=("gen_ai.tool.args",))
# OpenInference's catch-all pair, which many others borrow. It is often a dump of objects, so it comes last.
PLAIN = Dialect(input=("input.value",), output=("output.value",))

# LangSmith leads because the standard operation name that it also writes is wrong for retrievers and templates.
DIALECTS = (
    *(LANGSMITH, VERCEL, OPENINFERENCE, MLFLOW, OTEL, OPENLLMETRY, GOOGLE_ADK, LAMINAR),
    *(PYDANTIC_AI, LANGFUSE, STRANDS, ANTHROPIC, ANY_AGENT, MASTRA, LIVEKIT, SPRING_AI, PLAIN, PIPECAT),
)

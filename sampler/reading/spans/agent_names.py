"""Finds the name of the agent that a span belongs to."""

import re

from sampler.reading.content.payload import as_text
from sampler.reading.spans.dialects import AGENT, LONGEST_NAME, MODEL
from sampler.reading.spans.observation import Observation

_NAME_KEYS = ("gen_ai.agent.name", "agent.name", "agent_name")
_AGENT_SPAN_NAME_KEYS = ("graph.node.id", "traceloop.entity.name", "ai.telemetry.functionId")
# LangChain's metadata is one JSON attribute in OpenInference and MLflow, and is spread under these elsewhere.
_METADATA_PREFIXES = (
    *("langfuse.observation.metadata.", "langsmith.metadata.", "traceloop.association.properties."),
    "ioa_observe.association.properties.",
)
_METADATA = {
    name: (tuple(prefix + name for prefix in _METADATA_PREFIXES), re.compile(rf'"{name}": ?"([^"]+)"'))
    for name in ("lc_agent_name", "langgraph_checkpoint_ns")
}
_SIGNS = {"metadata", *_NAME_KEYS, *(key for keys, _ in _METADATA.values() for key in keys)}


def agent_name(observation: Observation) -> str:
    if observation.kind is not AGENT and _SIGNS.isdisjoint(observation.attributes):
        return ""
    name = _metadata(observation, "lc_agent_name")
    if not name and observation.kind is MODEL:
        name = _graph_node(observation)
    name = name or observation.label(_NAME_KEYS)
    if not name and observation.kind is AGENT:
        name = observation.label(_AGENT_SPAN_NAME_KEYS) or observation.span.name.removeprefix("invoke_agent ")
        # These name the operation, and not the agent.
        name = "" if name.startswith(("ai.", "invoke_")) else name.removesuffix(".run")
    return name[:LONGEST_NAME]


def _metadata(observation: Observation, name: str) -> str:
    keys, pattern = _METADATA[name]
    if packed := observation.attributes.get("metadata"):
        return match[1] if (match := pattern.search(as_text(packed))) else ""
    return observation.label(keys)


def _graph_node(model: Observation) -> str:
    """Returns the LangGraph node that made a call. A prebuilt agent takes the name of the node that contains it."""
    path = [part.partition(":")[0] for part in _metadata(model, "langgraph_checkpoint_ns").split("|")]
    if path[-1] in ("agent", "model"):
        path.pop()
    return path[-1] if path and path[-1] != "tools" else ""

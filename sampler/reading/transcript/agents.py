"""Works out which agents took part in a trace, with their instructions and tools, and which of them did what."""

from collections import defaultdict
from dataclasses import dataclass, field

from judgecore.trace import Agent
from sampler.reading.content.payload import presentable
from sampler.reading.spans.dialects import AGENT, MODEL, TOOL, SpanKind
from sampler.reading.spans.offered_tools import offered_tools
from sampler.reading.transcript.tree import Node, Parsed, parse

# Prompts that share this many first characters count as one prompt with a changing end, such as the time.
_SAME_OPENING = 200
# If unnamed calls have more distinct prompts than this, they count as one agent whose prompt keeps changing.
_MOST_UNNAMED = 3
# The tool call that an agent ran inside, its name, and for one without a name the opening of its instructions.
_Key = tuple[Node | None, str, str]


@dataclass(slots=True, eq=False)
class _AgentSpans:
    """The spans of one agent. `models` are its calls that recorded a prompt, and `opening` is from the first."""

    caller: Node | None
    name: str
    opening: str = ""
    models: list[Node] = field(default_factory=list)
    others: list[Node] = field(default_factory=list)

    def spans(self, kind: SpanKind) -> list[Node]:
        return [node for node in self.others if node.kind is kind]


class Agents:
    """`all` begins with the agent that received the request. One that acted alone is given no name."""

    def __init__(self, nodes: list[Node], speaker: Node | None) -> None:
        groups = _distinct(_group_by_agent([node for node in nodes if not node.is_background]))
        self.all: list[Agent] = []
        self._names: dict[Node | None, str] = {}
        uses: dict[str, int] = defaultdict(int)
        for group in groups:
            name = group.name
            # A sub-agent without a name of its own may inherit its caller's.
            if group.caller and (not name or uses[name]):
                name = group.caller.observation.tool_name()
            name = presentable(name or "agent") if len(groups) > 1 else ""
            uses[name] += 1
            name = name if uses[name] == 1 else f"{name} ({uses[name]})"
            self._names |= dict.fromkeys(group.models + group.others, name)
            self.all.append(_described(group, name, speaker))

    def name_of(self, node: Node | None) -> str:
        return self._names.get(node, "")


def instructions(inputs: list[Parsed]) -> str:
    prompts = map(_prompt, inputs)
    return presentable("\n\n".join({prompt[:_SAME_OPENING]: prompt for prompt in prompts if prompt}.values()))


def _prompt(given: Parsed) -> str:
    return "\n\n".join(dict.fromkeys(given.texts_by("system")))


def _group_by_agent(nodes: list[Node]) -> list[_AgentSpans]:
    """Groups spans by agent. Within one tool call, or outside all, an agent is known by name or else by its prompt."""
    prompted = [node for node in nodes if node.kind is MODEL and node.input.exists]
    openings = {model: _prompt(model.input)[:_SAME_OPENING] for model in prompted}
    unnamed: dict[Node | None, set[str]] = defaultdict(set)
    for model, opening in openings.items():
        if opening and not model.agent:
            unnamed[model.caller].add(opening)
    groups: dict[_Key, _AgentSpans] = {}
    latest: dict[Node | None, _AgentSpans] = {}
    unplaced = []
    for node in nodes:
        caller, name, opening = node.caller, node.agent, openings.get(node, "")
        is_one_of_few = not name and 1 < len(unnamed[caller]) <= _MOST_UNNAMED
        key = (caller, name, opening if is_one_of_few else "")
        group = groups.get(key)
        if node in openings:
            group = latest.get(caller) if is_one_of_few and not opening else group
        elif node.kind is not TOOL:
            unplaced.append(node)
            continue
        elif not (name and group) and caller in latest and latest[caller].models:
            group = latest[caller]
        latest[caller] = group = group or groups.setdefault(key, _AgentSpans(caller, name))
        (group.models if node in openings else group.others).append(node)
        group.opening = group.opening or opening
    for node in unplaced:
        key = (node.caller, node.agent, "")
        # A sub-agent that failed at once may have left nothing but its own span.
        if node.kind is AGENT and node.caller and node.caller not in latest:
            latest[node.caller] = groups[key] = _AgentSpans(node.caller, node.agent)
        if group := groups.get(key):
            group.others.append(node)
    return list(groups.values())


def _distinct(groups: list[_AgentSpans]) -> list[_AgentSpans]:
    """An agent appears once, though it was called several times or recorded by two instrumentations."""
    # A tool that just calls a model or another tool has started no agent.
    groups = [group for group in groups if not group.caller or group.opening or group.spans(AGENT)]
    names = {group.opening: group.name for group in groups if group.name and group.opening}
    openings = {name: opening for opening, name in names.items()}
    distinct: dict[tuple[str, str], _AgentSpans] = {}
    for group in groups:
        group.name = group.name or names.get(group.opening, "")
        group.opening = group.opening or openings.get(group.name, "")
        if (known := distinct.setdefault((group.name, group.opening), group)) is not group:
            known.models += group.models
            known.others += group.others
    return sorted(distinct.values(), key=lambda group: (bool(group.caller), not group.opening))


def _described(group: _AgentSpans, name: str, speaker: Node | None) -> Agent:
    """Only an agent's first and last calls are read, since those between repeat them."""
    models, runs = group.models, group.spans(AGENT)
    last = [speaker] if speaker and speaker in models else models[-1:]
    system = instructions([model.input for model in models[:1] + last])
    if runs and not system:
        # Only the input of an outermost run has been read already.
        run = runs[0]
        system = instructions([run.input if run.run is run else parse(run.observation.input(), "user")])
    # A framework's span for a model call may lie around, or beside, the span of the SDK that made it.
    offers = dict.fromkeys([*models[:2], *last, *group.spans(MODEL)[:1], *runs[:2]])
    calls = (node.observation for node in group.spans(TOOL))
    return Agent(name, system, offered_tools((node.observation for node in offers), calls))

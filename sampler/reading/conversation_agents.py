"""Recognises the same agent in different turns of a conversation. A turn names its agents only if it had several."""

from dataclasses import dataclass, field, replace

from judgecore.trace import Agent, Message, OfferedTool, ToolCall, Transcript


@dataclass(eq=False)
class _KnownAgent:
    name: str = ""
    system: str = ""
    tools: dict[str, OfferedTool] = field(default_factory=dict)
    # These are the lines that were last shown as added to `system`.
    added: str = ""


class ConversationAgents:
    def __init__(self, turns: list[Transcript]) -> None:
        self._turns = turns
        self._by_name: dict[str, _KnownAgent] = {}
        self._by_system: dict[str, _KnownAgent] = {}
        self._by_tools: dict[frozenset[str], _KnownAgent] = {}
        for turn in turns:
            for agent in turn.agents:
                if agent.name:
                    self._remember(agent, self._by_name.setdefault(agent.name, _KnownAgent(agent.name)))
        # For each turn, this gives the agents by the names that they have in that turn.
        self._in_turn: list[dict[str, _KnownAgent]] = []
        # A turn that says nothing of its agent, as one that could not be read, is given to the agent beside it.
        described = (turn.agents[0] for turn in turns if turn.agent or turn.system or turn.tools)
        speaker = self._recognise(next(described, Agent("")), None)
        for turn in turns:
            known = {agent.name: self._recognise(agent, speaker) for agent in turn.agents}
            self._in_turn.append(known)
            speaker = known.get(turn.answered_by) or known[turn.agent]
        self._known = list(dict.fromkeys(each for known in self._in_turn for each in known.values()))
        if len(self._known) > 1:
            labels = ("agent" if number == 1 else f"agent ({number})" for number in range(1, len(self._known) + 1))
            unused = (label for label in labels if label not in self._by_name)
            for each in self._known:
                each.name = each.name or next(unused)

    def steps_of(self, number: int) -> tuple[list[Message | ToolCall], str]:
        """Returns a turn's steps and who answered, under the names used throughout. Call it for each turn in order.

        Instructions are shown once. Where they differ in a later turn, its steps begin with the lines that are new.
        """
        turn, known = self._turns[number], self._in_turn[number]
        steps: list[Message | ToolCall] = []
        for agent in turn.agents:
            same = known[agent.name]
            same.system = same.system or agent.system
            same.tools |= {tool.name: tool for tool in agent.tools}
            if (added := _added_lines(same.system, agent.system)) and added != same.added:
                same.added = added
                steps.append(Message("system", added, same.name))
        name = "" if turn.agent else known[""].name
        for step in turn.steps:
            is_by_agent = isinstance(step, ToolCall) or step.role in ("assistant", "prompt", "system")
            steps.append(replace(step, agent=name) if name and is_by_agent else step)
            if isinstance(step, Message) and step.role == "system" and step.agent in known:
                known[step.agent].added = step.text
        return steps, name or turn.answered_by

    def all(self) -> list[Agent]:
        return [Agent(each.name, each.system, tuple(each.tools.values())) for each in self._known]

    def _recognise(self, agent: Agent, speaker: _KnownAgent | None) -> _KnownAgent:
        """An agent without a name is known by its instructions or, since those may hold the time, by its tools."""
        if agent.name:
            return self._by_name[agent.name]
        known = self._by_system.get(agent.system) or self._by_tools.get(_tool_names(agent))
        # Where the provider keeps the conversation, a turn may record neither instructions nor tools.
        if speaker and not known and not (agent.tools or (agent.system and speaker.name)):
            known = speaker
        return self._remember(agent, known or _KnownAgent())

    def _remember(self, agent: Agent, known: _KnownAgent) -> _KnownAgent:
        if agent.system:
            self._by_system.setdefault(agent.system, known)
        if agent.tools:
            self._by_tools.setdefault(_tool_names(agent), known)
        return known


def _tool_names(agent: Agent) -> frozenset[str]:
    return frozenset(tool.name for tool in agent.tools)


def _added_lines(first: str, later: str) -> str:
    if not later or later == first:
        return ""
    shown = set(first.splitlines())
    return "\n".join(line for line in later.splitlines() if line.strip() and line not in shown)

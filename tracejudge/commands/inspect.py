from typing import Any

from tracejudge.commands.options import AsJson, ConfigFile, TraceFiles
from tracejudge.output.terminal import print_json, say, shorten

_WIDTH = 300


def inspect(files: TraceFiles, as_json: AsJson = False, config: ConfigFile = None) -> None:
    """Show how each trace in the files is read. Calls no model and stores nothing."""
    from judgecore.settings import load_settings
    from tracejudge.queries.trace_files import inspect_files

    traces = inspect_files(files, load_settings(config))
    if as_json:
        print_json(traces)
    else:
        for trace in traces:
            _show(trace)


def _show(trace: dict[str, Any]) -> None:
    chance = f", stratum {trace['stratum']} at {trace['sampling_probability']:.4g}" if trace["stratum"] else ""
    say(f"{trace['trace_id']}  {trace['spans']} spans{chance}")
    lines = [("not judged", trace["reason"]), ("model", trace["model"])]
    for agent in trace["agents"]:
        offered = ", ".join(tool["name"] for tool in agent["tools"])
        lines += [("agent", agent["name"] or None), ("offered", offered or None)]
    lines.append(("request", trace["input"]))
    for call in (step for step in trace["steps"] if "name" in step):
        text = f"{call['name']}({shorten(call['arguments'], 80)}) -> {shorten(call['result'], 120)}"
        # Spaces would not survive the shortening of the line.
        maker = "> " * call["depth"] + (f"{call['agent']}: " if call["agent"] else "")
        lines.append(("FAILED tool" if call["failed"] else "tool", maker + text))
    lines += [("retrieved", text) for text in trace["retrieved"]]
    for heading, text in [*lines, ("answer", trace["output"])]:
        if text is not None:
            say(f"  {heading:<12}{shorten(text, _WIDTH)}")
    say()

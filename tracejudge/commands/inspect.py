from tracejudge.commands.options import AsJson, ConfigFile, TraceFiles
from tracejudge.output.terminal import print_json


def inspect(files: TraceFiles, as_json: AsJson = False, config: ConfigFile = None) -> None:
    """Show how the files' traces are read. Calls no model and stores nothing."""
    from judgecore.settings import load_settings
    from tracejudge.files.trace_files import read_files
    from tracejudge.output.inspection import print_inspected
    from tracejudge.queries.inspection import inspect_traces

    settings = load_settings(config)
    traces = (trace for group in read_files(files, settings) for trace in inspect_traces(group, settings))
    if as_json:
        print_json(trace.record() for trace in traces)
    else:
        for trace in traces:
            print_inspected(trace)

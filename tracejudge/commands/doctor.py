import typer

from tracejudge.commands.options import AsJson, ConfigFile
from tracejudge.output.terminal import print_json, print_table, progress


def doctor(as_json: AsJson = False, config: ConfigFile = None) -> None:
    """Check each part of the set-up. Makes one very short call to each judge."""
    from tracejudge.commands.runs.doctor_checks import run_checks

    with progress("Checking"):
        findings = list(run_checks(config))
    if as_json:
        print_json(finding._asdict() for finding in findings)
    else:
        print_table(("check", "", "detail"), [(name, "ok" if ok else "FAILED", text) for name, ok, text in findings])
    if not all(finding.ok for finding in findings):
        # A single finding means that the config could not be loaded, for which every command exits with 2.
        raise typer.Exit(2 if len(findings) == 1 else 1)

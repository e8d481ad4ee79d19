from typing import Annotated, Literal

import typer

from tracejudge.commands.options import AsJson, ConfigFile, SegmentFilters, open_settings, parse_segments, time_option


def verdicts(
    rubric: Annotated[str | None, typer.Option(help="Only this rubric.")] = None,
    label: Annotated[str | None, typer.Option(help="Only this label, such as fail.")] = None,
    status: Annotated[Literal["scored", "unscored"] | None, typer.Option(case_sensitive=False)] = None,
    tier: Annotated[Literal["code", "cheap", "strong"] | None, typer.Option(case_sensitive=False)] = None,
    stratum: Annotated[str | None, typer.Option(help="Such as failed_tools or successes.")] = None,
    segment: SegmentFilters = None,
    trace: Annotated[str | None, typer.Option(metavar="TRACE_ID")] = None,
    conversation: Annotated[str | None, typer.Option(metavar="ID", help="Only this conversation.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Only this user.")] = None,
    mode: Annotated[int | None, typer.Option(metavar="ID", help="Only the failures of this failure mode.")] = None,
    since: Annotated[float | None, time_option("Only traces from this time on.")] = None,
    until: Annotated[float | None, time_option("Only traces before this time.")] = None,
    feedback: Annotated[
        Literal["up", "down", "disagrees"] | None, typer.Option(help="Only with this feedback from a user.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, max=10**9, help="List at most this many.")] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """List stored verdicts, newest trace first."""
    from judgecore.store import keys
    from judgecore.store.failures import modes
    from judgecore.store.verdicts.verdicts import Filter
    from tracejudge.output.verdicts import print_verdicts
    from tracejudge.queries.feedback import find_with_feedback
    from tracejudge.queries.trace_ids import find_trace_id

    settings, database = open_settings(config)
    with database.read() as connection:
        of_mode = None if mode is None else modes.get(connection, mode)
    wanted = Filter(
        trace_ids=[find_trace_id(database, trace)] if trace else None,
        conversation_ids=keys.masker(database, settings).stored_spellings(conversation) if conversation else None,
        user_ids=keys.masker(database, settings).stored_spellings(user) if user else None,
        rubric=rubric,
        status=status,
        label=label,
        tier=tier,
        stratum=stratum,
        segments=parse_segments(segment),
        since=since,
        until=until,
        mode=of_mode,
    )
    filters = (rubric, label, status, tier, stratum, segment, trace, conversation, user, mode, since, until, feedback)
    with database.read() as connection:
        print_verdicts(find_with_feedback(connection, wanted, feedback, limit), as_json, filtered=any(filters))

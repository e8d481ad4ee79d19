"""Options of the commands that judge a data set."""

from typing import Annotated, Literal

import typer

RubricName = Annotated[str, typer.Option("--rubric", metavar="R", help="A rubric's name, or its file.")]
JudgeChoice = Annotated[
    Literal["cascade", "cheap", "strong", "held-out"],
    typer.Option("--judge", help="held-out is the model under judges.held_out."),
]

"""Writes a rubric file to start from."""

from pathlib import Path

from judgecore.errors import UserError
from rubrics.format import plain_name
from rubrics.loader import built_in_names, rubric_path

_TEMPLATES = Path(__file__).with_name("templates")


def write_rubric(name: str, start: str) -> Path:
    """`start` is a kind of rubric or a built-in one. An existing file is never replaced."""
    path = Path(name if name.lower().endswith((".yaml", ".yml")) else f"{name}.yaml")
    sources = {template.stem: template for template in sorted(_TEMPLATES.glob("*.yaml"))}
    sources |= {built_in: rubric_path(built_in) for built_in in built_in_names()}
    if start not in sources:
        raise UserError(f"Cannot start from {start!r}. Choose one of {', '.join(sources)}.")
    try:
        plain_name(path.stem)
        with path.open("xb") as file:
            file.write(sources[start].read_bytes())
    except ValueError as error:
        raise UserError(f"{error}.") from None
    except OSError as error:
        raise UserError(f"Cannot create {path}: {error.strerror}.") from None
    return path

"""Loads the settings and the rubrics that they name, once, as one validated snapshot."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from judgecore.settings import Settings, load_settings
from rubrics.loader import load_rubric, load_rubrics
from rubrics.rubric import Rubric


@dataclass(frozen=True)
class Config:
    """A command or a service loads this at its start and passes it down, so editing a file never affects a run."""

    settings: Settings
    rubrics: Mapping[str, Rubric]

    @classmethod
    def load(cls, file: Path | None = None) -> Self:
        return cls.of(load_settings(file))

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings, load_rubrics(settings))

    def find_rubric(self, name_or_path: str | Path) -> Rubric:
        """Returns the rubric in use that has this name, or else loads a built-in rubric or a file."""
        return self.rubrics.get(str(name_or_path)) or load_rubric(name_or_path)

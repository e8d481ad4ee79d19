"""Asks judges from plain test functions."""

import asyncio
import time

from judgecore.prompt import JudgeUnavailable, Prompt
from judgecore.settings import Settings
from judgecore.store import alerts
from rubrics.loader import load_rubric
from worker.budget.spending import spending_today
from worker.providers.client import ProviderClient

RUBRIC = load_rubric("task_success")
GOOD = {"justification": "It does what was asked.", "verdict": "pass", "confidence": 0.9}


def prompt(text):
    return Prompt(RUBRIC.system, str(text), RUBRIC.schema)


class Worker:
    """One process's `ProviderClient`. What it raises is returned in place of the reply."""

    def __init__(self, database, judge, strong=(), **sections):
        self.database = database
        self.settings = Settings(judges={"cheap": [judge], "strong": strong}, **sections)
        self.judge = self.settings.judges.cheap[0]

    def __enter__(self):
        self._runner = asyncio.Runner()
        self._providers = ProviderClient(self.settings, self.database)
        return self

    def __exit__(self, *_):
        self._runner.run(self._providers.__aexit__())
        self._runner.close()

    def ask(self, text="a trace", **options):
        return self.ask_together([text], **options)[0]

    def ask_together(self, texts, tier="cheap", **options):
        async def one(text):
            try:
                return await self._providers.ask(self.judge, prompt(text), tier, **options)
            except JudgeUnavailable as error:
                return error

        async def together():
            return await asyncio.gather(*map(one, texts))

        return self._runner.run(together())


def spent(database):
    return spending_today(database, time.time())


def alerts_so_far(database):
    with database.read() as connection:
        return alerts.listed(connection, ended_since=0)

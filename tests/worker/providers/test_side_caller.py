import asyncio
import os
import signal

import pytest

from judgecore.settings.judges import JudgeModel
from tests.worker.providers.asking import GOOD, prompt
from tracejudge.simulated_provider import Answer
from worker.providers import side_caller
from worker.providers.connect import connect


def test_busy_calls_go_through_a_second_process_whose_death_fails_only_its_own(provider, monkeypatch, tmp_path):
    (tmp_path / "worker.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(side_caller, "BUSY_CALLS_A_SECOND", 0)
    provider.respond = lambda call: Answer(GOOD | {"justification": call.user}, delay=60 * (call.user == "slow"))
    judge, made_here, started = JudgeModel(**provider.judge("openai", "gpt-6-luna")), [], []
    start = asyncio.create_subprocess_exec

    async def note_start(*command, **options):
        started.append(await start(*command, **options))
        return started[-1]

    monkeypatch.setattr(asyncio, "create_subprocess_exec", note_start)

    async def run():
        api, caller = await connect(judge), side_caller.SideCaller()
        call_here = api.call
        api.call = lambda asked: made_here.append(asked.user) or call_here(asked)
        while await caller.call(api, prompt("warming")) and len(made_here) == len(provider.calls):
            await asyncio.sleep(0.1)
        os.kill(started[0].pid, signal.SIGTERM)
        slow = asyncio.create_task(caller.call(api, prompt("slow")))
        with pytest.raises(RuntimeError, match="raised"):
            await caller.call(api, prompt("\ud800"))
        answers = await asyncio.gather(*(caller.call(api, prompt(f"trace {n}.")) for n in range(50)))
        assert all(f"trace {n}." in answer.text for n, answer in enumerate(answers))
        started[0].kill()
        assert (await slow).maybe_billed
        assert "after" in (await caller.call(api, prompt("after"))).text
        await caller.close()
        await api.client.close()

    asyncio.run(run())
    assert (set(made_here), len(started)) == ({"warming", "after"}, 1)

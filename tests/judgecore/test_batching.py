import asyncio

from judgecore.batching import Batcher


def test_callers_share_a_run_and_a_bad_item_fails_alone():
    runs = []

    def invert(numbers):
        runs.append(numbers)
        return [1 / number for number in numbers]

    async def submit(numbers):
        batcher = Batcher(invert)
        return await asyncio.gather(*map(batcher.submit, numbers), return_exceptions=True)

    assert asyncio.run(submit([1, 2, 4])) == [1, 0.5, 0.25]
    assert runs == [[1, 2, 4]]
    first, bad, last = asyncio.run(submit([1, 0, 4]))
    assert (first, type(bad), last) == (1, ZeroDivisionError, 0.25)

"""Prints the result of `rank`."""

from collections import Counter

from judgecore.wording import rate_with_interval
from tracejudge.output.terminal import dollars, print_table, say, shorten
from worker.evals.rank import Ranking


def print_ranking(result: Ranking) -> None:
    print_table(
        ["rank", "variant", "win rate (95% interval)", "pairs", "tied with"],
        [
            (
                each.rank,
                shorten(each.variant, 60),
                rate_with_interval((each.score, each.low, each.high)),
                each.pairs,
                shorten(", ".join(each.tied_with), 100),
            )
            for each in result.variants
        ],
    )
    say(f"\n{ranking_summary(result)}")


def ranking_summary(result: Ranking) -> str:
    best = result.variants[0]
    name, tied = shorten(best.variant, 60), shorten(", ".join(best.tied_with), 200)
    finding = f"{name} is tied with {tied}: the difference may be chance" if tied else f"{name} is the best"
    cost = "" if result.spent_usd is None else f", for {dollars(result.spent_usd)}"
    lines = [
        f"{result.rubric}: {finding}.",
        f"Requests: {result.requests:,}. "
        f"Pairs judged in both orders: {result.pairs:,} of {result.possible_pairs:,}{cost}.",
    ]
    if result.order_decided:
        first, second = result.order_decided["first"], result.order_decided["second"]
        lines.append(
            f"Pairs that count as ties because the judge went by position: {first + second:,} "
            f"({first:,} for the answer shown first, {second:,} for the second)."
        )
    if result.unscored:
        lines.append(f"Pairs left out because the judge gave no usable reply: {result.unscored:,}.")
    lines += [f"Requests left out because {why}: {count:,}." for why, count in Counter(result.skipped.values()).items()]
    lines += [
        f"{shorten(each.variant, 60)} has no row for {each.missing:,} of the requests, and is scored on the others."
        for each in result.variants
        if each.missing
    ]
    return "\n".join(lines)

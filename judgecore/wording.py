"""Formats counts, rates and text in the same way for messages, alerts, prompts and pages."""


def counted(count: float, noun: str) -> str:
    """Returns text such as "1 verdict" or "1,200 verdicts"."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def printable_line(text: str) -> str:
    """Returns the text on one line, with single spaces and without the characters that cannot be seen."""
    return " ".join("".join(filter(str.isprintable, " ".join(text.split()))).split())


def rate_with_interval(rate: tuple[float, float, float]) -> str:
    value, low, high = rate
    return f"{value:.1%} ({low * 100:.1f} to {high * 100:.1f})"

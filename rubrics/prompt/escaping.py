"""Keeps trace text from passing for one of the prompt's tags, or for a chat template's control token.

Unicode has too many look-alikes to list. So each character outside ASCII is reduced to the ASCII character that it
decomposes to, or else to its broad class, and whatever then has the shape of a tag loses its opening bracket.
"""

import re
import unicodedata
from functools import lru_cache

# Self-hosted servers read their chat template's control tokens even inside a message.
_ANGLE = re.compile(r"<(?=[|\uff5c]|\w{1,20}\|>|/?s>|(?:start|end)_of_turn>|/?SYS>>)", re.IGNORECASE)
_BRACKET = re.compile(r"\[(?=/?(?:INST|SYSTEM_PROMPT|TOOL_RESULTS|TOOL_CALLS|AVAILABLE_TOOLS)\])")

# The classes: what is not seen, a letter, a wide letter (Chinese, Japanese or Korean) and any other sign.
_UNSEEN, _LETTER, _WIDE, _SIGN = "\x80\x81\x82\x83"
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_FRAMED_LETTER = re.compile(r" LETTER [A-Z]$")
_SKIP = rf"[{_UNSEEN}\x00-\x08\x0e-\x1f\x7f]*+"
_GAP = rf"[{_UNSEEN}\x00- \x7f]*+"
_SLASH = rf"[/\\|{_SIGN}{_LETTER}{_WIDE}]"
_COLON = rf"[:;{_SIGN}]"
_NAME = rf"(?:[a-z_{_LETTER}]{_SKIP}){{3}}"
_PLAIN_WORD = _GAP.join("trace")
# A line drawn with signs is not a word.
_WORD = rf"(?!{_SIGN}{{3}})" + _SKIP.join(f"[{letter}{_LETTER}{_SIGN}]" for letter in "trace")
# The less a bracket looks like ours, the more of the rest must fit, so that prose in other scripts stays as it is.
_AFTER_OUR_BRACKET = (
    rf"{_GAP}(?:[^a-z0-9{_UNSEEN}\x00- \x7f{_LETTER}{_WIDE}]{_GAP}){{0,8}}(?:[{_LETTER}{_WIDE}]{_SKIP})?"
    rf"(?:{_WORD}{_GAP}{_COLON}|{_PLAIN_WORD}{_GAP}(?:\W{{0,3}}:|[{_SIGN}{_LETTER}{_WIDE}]))"
)
_AFTER_A_SIGN = (
    rf"{_SKIP}(?:{_SLASH}{_SKIP})?(?:{_WORD}{_SKIP}{_COLON}|{_PLAIN_WORD}{_SKIP}{_LETTER}){_SKIP}{_NAME}"
    rf"|{_GAP}/{_GAP}{_WORD}{_GAP}{_COLON}"
    rf"|{_GAP}(?:{_SIGN}{_GAP})?{_PLAIN_WORD}{_GAP}{_COLON}{_GAP}[a-z_]++{_GAP}[>{_SIGN}]"
)
_AFTER_A_LETTER = (
    rf"{_SKIP}(?:[/{_SIGN}]{_SKIP}{_WORD}{_SKIP}{_COLON}|(?:{_SLASH}{_SKIP})?{_PLAIN_WORD}{_SKIP}:){_SKIP}{_NAME}"
)
_OPENING_BRACKET = re.compile(
    rf"[<{_SIGN}{_LETTER}{_WIDE}](?:(?<=<)(?={_AFTER_OUR_BRACKET})|(?<={_SIGN})(?={_AFTER_A_SIGN})"
    rf"|(?<=[{_LETTER}{_WIDE}])(?={_AFTER_A_LETTER}))",
    re.IGNORECASE | re.ASCII,
)


def tagged_block(tag: str, escaped: str) -> str:
    """The text must have been through `escape_tags`, or be made of other blocks."""
    return f"<trace:{tag}>\n{escaped}\n</trace:{tag}>\n"


def escape_tags(text: str) -> str:
    """Writes the offending bracket as an HTML character reference, so that a reader still knows what it was."""
    if "<" in text:
        text = _ANGLE.sub("&lt;", text)
    elif text.isascii():
        return _BRACKET.sub("&#91;", text)
    classes = text if text.isascii() else _NOT_ASCII.sub(lambda run: "".join(map(_reduced, run[0])), text)
    pieces: list[str] = []
    kept_from = 0
    for match in _OPENING_BRACKET.finditer(classes):
        bracket = text[match.start()]
        pieces += text[kept_from : match.start()], "&lt;" if bracket == "<" else f"&#{ord(bracket)};"
        kept_from = match.end()
    return _BRACKET.sub("&#91;", "".join(pieces) + text[kept_from:])


@lru_cache(maxsize=16_384)
def _reduced(character: str) -> str:
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if character.isspace():
        return " "
    if category in ("Cc", "Cf", "Cn", "Me", "Mn") or name.endswith(("FILLER", "BLANK")):
        return _UNSEEN
    base = "".join(part for part in unicodedata.normalize("NFKD", character) if not unicodedata.combining(part))
    if len(base) == 1 and base.isascii() and base != " ":
        return base
    # Modifier letters are shaped like punctuation, and some symbols are letters in a frame.
    if category == "Lm" or (category[0] in "PS" and not _FRAMED_LETTER.search(name)):
        return _SIGN
    return _WIDE if category == "Lo" and unicodedata.east_asian_width(character) in "WH" else _LETTER

"""Finds secrets by the name that stands before them, in text of any syntax: configuration, code, markup or prose."""

import re
from collections.abc import Iterator

import re2

from judgecore.masking.names import NAME_ENDING, Expect, expected_under, is_secret

_MARKS = r"""[\\"'`*\]]{0,9}+"""
_BREAK = r"(?:\s|\\{1,4}[nrt])"
# What can stand between a name and its value.
_LINKS = {
    "pair": rf"{_MARKS}(?:</\w{{1,9}}>)?(?:,|{_BREAK}){{1,60}}+(?:<|\{{\s{{0,40}}+)?{_MARKS}"
    rf"(?i:value|default|(?<=[\"'] )content){_MARKS} ?(?:=>|[:=>]) ?",
    "annotated": r"(?:[ ]?:[ ]?&?[A-Za-z][\w\[\]| ]{0,30}?|[ ]string)[ ]=[ ]",
    "next_line": r":\*{0,2}[ ]?\r?\n\s{0,40}+(?![\w.-]{1,99}+:)",
    "next_element": r"""(?::?</(?:key|td|th|dt)>\s{0,40}+<(?:string|td|dd)>|["']>)(?=[^<]{1,4096}+</)""",
    "assigned": rf"{_MARKS}[ \t]{{0,40}}+(?:=>|(?::|\?|\|\|)=|(?:\|\||\?\?)(?= ?[\"'])|=(?!=)|%3[Dd]|[:\uff1a](?!:))"
    r"(?:\*{1,2}(?=\s)|</\w{1,9}>)?[ \t\xa0]{0,40}+"
    r"(?:[|>]-?\r?\n[ \t]{1,40}+|(?:\[|(?:crypt|md5|sha[12]?|MD5|SHA[12]?|SecretStr)?\(|\"\"|'')(?=\\{0,7}[\"']))?",
    "element": r"(?:[ ][\w:]{1,30}=[^<>]{0,200}+)?>\s{0,40}+(?:<!\[CDATA\[)?(?=[^<]{1,4096}+</)"
    r"|&gt;(?=[^&]{1,4096}+&lt;/)",
    "argument": r"""\\{0,7}+["'],[ ]?(?=\\{0,7}["'])|\((?=\\{0,7}["'])""",
    "spoken": rf"{_MARKS}(?:[ ]for[ ][\w.@ -]{{1,40}}?(?=[ ]is\b|:))?"
    r"(?::|[ ](?:is|was|to)(?:[ ]now)?:?|[ ]{0,40}+\||[ ](?:->?|[\u2013\u2014\u2192]))[ ]{1,40}+",
    "spaced": r"[ \t]{1,40}+",
}
_NAME = re2.compile(rf"[\w.-]*{NAME_ENDING}")
_LINK = re.compile("|".join(f"(?P<{link}>{pattern})" for link, pattern in _LINKS.items()))
_WORD_BEFORE = re.compile(r"(?:[A-Za-z]+ ){1,2}\Z")
_SCHEME = re.compile(r"(?i:bearer|basic|token|bot|api-?key|key|negotiate|ntlm|ssws|oauth) +")
_QUOTED = re.compile(
    r"""[bfru]?(?P<quote>\\{0,7}+["'`])(?![,}\])]\s|[,}\]]\\*["'])(?P<value>(?:(?!(?P=quote))(?:\\.|.))*+)"""
)
_BRACED = re.compile(r"\{(?P<value>[^{}\n]*+)\}(?=;)")
_ELEMENT_TEXT = re.compile(r"(?P<value>(?:(?!\]\]>|\s{0,40}+</|&lt;/)[^<\n])++)")
_REST_OF_LINE = re.compile(r"""(?P<value>(?:[^\r\n"'`\\]|(?<==)"[^"\s]*+")++)""")
# A comma, semicolon or ampersand may be part of a password. It ends one only where another field or nothing follows.
_BARE = re.compile(
    r"""(?P<value>(?:[^\s"'`\\,;&<\u3000-\u303f\uff0c]|<(?!/|br)|[,;&](?=[^\s"'])(?![\w ;-]{1,40}[=:]))++)"""
)
_CODE = re.compile(r"[A-Za-z_$][A-Za-z_.]*(?:[(\[<](?:[A-Za-z_.\[\]|]*|.*[)\]>])|\.[A-Za-z_.]+)|[\[{(!].*[A-Za-z]|\{")
_TYPE_OR_STATE = re.compile(
    r"(?i:(?:secret)?str|any|object|array|bytes|text|int|integer|number|bool|boolean|char|varchar|await|new|lambda|invalid|incorrect"
    r"|missing|expired|empty|unset|unchanged|changed|updated|reset|ok)"
)
_WORD = re.compile(r"[^\W\d_][a-zß-ÿ]*(?:-[a-z]+)?|\d{1,2}(?:[+-]\d{0,3})?")
_SENTENCE_GOES_ON = re.compile(r"(?:'\w\w?|,)? (?!and\b|please\b|then\b|thanks\b|[\w-]+[=:])\w")
_LIKE_A_PASSWORD = re.compile(r"(?!\d+-|\w+=[^=]|.*[ (])(?=.{6})(?:\d{6}|(?=.*[A-Za-z]).*[\d#$%^&*+])")
_LONGEST_SEARCHED_AGAIN = 100
_PHRASE = re.compile(r"""[^\W\d_]{1,30}+(?: [\w!-]{1,30}+){1,23}(?=[ \t]*+(?:[\r\n"'`,;#]|\\n|\.?\Z|\.\s))""")
# A passphrase is told from a remark by the words that hold a sentence together, or that speak about a password.
_GRAMMAR_WORD = re.compile(
    r"\b(?i:an?|the|is|are|was|be|been|has|have|does|do|did|can|cannot|will|may|not|no|to|of|for|in|on|at|as|by|with|from"
    r"|if|or|and|it|its|this|that|you|your|we|our|too|only|any|see|ask|use|enter|leave|same|none|one|what\w*)\b"
)
_ABOUT_A_PASSWORD = re.compile(
    r"\b(?i:must|should|please|used|required?s?|optional|pass(?:word|phrase)s?|secrets?|characters?|chars|letters?|digits?"
    r"|minimum|invalid|incorrect|wrong|expire[ds]|missing|failed|denied|error|changed|updated|reset|successfully|string"
    r"|default|provided|hidden|stored|sent|set|found|unknown|supplied)\b"
)
_OPENS_A_SETTING = re.compile(r"(?:\A|\n|\\n)[ \t-]*\Z")
_WORDS_OF_A_SEED = 12
_SETTING_CALL = re.compile(r"""(?:env|environ\.get|define|[pP]roperty|setdefault|fill)\( ?["']#?\Z""")


def named_secrets(text: str) -> Iterator[tuple[int, int]]:
    position = 0
    # RE2 takes no lone surrogates. Each becomes one question mark, so positions stay the same.
    for word in _NAME.finditer(text.encode(errors="replace").decode()):
        if word.start() < position or not (link := _LINK.match(text, word.end())):
            continue
        name = word[0][1:] if text.endswith("\\", 0, word.start()) and word[0][0] in "nrt" else word[0]
        expect = _expected(name, link)
        if expect is Expect.ANY_TEXT and (phrase := _passphrase_after(name, link)):
            yield phrase.span()
            position = phrase.end()
            continue
        if not expect or not (found := _value_after(link, expect)):
            continue
        start, end = without_scheme(text, *found.span("value"))
        if found.re is _BARE:
            end = start + len(_without_punctuation(text[start:end]))
        is_other_text = found.re is _BARE and _is_code_or_prose(name, link, start, end)
        value = text[start:end]
        if not is_other_text and is_secret(value, expect) and _fits_link(name, link, found, value, expect):
            yield start, end
            position = end
        elif found.end() - start > _LONGEST_SEARCHED_AGAIN:
            # Going through a long value once for every name inside it would take quadratic time.
            position = found.end()


def without_scheme(text: str, start: int, end: int) -> tuple[int, int]:
    """Narrows a span to leave out an authorization scheme. In "Bearer abc", only the second word is secret."""
    scheme = _SCHEME.match(text, start, end)
    return scheme.end() if scheme else start, end


def _without_punctuation(value: str) -> str:
    """Takes off what belongs to the text around a value: a full stop, or a bracket that was opened before it."""
    unopened = "".join(closing for opening, closing in ("()", "[]", "{}", "<>") if opening not in value)
    return value.rstrip(".:?" + unopened) or value


def _expected(name: str, link: re.Match[str]) -> Expect | None:
    start = link.start() - len(name)
    before = link.string[max(start - 24, 0) : start]
    if link["element"] and not re.search(r"(?:<|&lt;)(?:\w+:)?\Z", before):
        return None
    # A name can be several words, as in "API key" or "next page token".
    words = _WORD_BEFORE.search(before) if name.isalpha() else None
    return expected_under(words[0] + name if words else name)


def _value_after(link: re.Match[str], expect: Expect) -> re.Match[str] | None:
    text, start = link.string, link.end()
    if link["element"] or link["next_element"]:
        return _ELEMENT_TEXT.match(text, start)
    if quoted := _QUOTED.match(text, start) or _BRACED.match(text, start):
        return quoted
    if expect is Expect.COOKIE:
        return _REST_OF_LINE.match(text, start)
    return _BARE.match(text, scheme.end() if (scheme := _SCHEME.match(text, start)) else start)


def _passphrase_after(name: str, link: re.Match[str]) -> re.Match[str] | None:
    """Finds several unquoted words that are one secret, as in `password: correct horse battery staple`."""
    text, is_phrase = link.string, name.lower().endswith(("phrase", "mnemonic"))
    # In `DB_PASS=x app run`, the words after the first are a command.
    is_assigned = link.lastgroup == "assigned" and link[0][-1].isspace()
    if not (is_assigned or is_phrase) or not (phrase := _PHRASE.match(text, link.end())):
        return None
    words = phrase[0].split()
    # Under a heading, a capital letter starts a sentence, and "Secret" is a plain word.
    if name == "Secret" or (name.istitle() and words[0].istitle() and words[1].islower()):
        return None
    if _ABOUT_A_PASSWORD.search(phrase[0]) or _GRAMMAR_WORD.match(phrase[0]) or _TYPE_OR_STATE.fullmatch(words[0]):
        return None
    if not is_assigned and link[0] != "=" and (len(words) < 4 or link.lastgroup != "spoken"):
        return None
    start = link.start() - len(name)
    is_setting = ":" in link[0] and not name.istitle() and _OPENS_A_SETTING.search(text[max(start - 40, 0) : start])
    is_seed = is_phrase and len(words) >= _WORDS_OF_A_SEED and len(min(words, key=len)) > 2
    is_remark = _GRAMMAR_WORD.search(phrase[0]) and not (is_setting or is_seed)
    return None if is_remark or not _SENTENCE_GOES_ON.match(text, phrase.start() + len(words[0])) else phrase


def _fits_link(name: str, link: re.Match[str], found: re.Match[str], value: str, expect: Expect) -> bool:
    """A word that merely follows "password" is nearly always prose, so it must look like a password to be one."""
    if name.startswith("-"):
        return not value.startswith("-")
    if link.lastgroup in ("spoken", "spaced") and found.re is _QUOTED and expect is Expect.ANY_TEXT:
        return " " not in value and not _TYPE_OR_STATE.fullmatch(value)
    if link.lastgroup == "argument" and expect is Expect.ANY_TEXT and _is_set_by_a_call(name, link, value):
        return True
    if link.lastgroup in ("spoken", "spaced", "argument", "next_line", "next_element"):
        return bool(_LIKE_A_PASSWORD.match(value[:64])) or expect is Expect.DIGITS
    return True


def _is_set_by_a_call(name: str, link: re.Match[str], value: str) -> bool:
    """In `getenv("DB_PASSWORD", "word")` even a plain word is the value, unlike in a list of names."""
    start = link.start() - len(name)
    return bool(_SETTING_CALL.search(link.string[max(start - 24, 0) : start])) and not expected_under(value)


def _is_code_or_prose(name: str, link: re.Match[str], start: int, end: int) -> bool:
    """Whether an unquoted value is code, such as `str` or `self.token`, or the first word of a sentence."""
    text = link.string
    value = text[start:end]
    is_setting = name.isupper() or text.endswith((";", "&", "?"), 0, link.start() - len(name))
    if is_setting and link[0] == "=":
        return False
    if len(value) < 3 or _TYPE_OR_STATE.fullmatch(value) or _CODE.fullmatch(value[:_LONGEST_SEARCHED_AGAIN]):
        return True
    is_variable = re.fullmatch(r"[A-Za-z_]+", value) and expected_under(value)
    if is_variable and ("_" in value or " =" in link[0] or text.startswith((",", ")", ";"), end)):
        return True
    if name.startswith("-"):
        return value in ("flag", "option", "argument", "and")
    return ":" in link[0] and bool(_WORD.fullmatch(value) and _SENTENCE_GOES_ON.match(text, end))

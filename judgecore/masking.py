"""Replaces credentials, card numbers and e-mail addresses with stable placeholders."""

import dataclasses
import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import orjson
import re2

from judgecore.settings.privacy import Privacy
from judgecore.trace import Trace, Transcript

T = TypeVar("T")


class _Detector(NamedTuple):
    """Masks the group `secret`, or else the whole match. With `hints`, only a text that holds one is searched."""

    kind: str
    pattern: re.Pattern[str]
    hints: tuple[str, ...] = ()
    confirm: Callable[[str], bool] = bool


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _looks_random(token: str) -> bool:
    """Tells a key from words such as "Bearer authentication" or "sk-learn-compatible-estimator"."""
    return any(character.isdigit() for character in token) or not token[1:].islower()


# Tool results are often JSON text, in which a line break is a backslash and a letter.
_AFTER_BREAK = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_PLACEHOLDER = re.compile(r"\[\w+:[0-9a-f]{8}\]")
_MAILBOX = r"[A-Za-z0-9À-ɏ._%+-]"
_KEY_PREFIXES = (
    *("sk-", "sk_live_", "sk_test_", "rk_live_", "whsec_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"),
    *("glpat-", "xoxa-", "xoxb-", "xoxp-", "xapp-", "hf_", "gsk_", "xai-", "npm_", "pypi-", "AIza", "ya29.", "SG."),
)
_SECRET_NAMES = (
    r"(?i:password|passwd|passphrase|secret(?:[_-]?(?:access[_-]?)?key)?|(?:api|private|account)[_ -]?key"
    r"|(?:access|auth|refresh|session|api|bot|github)[_-]?token|\btoken(?==))"
)
_NAMES_A_SECRET = re.compile(rf"(?:{_SECRET_NAMES}|(?i:\btoken|authorization))$")
_DETECTORS = (
    _Detector(
        "credential",
        re.compile(
            r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?:[\w+/=\\\s:,]|-(?!--))*+(?:-----END [A-Z ]+-----)?"
        ),
        ("private key",),
    ),
    _Detector(
        "credential",
        re.compile(rf"{_AFTER_BREAK}(?:{'|'.join(map(re.escape, _KEY_PREFIXES))})[\w-]{{16,}}+(?:\.[\w-]{{16,}}+)?"),
        tuple(prefix.lower() for prefix in _KEY_PREFIXES),
        _looks_random,
    ),
    _Detector("credential", re.compile(r"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])"), ("akia", "asia")),
    _Detector(
        "credential", re.compile(r"(?<![\w-])(?:(?<=\\)[nrt])?(?P<secret>eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+)"), ("eyj",)
    ),
    _Detector(
        "credential",
        re.compile(r"(?:[Bb]earer|(?i:authorization)[\\\"': =]{1,8}(?:Basic|Token)) (?P<secret>[\w.~+/=-]{12,}+)"),
        ("bearer ", "authorization"),
        _looks_random,
    ),
    _Detector("credential", re.compile(r"://[^\s:/@\"]{0,128}:(?P<secret>[^\s/\"]{1,256})@"), ("://",)),
    _Detector(
        "credential",
        re.compile(
            rf"{_SECRET_NAMES}[\\\"']{{0,8}}[ \t]{{0,40}}[:=][ \t]{{0,40}}(?P<quote>\\{{0,7}}[\"'])?(?P<secret>"
            r"(?(quote)(?![,}\]])(?:(?!(?P=quote))(?:\\.|.)){1,512}+"
            r"|(?!null\b|true\b|false\b|None\b)[^\s\"'\\,;&{}\[\]]{4,512}+))"
        ),
        (*("passw", "passphrase", "secret", "token"), *(f"{end}{gap}key" for end in "iet" for gap in ("", *"_ -"))),
    ),
    _Detector(
        "email",
        re.compile(
            rf"(?<!{_MAILBOX})(?:(?<=\\)[nrt](?={_MAILBOX}))?+(?P<secret>{_MAILBOX}++@(?:[\w-]{{1,63}}\.){{1,8}}[A-Za-z]{{2,24}})"
        ),
        ("@",),
    ),
    _Detector(
        "card",
        re.compile(
            r"[2-6](?<![0-9]{2})(?<![0-9]\.[0-9])[0-9]{3}"
            r"(?:[0-9]{9,15}|(?:[ .\xa0-][0-9]{4}){3}|[ -][0-9]{6}[ -][0-9]{4,5})(?![0-9])"
        ),
        confirm=_passes_luhn,
    ),
)
_HINTS = [hint for detector in _DETECTORS for hint in detector.hints]
_HINT_FINDER = re2.Set.SearchSet()
for _hint in _HINTS:
    _HINT_FINDER.Add(re2.escape(_hint))
_HINT_FINDER.Compile()


class Masker:
    """A value always gets the same placeholder, so a judge can still tell whether two are the same.

    `key` is the deployment's own, so whoever sees a placeholder cannot test guesses against it.
    """

    def __init__(self, privacy: Privacy, key: bytes) -> None:
        self._key = key
        self._masks_by_name = privacy.mask
        own = [_Detector(kind, pattern) for kind, pattern in privacy.patterns.items()]
        self._detectors = [*own, *(_DETECTORS if privacy.mask else ())]

    def text(self, text: str) -> str:
        return self._in_text(text, self._hinted(text.encode(errors="replace")))

    def transcript(self, transcript: Transcript) -> Transcript:
        return self._masked(transcript)

    def trace(self, trace: Trace) -> Trace:
        texts = (trace.span.resource, trace.transcript, trace.conversation_id, trace.user_id)
        resource, transcript, conversation_id, user_id = self._masked(texts)
        return dataclasses.replace(
            trace,
            span=dataclasses.replace(trace.span, resource=resource),
            transcript=transcript,
            conversation_id=conversation_id,
            user_id=user_id,
        )

    def _masked(self, value: T) -> T:
        """Looks for hints once in all the texts together, which spares most of them most searches."""
        masked: T = self._everywhere(value, self._hinted(orjson.dumps(value, default=repr)))
        return masked

    def _hinted(self, text: bytes) -> list[_Detector]:
        found = {_HINTS[index] for index in _HINT_FINDER.Match(text.lower()) or ()}
        return [detector for detector in self._detectors if not detector.hints or not found.isdisjoint(detector.hints)]

    def _in_text(self, text: str, detectors: list[_Detector]) -> str:
        for detector in detectors:
            pieces: list[str] = []
            kept_from = 0
            for start, end in _secrets(detector, text):
                pieces += text[kept_from:start], self._placeholder(detector.kind, text[start:end])
                kept_from = end
            text = "".join(pieces) + text[kept_from:]
        return text

    def _everywhere(self, value: Any, detectors: list[_Detector]) -> Any:
        if isinstance(value, str):
            return self._in_text(value, detectors)
        if isinstance(value, list | tuple):
            return type(value)([self._everywhere(item, detectors) for item in value])
        if isinstance(value, dict):
            return {
                name: self._placeholder("credential", str(item))
                if self._masks_by_name and _NAMES_A_SECRET.search(name)
                else self._everywhere(item, detectors)
                for name, item in value.items()
            }
        if names := getattr(value, "__dataclass_fields__", None):
            return type(value)(*[self._everywhere(getattr(value, name), detectors) for name in names])
        # Bytes cannot be searched as text or stored as JSON.
        return None if isinstance(value, bytes) else value

    def _placeholder(self, kind: str, secret: str) -> str:
        if _PLACEHOLDER.fullmatch(secret):
            return secret
        spelling = {"card": re.sub(r"\D", "", secret), "email": secret.lower()}.get(kind, secret)
        return (
            f"[{kind}:{hashlib.blake2b(spelling.encode(errors='replace'), key=self._key, digest_size=4).hexdigest()}]"
        )


def _secrets(detector: _Detector, text: str) -> Iterator[tuple[int, int]]:
    group = "secret" if "secret" in detector.pattern.groupindex else 0
    position = 0
    while position < len(text) and (match := detector.pattern.search(text, position)):
        position = max(match.end(), position + 1)
        if match[group] and detector.confirm(match[group]):
            yield match.span(group)
        elif detector.kind == "card":
            # What failed the check may be a year or an order number, with the start of a real card after it.
            position = match.start() + 1

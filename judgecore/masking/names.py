"""Decides from a field's name and its value whether the value is a secret."""

import re
from enum import Enum, auto
from functools import lru_cache


class Expect(Enum):
    """What a value must look like to be masked. The vaguer the field's name, the stricter the test of its value."""

    ANY_TEXT = auto()
    TOKEN = auto()
    NOT_A_WORD = auto()
    RANDOM = auto()
    DIGITS = auto()
    COOKIE = auto()


_QUALIFIER = (
    "base|b|value|string|str|hash|hex|raw|plain|text|plaintext|data|header|confirm|confirmation|again|old|new"
    "|prod|production|dev|staging|test|live|v|pem|fallback|textbox"
)
_OTHER_SCRIPTS = "密码|密碼|パスワード|비밀번호|пароль"
# An RE2 pattern for the end of every name that `expected_under` accepts, by which such names are found quickly.
NAME_ENDING = (
    r"(?:(?i:pass(?:e|word|wd|wort)?|pwd?|secret|token|key|cred(?:ential)?|auth(?:orization)?|cookie|sig(?:nature)?"
    r"|session|s(?:ess(?:ion)?)?id|jwt|bearer|salt|pin|otp|cv[vc]|verifier|psk|appid|security[ _-]?answer|mnemonic"
    r"|(?:pass|pin|auth|authorization|verification|security|backup|recovery)[ _-]?code|phrase|pat|contraseña|kennwort"
    rf"|senha|wachtwoord|hasło)(?i:s?(?:[_.-]?(?:{_QUALIFIER})|[\d_])*)\b|(?i:{_OTHER_SCRIPTS})"
    r"|(?i:password|secret|token|api_?key)(?:_|[A-Z][a-z])\w*)"
)
_LONGEST_NAME = 100
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
_NOT_A_CREDENTIAL = (
    "page|next|prev|previous|continuation|continue|pagination|paging|cursor|sync|delta|resume|idempotency|cancellation"
    "|max|min|num|per|first|last|start|end|stop|eos|bos|pad|unk|sep|cls|mask|special|input|output|public|publishable"
    "|request"
)
_NAMES = {
    None: rf"(?:{_NOT_A_CREDENTIAL}) ?(?:token|key)"
    r"|(?:is|has|use|show|hide|forgot|require|requires) (?:password|secret)"
    r"|(?:boarding|day|season|bus|first|second) pass"
    r"|(?:foreign|sort|cache|partition|object|row|issue|project|dedup|hash|lookup) ?key",
    Expect.ANY_TEXT: r"\w*pass ?(?:word|wd|wort|phrase|code)|\w*pwd|\w+ pw|\w*secret(?: ?(?:access ?)?key)?"
    r"|(?:db|database|mysql|pg|postgres|redis|mongo|rabbitmq|smtp|mail|email|ftp|ssh|ldap|admin|root|user|auth|proxy"
    r"|default|key|(?:key|trust)?store|require|sudo|become|login|wifi) ?pass|(?:api|private|account) ?key|mnemonic"
    r"|(?:seed|recovery) phrase|psk|security answer"
    rf"|contraseña|kennwort|senha|mot de passe|wachtwoord|hasło|\w*(?:{_OTHER_SCRIPTS})",
    Expect.TOKEN: r"\w*token|passwords|secrets|api ?keys|jwt|bearer"
    r"|(?:access|app|application|auth|admin|client|consumer|encryption|signing|master|license|licence|subscription"
    r"|session|ssh|service|role|shared|storage|hmac|functions|deploy|write|preshared|activation|product) ?key",
    Expect.NOT_A_WORD: r"pass|pw|auth|authorization|credentials?|creds|totp|(?:backup|recovery) codes?",
    Expect.DIGITS: r"pin|otp|cv[vc]|(?:pin|verification|security) code",
    Expect.RANDOM: r"key|sig|signature|salt|pat|appid|(?:auth|authorization) code|code verifier"
    r"|^(?:sessionid|session|connect sid)|jsessionid|phpsessid",
    Expect.COOKIE: r"cookies?",
}
_NAME_PATTERNS = {expect: re.compile(rf"\b(?:{names})(?: (?:{_QUALIFIER}))*$") for expect, names in _NAMES.items()}
# DB_PASSWORD_READONLY holds a password, while password_changed_at and token_url only say something about one.
_SECRET_IN_THE_MIDDLE = re.compile(
    r"\b(?:(password|secret)|token|api ?key) (?!.*\b(?:ids?|name|type|ur[il]|file|path|at|count|length|limit|usage"
    r"|policy|address|arn|ref|version|expiry|ttl|endpoint|prefix|hint|error|status|regex|pattern|algorithm)$)"
)

_NOT_A_VALUE = re.compile(
    r"""
    \W* | x{3,} | \$\{.*\} | \$\(.* | \$[A-Z_]+\d? | %\w+% | %(?:\(\w+\))?s | \{\{.* | \{[\w.]*\} | <[\w -]+> | <[a-z]+
    | \[\w+\]
    | \$\d[\d.,]* | \d{4}-\d\d-\d\d[T\d:.Z+-]* | :[a-z_]+ | &?str | [a-z]{2,4}-(?:\.\.\.)? | Password | PASSWORD
    | (?i: null | none | nil | true | false | yes | no | undefined | n/a | str | string | required | optional | redacted
      | hidden | include | omit | same-origin | your[ _-][a-z _-]+ )
    """,
    re.VERBOSE,
)
_PATH_OR_URL = re.compile(r"(?:~|\.{0,2})/[a-z._-]+(?:/[\w.-]+)*/?|[a-z]+/[\w/-]+\.[a-z]{2,4}|https?://[^@]*")
_WORDS_ONLY = re.compile(r"(?:[A-Z]?[a-z]+|[A-Z]+)(?:[_.-](?:[A-Z]?[a-z]+|[A-Z]+))*")


def expected_under(name: str) -> Expect | None:
    """Returns what a secret under this name looks like, or None if the name does not suggest a secret."""
    return _expected_under(name[-_LONGEST_NAME:])


def expected_in_column(name: str) -> Expect | None:
    """A column called `token` often holds words or currencies, so a plain word is not masked there."""
    expect = expected_under(name)
    return Expect.NOT_A_WORD if expect is Expect.TOKEN else expect


@lru_cache(maxsize=4096)
def _expected_under(name: str) -> Expect | None:
    words = " ".join(_WORDS.findall(name)).lower()
    if name.endswith("_PASS"):
        return Expect.ANY_TEXT
    if words.endswith(("password field", "password input")) and " " in name:
        return Expect.ANY_TEXT
    for expect, pattern in _NAME_PATTERNS.items():
        if pattern.search(words):
            return expect
    if " " not in name and (inside := _SECRET_IN_THE_MIDDLE.search(words)):
        return Expect.NOT_A_WORD if inside[1] else Expect.RANDOM
    return None


def is_secret(value: str, expect: Expect) -> bool:
    if _NOT_A_VALUE.fullmatch(value) or _PATH_OR_URL.fullmatch(value):
        return False
    if expect is Expect.ANY_TEXT:
        return True
    if expect is Expect.DIGITS:
        return value.isdecimal() and len(value) >= 3
    if expect is Expect.COOKIE:
        return bool(re.match(r"[\w.%-]+=\S", value)) or is_secret(value, Expect.RANDOM)
    if " " in value or len(value) < 6:
        return False
    if expect is Expect.RANDOM:
        # Ids and file names also mix letters with digits, but not in so long a run.
        return any(not run.isalpha() and not run.isdigit() for run in re.findall(r"[A-Za-z0-9+%]{16,}", value))
    return not _WORDS_ONLY.fullmatch(value) or (expect is Expect.TOKEN and len(value) >= 8 and not value.istitle())

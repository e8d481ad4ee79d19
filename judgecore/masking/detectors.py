"""The built-in detectors, in the order in which they are applied."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import re2

from judgecore.masking.fields import named_secrets
from judgecore.masking.names import NAME_ENDING, Expect, is_secret
from judgecore.masking.placeholders import AT_SIGN
from judgecore.masking.tables import inserted_secrets, table_secrets


class Detector(NamedTuple):
    """`find` gives the start and end of each secret. `hint` is an RE2 pattern that matches any text that has one."""

    kind: str
    find: Callable[[str], Iterator[tuple[int, int]]]
    hint: str = ""


def secret_span(match: re.Match[str]) -> tuple[int, int]:
    return match.span("secret" if "secret" in match.re.groupindex else 0)


def matches_of(pattern: re.Pattern[str], confirm: Callable[[str], bool], text: str) -> Iterator[tuple[int, int]]:
    return ((start, end) for start, end in map(secret_span, pattern.finditer(text)) if confirm(text[start:end]))


def _credential(hint: str, pattern: str, confirm: Callable[[str], bool] = bool) -> Detector:
    return Detector("credential", partial(matches_of, re.compile(pattern), confirm), hint)


def _looks_random(token: str) -> bool:
    """Tells a key from words such as "Bearer authentication", "hf_hub_download_url" or "Bearer YOUR_API_TOKEN"."""
    return bool(re.search(r"\d|[a-z][A-Z]|[A-Z]{2}[a-z]|[A-Za-z]{20}", token))


def _is_password(value: str) -> bool:
    return is_secret(value, Expect.ANY_TEXT)


def _is_random(value: str) -> bool:
    return is_secret(value, Expect.RANDOM)


def passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _cards(text: str) -> Iterator[tuple[int, int]]:
    position = 0
    while match := _CARD.search(text, position):
        if passes_luhn(match[0]):
            yield match.span()
            position = match.end()
        else:
            # What failed the Luhn check may be a year or an order number, with the start of a real card after it.
            position = match.start() + 1


def _is_address(found: str) -> bool:
    return not _NOT_AN_ADDRESS.search(found)


# Text is often quoted inside other text, where a line break or a space is an escape that ends in a letter or digit.
WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4})|(?<=%[0-9A-F]{2}))"
_SKIP_ESCAPE = r"(?:(?<=\\)(?:[nrt](?=\w)|u(?!00[c-fC-F])[0-9a-fA-F]{4}))?+"
_KEY_PREFIXES = (
    r"sk[-_]|rk_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|gl(?:pat|ptt|rt|dt|sa|c)[-_]|xox[abeprs]-|xapp-|hf_|gsk_"
    r"|xai-|npm_|pypi-|AIza|ya29\.|GOCSPX-|SG\.|hv[sbr]\.|do[opr]_v1_|shp(?:at|ca|pa|ss)_|sq0(?:atp|csp)-|lsv2_|pplx-|r8_"
    r"|tvly-|pcsk_|nvapi-|dckr_pat_|lin_api_|ntn_|sbp_|sb_secret_|sntry[su]_|ATATT|PMAK-|NRAK-|tskey-|xkeysib-|dp\.pt\."
    r"|AGE-SECRET-KEY-|dapi"
)
_WEBHOOKS = (
    r"hooks\.slack\.com/(?:services|workflows|triggers)/|discord(?:app)?\.com/api/webhooks/|hooks\.zapier\.com/hooks/"
    r"|\.office\.com/webhook(?:b2)?/|api\.telegram\.org/bot|maker\.ifttt\.com/|hook\.\w{1,9}\.make\.com/|hc-ping\.com/"
    r"|events\.pagerduty\.com/integration/"
)
# A link with one of these paths and a random string signs its holder in.
_SIGN_IN_PATHS = "log-?in|sign-?in|magic(?:[_-]link)?|reset(?:[_-]password)?|password[_-]reset|verify|activate|invite"
# Programs that take a password after a one-letter option, which means something else to other programs.
_PASSWORD_OPTIONS = {
    "curl|wget|http": r"""(?:-[a-zA-Z]{0,4}[uU] ?|--(?:proxy-)?user[ =]|-a |--auth[ =])\\?["']?[^\s:"']{0,128}:""",
    "curl": r"""(?:-b \\?["']?(?=[\w.-]{1,64}=)|-u (?=[\w-]{20,256}+:(?![^\s"'])))""",
    "smbclient": r"-U [^\s%]{1,128}%",
    "openssl": "-pass(?:in|out)? pass:",
    "mysql|mysqldump|mysqladmin|mariadb": "-p",
    "sshpass|login|mongo|mongosh|mongodump|twine": "-p ",
    "redis-cli": "-a ",
    "sqlcmd|zip|unzip|mosquitto_pub|mosquitto_sub": "-P ",
    "ldapsearch": "-w ",
}
_MAILBOX = r"[A-Za-z0-9À-ɏ._+-]"
# A host that is followed by a path is the target of scp or rsync.
_DOMAIN = r"(?![\w.-]{1,255}+:(?:~|/\w))(?:[\w-]{1,63}\.){1,8}[A-Za-z]{2,24}"
_NOT_AN_ADDRESS = re.compile(
    r"^(?:git|hg)@|\.(?:png|jpe?g|gif|svg|webp|avif|ico|css|js|json|tgz|service)$|@self\.|@v?\d+\.\d+\.\d"
)
_CARD = re.compile(
    r"[2-6](?:(?<![0-9]{2})(?<![0-9]\.[0-9])(?<!\\u.)(?<!\\u..)(?<!\\u...)(?<!\\u....)|(?<=\\u[0-9a-fA-F]{4}.)|(?<=%20.))"
    r"[0-9]{3}(?:[0-9]{9,15}|(?:(?:[ .+\xa0\u2009\u202f\u2010-\u2013-]|  | - )[0-9]{4}){3}"
    r"|[ -][0-9]{6}[ -][0-9]{4,5})(?![0-9])"
)

BUILT_IN = (
    _credential(
        "PRIVATE KEY",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?:[\w+/=\\\s:,]|-(?!--))*+(?:-----END [A-Z ]+-----)?",
    ),
    _credential(r"://[^\s/]*@", r"://[^\s:/\"]{0,128}:(?P<secret>[^\s/\"]{1,256})@", _is_password),
    # A password may hold a slash, as a base64 one does. Digits before the slash are a port.
    _credential(r"://\w+:\S*/\S*@", r"://\w{1,64}:(?!\d*+/|\[)(?P<secret>[\w+=/]{1,256}+)@", _is_password),
    _credential(r"://\w{20,}@", r"://(?P<secret>\w{20,256}+)@"),
    _credential(_WEBHOOKS, rf"(?:{_WEBHOOKS})(?P<secret>[\w/@:-]{{16,}}+)", _looks_random),
    _credential("hooks?/", r"/(?:web)?hooks?/(?P<secret>[A-Za-z0-9]{24,}+|[0-9a-f-]{36})", _looks_random),
    _credential(
        rf"/(?:{_SIGN_IN_PATHS})/", rf"/(?:{_SIGN_IN_PATHS})/(?:\w{{1,8}}/)?(?P<secret>[\w-]{{20,}}+)", _is_random
    ),
    _credential(r"@tcp\(", r":(?P<secret>[^\s:\"]{1,256})@tcp\(", _is_password),
    _credential("[?&]code=", r"[?&]code=(?P<secret>[\w%/.=-]{20,}+)", _looks_random),
    *(
        _credential(
            rf'(?:{programs})[ "\\](?s:.*)-',
            rf"""{WORD_START}(?:{programs})(?= )(?:\\\n|(?!(?:{programs}) )[^\n|]){{0,1000}}? {option}"""
            r"""(?:\\?["'])?(?P<secret>(?<=["'])[^"'\\\n]++|[^\s"'`\\]++)""",
            _is_password,
        )
        for programs, option in _PASSWORD_OPTIONS.items()
    ),
    _credential(
        r"(?i:identified (?:with \w+ )?by) '|-SecureString ",
        r"""(?:(?i:identified (?:with \w{1,40} )?by)|-SecureString) (["'])(?P<secret>[^"'\n]{1,256})\1""",
        _is_password,
    ),
    _credential(
        r"(?i:auth|login|credentials?)(?: ?= ?)?\(",
        r"""(?i:auth|login|credentials?)(?: ?= ?)?\((["'])[^"'\n]{1,128}\1, ?\1(?P<secret>[^"'\n]{1,256})\1\)""",
        _is_password,
    ),
    _credential(
        "sudo -S|--password-stdin",
        r"""echo ["']?(?P<secret>[^\s"'|]{1,256}+)["']? ?\| ?(?:sudo -S|[^\n|]{1,200}--password-stdin)""",
        _is_password,
    ),
    _credential("jdbc:oracle:", r"jdbc:oracle:\w{1,9}:\w{1,128}/(?P<secret>[^\s@]{1,256})@", _is_password),
    _credential(
        "net user |htpasswd -|snmp-server community ",
        r"(?:(?:net user|htpasswd -[a-zA-Z]{0,4}b[a-zA-Z]{0,4} \S{1,256}) [\w.$-]{1,64}|snmp-server community)"
        r" (?P<secret>[^\s/]\S{0,255})",
        partial(is_secret, expect=Expect.NOT_A_WORD),
    ),
    _credential(
        "chpasswd", r"""echo ["']?\w{1,64}:(?P<secret>[^\s"'|]{1,256}+)["']? ?\| ?(?:sudo )?chpasswd""", _is_password
    ),
    _credential("(?m)^ *machine ", r"(?m)^ *+machine \S++\s++login \S++\s++password (?P<secret>\S++)", _is_password),
    Detector("credential", inserted_secrets, r"(?i:\)\s*values\s*\()"),
    Detector("credential", table_secrets, rf'{NAME_ENDING}[ "*`]*[,;|\t\r\n]'),
    Detector("credential", named_secrets, NAME_ENDING),
    _credential(
        rf"(?:{_KEY_PREFIXES})[\w-]{{16}}",
        rf"{WORD_START}(?:{_KEY_PREFIXES})[\w-]{{16,}}+(?:\.[\w-]{{16,}}+)?",
        _looks_random,
    ),
    _credential("A[KS]IA", r"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])"),
    _credential("eyJ", rf"(?<![\w-]){_SKIP_ESCAPE}(?P<secret>eyJ[\w-]{{8,}}+\.[\w-]{{8,}}+\.[\w-]*+)"),
    _credential("[Bb]earer[ %]", r"[Bb]earer(?: |%20)(?P<secret>[\w.~+/=-]{12,}+)", _looks_random),
    Detector(
        "email",
        partial(
            matches_of,
            re.compile(
                rf"(?<!{_MAILBOX})(?<!ssh ){_SKIP_ESCAPE}(?:(?<=%)[0-9A-F]{{2}})?+"
                rf"(?P<secret>(?:{_MAILBOX}++%2[Bb])?+{_MAILBOX}++(?:{AT_SIGN}){_DOMAIN})"
            ),
            _is_address,
        ),
        "@|%(?:25)?40|&#64;|&#x40;|u0040|\uff20",
    ),
    Detector("card", _cards, r"[2-6]\d{3}(?:\d{9}|(?:\D{1,3}\d{4}){2}|[ -]\d{6}[ -]\d{4})"),
)

# One pass of RE2 over a text finds every hint, in a small part of the time that one detector takes.
_HINTS = re2.Set.SearchSet()
for _detector in BUILT_IN:
    _HINTS.Add(_detector.hint)
_HINTS.Compile()


def hinted_by(text: str) -> list[Detector]:
    """The built-in detectors that may find something in the text."""
    found = _HINTS.Match(text.encode(errors="replace"))
    return [BUILT_IN[index] for index in sorted(found)] if found else []

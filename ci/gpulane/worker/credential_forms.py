"""Recognises credentials by their form, where no variable tells their value."""

import re
from collections.abc import Sequence

MASK = "***"

_NAME = (
    r"(?:token|secret|passw(?:or)?d|_pass|_psw|credentials?|(?:api|access|secret|private|account)[_-]?key)"
)
_NAMES = ("token", "secret", "passw", "_pass", "_psw", "credential", "key")
_NO_VARIABLE = r"""(?!["']*\$\{\w+[:}])"""
_VALUE = _NO_VARIABLE + r"""(?:"[^"\n]{1,4096}"|'[^'\n]{1,4096}'|[^\s"'&]+)"""
# Unlike the code and the model's tokens that follow such names in a test's output.
_LITERAL = r"(?=[a-z_.+/~-]{0,80}\d)(?=[\d_.+/~-]{0,80}[a-z])(?![a-z_]+\d?\.[a-z_])[\w.~+/=-]{8,}(?![\w(\[])"
_TOKEN_PREFIXES = (
    *("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "_pat_"),  # GitHub
    *("glpat-", "xox", "nvapi-", "pypi-", "bkua_", "aiza"),
)

# Each pattern keeps its first group and hides the rest. Repeats before a possible mismatch are bounded.
# It is tried only on text that holds, in lower case, one of the signs before it.
_Patterns = Sequence[tuple[tuple[str, ...], str]]
_SURE: _Patterns = (
    (
        ("private key",),
        r"(?s)(-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----)(?!\*\*\*)"
        r"(?:.*?-----END [A-Z ]{0,30}PRIVATE KEY-----|(?:(?:\s|\\n)+[A-Za-z0-9+/=]{16,})+)",
    ),
    (("@",), r"(://)(?!git@)(?![^\s/@]{0,200}\$\{)[^\s/\"']{1,4096}(?=@)"),
    (
        ("authorization", "x-registry-auth"),
        r"(?i)(\b(?:authorization|x-registry-auth)[\"']?\s?[:=]\s?[\"']?(?:(?:bearer|basic|token) )?)"
        rf"(?!bearer ){_NO_VARIABLE}[^\s\"']{{6,}}",
    ),
    (("bearer ",), r"(?i)(\bbearer )(?=[a-z]{0,40}[\d._-])[\w.~+/=-]{12,}"),
    (("cookie: ",), r"(?i)(\bcookie: )[^\n\"']+"),
    (
        ("sig=", "signature=", "key=", "jwt="),
        rf"(?i)([?&](?:sig|signature|x-amz-signature|x-goog-signature|key|jwt)=){_NO_VARIABLE}[^\s&\"']+",
    ),
    (_NAMES, rf"(?i)({_NAME}(?:=|[\"']: ?|: )[\"']?){_LITERAL}"),
    (("--",), rf"(?i)(--[a-z-]{{0,30}}{_NAME} )(?!-){_LITERAL}"),
    (("login ",), rf"(\blogin [^\n]{{0,200}}?-p ){_VALUE}"),
    (("curl ",), rf"(\bcurl [^\n]{{0,200}}?(?:-u|--user) [\"']?[^\s:]{{1,100}}:){_NO_VARIABLE}[^\s\"']+"),
    (
        _TOKEN_PREFIXES,
        r"()\b(?:gh[pousr]_|github_pat_|glpat-|dckr_pat_|xox[abprs]-|nvapi-|pypi-AgE|bkua_|AIza)"
        r"(?:[\w-]{16,}|[\w-]{2,}(?=\.\.\.[\w-]))(?:\.+[\w-]+)*",  # with dots of its own, or pytest's
    ),
    (
        ("hf_", "npm_", "sk-", "akia", "asia"),
        r"()\b(?:(?:hf|npm)_[A-Za-z0-9]{30,}|sk-[\w-]{32,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b)",
    ),
    (("eyj",), r"()(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"),
)
_POSSIBLE: _Patterns = (
    (("private key",), r"(?s)(-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----)(?!\*\*\*).*"),
    (_NAMES, rf"(?i)({_NAME}=)(?!=){_VALUE}"),
    ((*_NAMES, "auth"), rf"(?i)((?:{_NAME}|\bauth)[\"']: ?)(?=[\"']){_VALUE}"),
    # After a bare colon comes prose as often as a value: "failed to fetch token: unexpected status".
    (_NAMES, rf"(?i)({_NAME}: )(?=[a-z_-]{{0,80}}\d)[\w.~+/=-]{{8,}}"),
    (_NAMES, r"((?:_TOKEN|_SECRET|PASSWORD|_KEY): )\S+"),
    (("--",), rf"(?i)(--[a-z-]{{0,30}}{_NAME} )(?!-){_VALUE}"),
)


def _may_have_value(sign: str, lowered: str) -> bool:
    """Rules out a name that is only a word, as in "tokens/s", since the patterns for names are slow."""
    return sign not in _NAMES or bool(re.search(sign + r"(?:d|ord|(?<=l)s)?[=:\"']", lowered))


class Forms:
    def __init__(self, patterns: _Patterns) -> None:
        self._patterns = patterns
        self._signs = frozenset(sign for signs, _ in patterns for sign in signs)

    def hide(self, text: str) -> str:
        lowered = text.lower()
        if seen := {sign for sign in self._signs if sign in lowered and _may_have_value(sign, lowered)}:
            for signs, pattern in self._patterns:
                if not seen.isdisjoint(signs):
                    text = re.sub(pattern, rf"\g<1>{MASK}", text)
        return text


# What is stored keeps `eos_token=2`, since triage and people need it. What is shown takes no such risk.
SURE_FORMS = Forms(_SURE)
ALL_FORMS = Forms((*_SURE, *_POSSIBLE))

"""Hides what looks like a credential."""

import re
from collections.abc import Iterable

MASK = "***"

_NAME = (
    r"(?:token|secret|passw(?:or)?d|_pass|_psw|credentials?|(?:api|access|secret|private|account)[_-]?key)"
)
_VALUE = r"""(?:"[^"\n]{1,4096}"|'[^'\n]{1,4096}'|[^\s"'&]+)"""

_NAMES = ("token", "secret", "passw", "_pass", "_psw", "credential", "key")
_TOKEN_PREFIXES = (
    *("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "_pat_"),  # GitHub
    *("glpat-", "xox", "nvapi-", "pypi-", "bkua_", "aiza"),
)

# Each pattern keeps its first group and hides the rest. Repeats before a possible mismatch are bounded.
# It is tried only on text that holds, in lower case, one of the signs before it.
_PATTERNS = (
    (
        ("private key",),
        r"(?s)(-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----).*?(?:-----END [A-Z ]{0,30}PRIVATE KEY-----|\Z)",
    ),
    (("@",), r"(://)(?!git@)[^\s/\"']{1,4096}(?=@)"),
    (
        ("authorization", "x-registry-auth"),
        r"(?i)(\b(?:authorization|x-registry-auth)[\"']?\s?[:=]\s?[\"']?(?:(?:bearer|basic|token) )?)"
        r"[^\s\"']{6,}",
    ),
    (("bearer ",), r"(?i)(\bbearer )(?=[a-z]{0,40}[\d._-])[\w.~+/=-]{12,}"),
    (("cookie: ",), r"(?i)(\bcookie: )[^\n\"']+"),
    (
        ("sig=", "signature=", "key=", "jwt="),
        r"(?i)([?&](?:sig|signature|x-amz-signature|x-goog-signature|key|jwt)=)[^\s&\"']+",
    ),
    (_NAMES, rf"(?i)({_NAME}=)(?!=){_VALUE}"),
    ((*_NAMES, "auth"), rf"(?i)((?:{_NAME}|\bauth)[\"']: ?)(?=[\"']){_VALUE}"),
    # After a bare colon comes prose as often as a value: "failed to fetch token: unexpected status".
    (_NAMES, rf"(?i)({_NAME}: )(?=[a-z_-]{{0,80}}\d)[\w.~+/=-]{{8,}}"),
    (_NAMES, r"((?:_TOKEN|_SECRET|PASSWORD|_KEY): )\S+"),
    (_NAMES, rf"(?i)(--[a-z-]{{0,30}}{_NAME} )(?!-){_VALUE}"),
    (("login ",), rf"(\blogin [^\n]{{0,200}}?-p ){_VALUE}"),
    (("curl ",), r"(\bcurl [^\n]{0,200}?(?:-u|--user) [\"']?[^\s:]{1,100}:)[^\s\"']+"),
    (
        _TOKEN_PREFIXES,
        r"()\b(?:gh[pousr]_|github_pat_|glpat-|dckr_pat_|xox[abprs]-|nvapi-|pypi-AgE|bkua_|AIza)[\w-]{16,}",
    ),
    (
        ("hf_", "npm_", "sk-", "akia", "asia"),
        r"()\b(?:(?:hf|npm)_[A-Za-z0-9]{30,}|sk-[\w-]{32,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b)",
    ),
    (("eyj",), r"()(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"),
)
_SIGNS = frozenset(sign for signs, _ in _PATTERNS for sign in signs)


def mask(text: str, known: Iterable[str] = ()) -> str:
    """Hides the `known` secrets, and whatever looks like a credential."""
    for secret in sorted(filter(None, known), key=len, reverse=True):
        text = text.replace(secret, MASK)
    lowered = text.lower()
    if seen := {sign for sign in _SIGNS if sign in lowered}:
        for signs, pattern in _PATTERNS:
            if not seen.isdisjoint(signs):
                text = re.sub(pattern, rf"\g<1>{MASK}", text)
    return text

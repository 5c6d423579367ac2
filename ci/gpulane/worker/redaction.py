"""Hides secrets in text, streams, test ids and commands. gpulane's own process uses this too."""

import hashlib
import os
import re
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from .credential_forms import MASK, SURE_FORMS, Forms
from .frames import start_of_partial
from .secret_variables import looks_random, secrets_in, spellings

# Stands for a variable's value in an id or a plan. With a number, it stands for another spelling, or a part.
REFERENCE = re.compile(r"\$\{secret:([^:{}]+)\}")
_DIGESTED = re.compile(r"\*\*\*[0-9a-f]{8}")  # in an id, a credential that no variable holds
_UNSPELLABLE_PARAMETERS = re.compile(rf"\[[^\[]*?(?:\$\{{secret:[^:{{}}]+:\d+\}}|{_DIGESTED.pattern}).*?\]+")
_NODE_ID = re.compile(r"([^\s\[:]+\.py)(::[^\s\[]+(\[.*\])?( #\d+)?)?")
_CLOSED_QUOTES = re.compile(r"""(?s)^(?:[^'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")*""")

# Fields that gpulane matches or opens. A weak password, such as "postgres", must not change them.
_IDS = frozenset({"test", "tests", "classname"})
_OWN_NAMES = frozenset(
    {
        *("event", "kind", "outcome", "isolation", "limit", "digest", "parameters", "python", "packages"),
        *("file", "log", "source", "step", "gpus", "fingerprint", "cause", "labels"),
        *("job", "jobs", "suite", "target"),
    }
)

_SHORTEST_AT_A_CUT = 6
_SHORTEST_RANDOM_PART = 10
_CUT_BEFORE, _CUT_AFTER = ("...", "…", "]\n"), ("...", "…", " …", "\n[")  # by pytest, and by gpulane
_LONGEST_HELD = 16 << 10
_OPEN_KEY = re.compile(rb"-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----(?!.*-----END .*\n)", re.DOTALL)


def reference(name: str) -> str:
    return f"${{secret:{name}}}"


class Redactor:
    """Hides the secret variables of some environments, and credentials that are known by their form."""

    def __init__(self, *environments: Mapping[str, str], forms: Forms = SURE_FORMS) -> None:
        self._forms = forms
        self.variables: dict[str, str] = {}  # from value to name
        references: dict[str, str] = {}
        for name, value, secret in sorted(found for each in environments for found in secrets_in(each)):
            self.variables.setdefault(value, name)
            for spelling in spellings(secret):
                own = sum(known.startswith(f"${{secret:{name}:") for known in references.values())
                references.setdefault(spelling, reference(f"{name}:{own + 1}"))
        self._secrets = sorted(references, key=len, reverse=True)
        references |= {value: reference(name) for value, name in self.variables.items()}
        self._references = sorted(references.items(), key=lambda pair: -len(pair[0]))
        self._encoded = [secret.encode(errors="surrogateescape") for secret in self._secrets]
        self._held = b""

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        for secret in self._secrets:
            if secret[:_SHORTEST_AT_A_CUT] in text:
                text = _hide_heads(text, secret, _CUT_AFTER)
            if secret[-_SHORTEST_AT_A_CUT:] in text:
                text = _hide_heads(text[::-1], secret[::-1], tuple(cut[::-1] for cut in _CUT_BEFORE))[::-1]
        return self._forms.hide(text)

    def test_id(self, test: str) -> str:
        """Puts a variable's name in place of its value, so that ids stay distinct, and alike on all hosts."""
        if self.text(test) == test:
            return test
        name, bracket, parameters = test.partition("[")
        file, separator, name = name.partition("::") if "::" in name else ("", "", name)
        if not re.fullmatch(r"[\w:.]*", name):  # other tools write parameters in any way
            name, bracket, parameters = "", "", name + bracket + parameters
        name = self._by_name(name, only_random=True)  # some plugins make names from parameters
        named = self._by_name(parameters)
        inner = named.removesuffix("]")
        if not _DIGESTED.search(inner) and (hidden := SURE_FORMS.hide(inner)) != inner:
            digest = hashlib.sha256(inner.encode(errors="replace")).hexdigest()[:8]
            named = hidden.replace(MASK, MASK + digest, 1) + named[len(inner) :]
        return file + separator + name + bracket + named

    def _by_name(self, text: str, *, only_random: bool = False) -> str:
        found = {
            secret: name
            for secret, name in self._references
            if secret in text and (not only_random or looks_random(secret))
        }
        return _replace_all(text, found)

    def with_references(self, text: str) -> str:
        """Puts a reference in place of each variable's whole value, which `resolved` undoes."""
        return _replace_all(text, {value: reference(name) for value, name in self.variables.items()})

    def command(self, command: str) -> str:
        """Rewrites a shell command to read each secret from its variable."""
        quoted = {value.replace("'", "'\"'\"'"): reference(name) for value, name in self.variables.items()}
        command = _replace_all(_UNSPELLABLE_PARAMETERS.sub("", command), quoted)
        return self.text(reading_references(command))

    def field(self, name: str, value: Any) -> Any:
        """Hides secrets in a field of an event or record, at any depth. A new field is taken for text."""
        if not value or name in _OWN_NAMES:
            return value
        if isinstance(value, str):
            if name == "repro":
                return self.command(value)
            return self.test_id(value) if name in _IDS or _NODE_ID.fullmatch(value) else self.text(value)
        if isinstance(value, dict):
            return {key: self.field(key, member) for key, member in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self.field(name, member) for member in value)
        return value

    def feed(self, chunk: bytes) -> bytes:
        """Masks a chunk of a stream, and holds back its unfinished line, which may end in half a secret."""
        data = self._held + chunk
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if b"PRIVATE KEY" in data and (key := _OPEN_KEY.search(data, max(0, len(data) - _LONGEST_HELD))):
            end = min(end, key.start())
        if end < len(data) - _LONGEST_HELD:
            end = len(data) - _LONGEST_HELD // 2
            end = data.rfind(b" ", end - _LONGEST_HELD // 2, end) + 1 or end
        for secret in self._encoded:
            across = data.find(secret, max(0, end - len(secret) + 1))
            end = min(end, start_of_partial(data, secret), end if across < 0 else across)
        self._held = data[end:]
        return self._bytes(data[:end])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held and self._bytes(held)

    def _bytes(self, data: bytes) -> bytes:
        return self.text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def resolved(text: str, variables: Mapping[str, str]) -> str:
    """Puts the variables' values in place of references. A reference to any other name stays."""
    return REFERENCE.sub(lambda match: variables.get(match[1], match[0]), text)


def reading_references(command: str) -> str:
    """Rewrites a shell command to read each reference from its variable."""
    return REFERENCE.sub(_expansion, command)


def real_id(test: str) -> str:
    """Returns the id that pytest knows a masked one by, or else that of its whole function."""
    values = {name: value for name, value, _ in secrets_in(os.environ)}
    return resolved(_UNSPELLABLE_PARAMETERS.sub("", test), values)


def _replace_all(text: str, replacements: Mapping[str, str]) -> str:
    """Replaces in one pass, so that no secret is sought in the reference to another."""
    if found := sorted((old for old in replacements if old in text), key=len, reverse=True):
        pattern = "|".join([r"\$\{secret:[^{}]+\}", *map(re.escape, found)])
        return re.sub(pattern, lambda match: replacements.get(match[0], match[0]), text)
    return text


def _expansion(match: re.Match[str]) -> str:
    """Spells a variable for the quotes that are open where a reference stands in a shell command."""
    unclosed = _CLOSED_QUOTES.sub("", match.string[: match.start()])
    variable = f"${{{match[1]}}}"
    return {"'": f"'\"{variable}\"'", '"': variable}.get(unclosed[:1], f'"{variable}"')


def _hide_heads(text: str, secret: str, cuts: tuple[str, ...]) -> str:
    """Masks each beginning of a secret that ends at a cut, or is too long to be there by chance."""
    parts, position, start = [], 0, text.find(secret[:_SHORTEST_AT_A_CUT])
    while start >= 0:
        pairs = zip(secret, text[start : start + len(secret)], strict=False)
        head = secret[: sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))]
        end = start + len(head)
        is_random = len(head) >= _SHORTEST_RANDOM_PART and re.search(r"\d", head) and "/" not in head
        # The secret's own dot may have matched the first of the cut's.
        if is_random or text.startswith(cuts, end) or text.startswith(cuts, end - 1):
            parts += [text[position:start], MASK]
            position = end
        start = text.find(secret[:_SHORTEST_AT_A_CUT], end)
    return "".join([*parts, text[position:]])

"""Says which variables hold secrets, and how programs spell their values."""

import html
import json
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, quote_plus, unquote

NAMED_SECRETS = "GPULANE_SECRETS"  # more variables to hide, separated by commas
TOLD_SECRET = "_GPULANE_SECRET_"  # before a name: a secret of a worker's arguments, which it could not know
SHORTEST_GUESSED = 8  # hiding "1" or "true" would garble every log

_SURE_WORD = r"TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|_PSW|(?:^|_)(?:API|ACCESS|PRIVATE|SECRET)_?KEY"
_LIKELY_WORD = r"(?:^|_)(?:KEYS?|PASS|PAT|AUTH|CREDS|CREDENTIALS?|SECRETS|WEBHOOK(?:_URL)?)|_PWD?"
_SURE_END = re.compile(rf"(?:{_SURE_WORD})$")
_LIKELY = re.compile(rf"(?:{_SURE_WORD})_|(?:{_LIKELY_WORD})_?\d*$")
_POSSIBLE = re.compile(rf"(?:{_LIKELY_WORD})_")
# Names of what only describes a secret, and of a model's tokens and other keys.
_PLAIN = re.compile(
    r"_(?:FILE|FILENAME|PATH|DIR|SOCK|NAME|IDS?|USER|USR|USERNAME|TYPE|MODE|METHOD|LIMIT|SIZE|LEN|LENGTH"
    r"|COUNT|BUDGET|TTL|TIMEOUT|EXPIRY|ENDPOINT|HOST|(?<!WEBHOOK_)UR[IL]|PREFIX|FORMAT|ENV|ARN|VERSION)$"
    r"|(?:^|_)(?:BOS|EOS|PAD|UNK|SEP|CLS|MASK|STOP|IMAGE)_TOKEN$"
    r"|(?:CACHE|PUBLIC|_PUB|SORT|PARTITION|PROJECT|CONCURRENCY|IDEMPOTENCY|MATRIX|RESTORE|S3|OBJECT)_KEYS?$"
    r"|(?:^|_)CACHE_KEY_|^GPULANE_SECRETS$"
)
_PATH = re.compile(r"(?:~|\.{0,2})(?:/[\w.@ -]+)+/?|[\w./-]+\.(?:pem|key|json|pub)")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{12,}")
_URL_LOGIN = re.compile(r"://([^\s/:@]*)(?::([^\s/]+))?@")


def looks_random(value: str) -> bool:
    return bool(_RANDOM.fullmatch(value))


def is_secret(name: str, value: str) -> bool:
    """Guesses from a variable's name and value whether the whole value is a secret."""
    name, value = name.upper().replace("-", "_"), value.strip()
    if len(value) < SHORTEST_GUESSED or _PLAIN.search(name):
        return False
    if _SURE_END.search(name):
        return True
    is_likely = _LIKELY.search(name) or (_POSSIBLE.search(name) and looks_random(value))
    return bool(is_likely) and not _PATH.fullmatch(value)


def secrets_in(environment: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    """Yields the name and value of each variable that holds a secret, and the secret itself."""
    named = environment.get(NAMED_SECRETS, "").replace(",", " ").split()
    for name, value in sorted(environment.items()):
        if value.strip() and (name in named or name.startswith(TOLD_SECRET) or is_secret(name, value)):
            yield name.removeprefix(TOLD_SECRET), value, value.strip()
        for user, password in _URL_LOGIN.findall(value):
            if len(password) >= SHORTEST_GUESSED:
                yield from ((name, value, password), (name, value, unquote(password)))
            elif password:  # too short to hide wherever it stands
                yield name, value, f"{user}:{password}@"
            if looks_random(user):
                yield name, value, user


def spellings(secret: str) -> list[str]:
    """Lists a secret as it is, and as it is quoted. So are its lines, since tracebacks indent them."""
    lines = [line.strip() for line in secret.splitlines() if len(line.strip()) >= SHORTEST_GUESSED]
    return list(dict.fromkeys(spelling for text in (secret, *lines) for spelling in _quoted(text)))


def _quoted(text: str) -> Iterator[str]:
    data = text.encode(errors="surrogateescape")
    in_id = text.encode("unicode_escape").decode()
    for escaped in (text, in_id, json.dumps(text)[1:-1], repr(text)[1:-1]):
        yield from (escaped, repr(escaped)[1:-1], repr(f'"{escaped}')[2:-1])
    yield from (repr(data)[2:-1], json.dumps(text, ensure_ascii=False)[1:-1], text.replace("'", "'\"'\"'"))
    in_xml = html.escape(text, quote=False)
    in_attribute = in_xml.replace('"', "&quot;")
    yield from (in_xml, in_attribute, in_attribute.replace("'", "&apos;"), html.escape(text))
    yield from (quote(data), quote(data, safe=""), quote_plus(data))

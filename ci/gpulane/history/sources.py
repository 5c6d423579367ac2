"""Opens what `--history` names."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from gpulane.history.store.backends import HistoryStore, HistoryStoreError, open_store
from gpulane.history.store.records import History, read_history
from gpulane.model.history import HistoryPolicy
from gpulane.util.console import say
from gpulane.util.errors import InputError
from gpulane.util.escape import one_line
from gpulane.util.secrets import mask

_ENGINES = ("github:", "jenkins:")

# A password may hold a slash that nobody escaped.
_PRIVATE_PARTS = re.compile(r"(?<=://)(?:[^/\s:]*:(?!\d+/)\S*|[^/\s]*)@|(?<=\S)\?[^\s'\"]+")


class UnreachableError(InputError):
    """History cannot be reached. Only its own commands fail for that, and it is no fault of the call."""

    exit_code = 3


def shown(text: str) -> str:
    """Masks secrets in a message, and drops its URLs' passwords and signatures."""
    return mask(_PRIVATE_PARTS.sub("", text))


def _is_engine(location: str) -> bool:
    return location.startswith(_ENGINES) and not location.startswith("github://")


def writable_store(location: str) -> HistoryStore:
    if _is_engine(location):
        raise InputError(
            f"{shown(location)}: a CI engine's artifacts can only be read; "
            "add the run to a folder, and let the pipeline upload that"
        )
    return open_store(location)


def load_history(location: str, policy: HistoryPolicy, branch: str | None) -> History:
    """Reads history. A CI engine is asked only for the runs of `branch`, or else of the trusted branches."""
    if not _is_engine(location):
        return read_history(open_store(location))
    from gpulane.history.artifacts import ArtifactStore

    store = ArtifactStore(location, policy, branch)
    history = read_history(store)
    history.problems += store.problems
    return history


def warnings_of(history: History, location: str) -> list[str]:
    if history.unreachable:
        return [shown(f"History at {location} cannot be read: {history.problems[0]}")]
    warnings = history.warnings()
    more = [f"{len(warnings) - 3} more records were skipped"] if len(warnings) > 4 else warnings[3:]
    return [shown(f"History: {warning}") for warning in (*warnings[:3], *more)]


def read_or_fail(location: str, policy: HistoryPolicy, branch: str | None) -> History:
    history = load_history(location, policy, branch)
    if history.unreachable:
        raise UnreachableError(one_line(warnings_of(history, location)[0], 1000))
    return history


def warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


@contextlib.contextmanager
def writing_to(location: str) -> Iterator[None]:
    try:
        yield
    except HistoryStoreError as error:
        message = shown(f"history at {location} cannot be written: {error}")
        raise UnreachableError(one_line(message, 1000)) from None

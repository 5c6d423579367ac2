"""`gpulane history import-disabled`."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from gpulane.config.disabled_tests import from_pytorch
from gpulane.config.project import quarantine_path
from gpulane.config.quarantine import HEADER, parse_quarantine, to_toml
from gpulane.history.quarantine import load_quarantine, today
from gpulane.model.phrases import plural
from gpulane.util.errors import InputError
from gpulane.util.files import read_text, write_bytes


def import_disabled(source: Path, config: Path | None, platforms: Sequence[str], days: int) -> str:
    """Appends disabled tests to the quarantine file, keeping its text. Returns what to tell the user."""
    path = quarantine_path(config)
    imported = from_pytorch(read_text(source), str(source), platforms, today() + timedelta(days=days))
    present = {(entry.test, entry.targets) for entry in load_quarantine(config).entries}
    fresh = [entry for entry in imported.entries if (entry.test, entry.targets) not in present]
    if fresh:
        text = read_text(path) if path.exists() else ""
        has_version = any(line.strip() and not line.lstrip().startswith("#") for line in text.splitlines())
        text = "\n".join([text.rstrip("\n") + "\n" if has_version else HEADER + text, *map(to_toml, fresh)])
        parse_quarantine(text, str(path))
        try:
            write_bytes(path, text.encode())
        except OSError as error:
            raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    return (
        f"Added {plural(len(fresh), 'test')} to {path}; {len(imported.entries) - len(fresh)} were there "
        f"already, and {imported.left_out} are disabled only on other platforms."
    )

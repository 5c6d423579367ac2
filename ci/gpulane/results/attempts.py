"""Attempt files: one JSON record a line, appended as things happen, so a kill loses nothing finished."""

import json
import time
from pathlib import Path

import msgspec

from gpulane.model.attempts import AnyRecord, Attempt, End, EndStatus, Manifest, Record
from gpulane.util.data import SCHEMA_VERSION
from gpulane.util.errors import InputError
from gpulane.util.secrets import redactor

SUFFIX = ".attempt.jsonl"

_decoder: msgspec.json.Decoder[AnyRecord] = msgspec.json.Decoder(AnyRecord)


def _encode(record: Record) -> bytes:
    try:
        return msgspec.json.encode(record)
    except UnicodeEncodeError:  # text from a path or variable that is not UTF-8
        return json.dumps(msgspec.to_builtins(record), ensure_ascii=False).encode(errors="replace")


def logs_folder(out: Path, manifest: Manifest) -> Path:
    return out / "logs" / manifest.id


class AttemptWriter:
    """Owns one attempt's file and its folder of logs, inside the results folder `out`."""

    def __init__(self, out: Path, manifest: Manifest) -> None:
        self.out = out
        self.manifest = manifest
        self.logs = logs_folder(out, manifest)
        self.path = out / "attempts" / f"{manifest.id}{SUFFIX}"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.logs.mkdir(parents=True, exist_ok=True)
        self._file = self.path.open("ab", buffering=0)
        self._redactor = redactor()
        self.append(manifest)

    def append(self, record: Record) -> None:
        """Stores a record with its secrets hidden. Every record of every stage is stored here."""
        line = _encode(record if record is self.manifest else self._redactor.record(record)) + b"\n"
        written = 0
        try:
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            # Half a line would spoil the next one, which says that the disk is full.
            self._file.truncate(self.path.stat().st_size - written)
            raise

    def end(self, status: EndStatus = "finished") -> None:
        with self.path.open("rb") as written:
            self.append(End(status=status, ended=time.time(), records=sum(1 for _ in written)))
        self._file.close()


def read_manifest(path: Path) -> Manifest:
    try:
        with path.open("rb") as file:
            manifest = _decoder.decode(file.readline())
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: the first line is damaged: {error}") from None
    if not isinstance(manifest, Manifest):
        raise InputError(f"{path}: the first line is not a manifest")
    if manifest.schema_version > SCHEMA_VERSION:
        raise InputError(f"{path}: written by gpulane {manifest.gpulane}; upgrade to read it")
    return manifest


def read_attempt(path: Path) -> Attempt:
    """Keeps every record that can be read. Raises InputError only when the manifest cannot."""
    manifest = read_manifest(path)
    records, end, damage = [], None, None
    with path.open("rb") as file:
        file.readline()
        for number, line in enumerate(file, 2):
            try:
                record = _decoder.decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                # A last line without its line end is a write that a kill cut short.
                if line.endswith(b"\n") and line.strip():
                    damage = damage or f"line {number} is damaged: {error}"
                continue
            if isinstance(record, End):
                end = record
            elif not isinstance(record, Manifest):
                records.append(record)
    if end and end.records != len(records) + 1:
        damage = damage or f"it holds {len(records) + 1} records, but {end.records} were written"
    return Attempt(manifest=manifest, records=tuple(records), end=end, source=str(path), damage=damage)

"""Tests whose failures do not block, and failures that are known upstream."""

from datetime import date

from gpulane.util.data import Data

QUARANTINE_FILE = "gpulane-quarantine.toml"

QUARANTINED = "quarantined"
KNOWN = "known"


class Entry(Data, frozen=True, kw_only=True):
    test: str
    any_dtype: bool = False  # `test_a` also stands for `test_a_cuda_float32`
    targets: tuple[str, ...] = ()  # empty: all
    reason: str
    link: str = ""
    expires: date  # the last day on which it holds
    fingerprint: str = ""  # empty: any failure


class KnownFailure(Data, frozen=True, kw_only=True):
    fingerprint: str
    link: str
    reason: str = ""


class Quarantine(Data, frozen=True, kw_only=True):
    entries: tuple[Entry, ...] = ()
    known: tuple[KnownFailure, ...] = ()

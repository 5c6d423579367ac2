"""Reads a benchmark's results: pytest-benchmark's JSON, Google Benchmark's JSON, or name-value pairs."""

import csv
import json
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpulane.model.measures import Measurement
from gpulane.util.errors import InputError
from gpulane.util.files import read_text

_SECONDS = {"ns": 1e-9, "us": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1.0}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_PAIR = re.compile(
    r"(?P<name>.+?)(?P<separator>\s*[=:,;]\s*|\s+)"
    rf"(?P<value>{_NUMBER}|nan|-?inf)"
    r"(?:[\s,;]*(?P<unit>[^\W\d][^\s,;=]*|%))?(?:[\s,;]+(?P<better>higher|lower))?[\s,;]*",
    re.IGNORECASE,
)
_ENDS_IN_A_NUMBER = re.compile(r'[=:;,\s]"?[-+]?[\d.]+$')
_RATE = re.compile(
    r"(?:/|per[_ ])s(?:ec(?:ond)?)?(?![a-z0-9])"
    r"|(?<![a-z])(?:[kmgt]?flops|[fqrt]ps|throughput|bandwidth|speedup|accuracy)(?![a-z])",
    re.IGNORECASE,
)
_RATE_UNIT = re.compile(r".+/(?:[nu]s|ms|min|h|hr|hour)|[kmgt]i?bps|iops", re.IGNORECASE)
_NAME_OF_A_TIME = re.compile(r"(?<!per)[_ (](?:ns|us|ms|s|secs?|seconds)\)?$", re.IGNORECASE)


def read_metrics(path: Path, shown: str) -> list[Measurement]:
    """Reads a file of metrics. Raises InputError, which calls the file `shown`."""
    text = read_text(path)
    try:
        found = list(_from_json(text) if text.lstrip().startswith(("{", "[")) else _from_text(text))
    except json.JSONDecodeError as error:
        raise InputError(f"{shown}: not valid JSON ({error})") from None
    except (ValueError, OverflowError, csv.Error, RecursionError) as error:
        raise InputError(f"{shown}: {error}") from None
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{shown}: is not in a known format ({type(error).__name__}: {error})") from None
    if not found:
        raise InputError(f"{shown}: holds no metric")
    name, count = Counter(metric.name for metric in found).most_common(1)[0]
    if count > 1:
        raise InputError(f"{shown}: {count} metrics are called {name}; give each its own name")
    return found


def _from_json(text: str) -> Iterator[Measurement]:
    document = json.loads(text, object_pairs_hook=_without_repeats)
    if isinstance(document, list):
        yield from (_pair(entry["name"], **_details(entry)) for entry in document)
    elif not isinstance(document.get("benchmarks"), list):
        for name, value in document.items():
            yield _pair(name, **_details(value)) if isinstance(value, dict) else _pair(name, value)
    elif all("stats" in entry for entry in document["benchmarks"]):
        yield from map(_from_pytest_benchmark, document["benchmarks"])
    else:
        yield from _from_google_benchmark(document["benchmarks"])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in pairs).most_common(1):
        if count > 1:
            raise ValueError(f"{name} is given twice")
    return dict(pairs)


def _details(entry: dict[str, Any]) -> dict[str, Any]:
    return {"value": entry["value"], "unit": entry.get("unit"), "better": entry.get("better")}


def _from_pytest_benchmark(entry: dict[str, Any]) -> Measurement:
    """Takes the median, and as spread its distance from the fastest round: load only slows rounds down."""
    name, stats = str(entry.get("fullname") or entry["name"]), entry["stats"]
    median = _number(name, stats["median"] if "median" in stats else stats["mean"])
    spread = median - _number(name, stats["min"]) if "min" in stats else None
    return Measurement(name=name, value=median, unit="s", spread=spread if stats.get("rounds") != 1 else None)


def _from_google_benchmark(entries: list[dict[str, Any]]) -> Iterator[Measurement]:
    """Takes each benchmark's real time, which unlike CPU time covers the wait for a GPU."""
    repetitions: dict[str, list[float]] = defaultdict(list)
    aggregates: dict[str, dict[str, float]] = defaultdict(dict)
    for entry in entries:
        name, aggregate = str(entry.get("run_name") or entry["name"]), entry.get("aggregate_name")
        if entry.get("error_occurred"):
            raise ValueError(f"{name} failed: {entry.get('error_message')}")
        if entry.get("skipped") or aggregate not in (None, "median", "stddev"):
            continue
        seconds = _number(name, entry["real_time"]) * _SECONDS[entry.get("time_unit", "ns")]
        if aggregate:
            aggregates[name][aggregate] = seconds
        else:
            repetitions[name].append(seconds)
    for name in dict.fromkeys([*repetitions, *aggregates]):
        median = statistics.median(repetitions[name] or [aggregates[name]["median"]])
        yield Measurement(name=name, value=median, unit="s", spread=aggregates[name].get("stddev"))


def _from_text(text: str) -> Iterator[Measurement]:
    lines = {
        number: line.strip(" ")
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip(",; \t") and not line.lstrip().startswith("#")
    }
    for delimiter in ",;\t":
        header = next(csv.reader(list(lines.values())[:1], delimiter=delimiter), [])
        if "value" in (columns := [cell.strip().lower() for cell in header]):
            return _from_table(lines, columns, delimiter)
    return _from_lines(lines)


def _from_table(lines: dict[int, str], columns: list[str], delimiter: str) -> Iterator[Measurement]:
    if "name" not in columns:
        raise ValueError('its header has no column "name"')
    for number, line in list(lines.items())[1:]:
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        ]
        row = dict(zip(columns, cells, strict=False))
        if (
            len(cells) > len(columns)
            or not row.get("name")
            or not re.fullmatch(_NUMBER, row.get("value", ""))
        ):
            raise ValueError(f"line {number} needs a name, and a value such as 1234.5: {line[:80]}")
        yield _pair(row["name"], float(row["value"]), row.get("unit"), row.get("better"))


def _from_lines(lines: dict[int, str]) -> Iterator[Measurement]:
    for number, line in lines.items():
        if len(line) > 1000 or not (pair := _PAIR.fullmatch(line)):
            raise ValueError(f"line {number} is not NAME VALUE [UNIT] [higher|lower]: {line[:80]}")
        if pair["separator"] == "," and _ENDS_IN_A_NUMBER.search(pair["name"]):
            raise ValueError(f"line {number} has a comma in its number; write 1234.5, or quote the name")
        unit, better = pair["unit"], pair["better"]
        if unit and unit.lower() in ("higher", "lower"):
            unit, better = None, unit
        yield _pair(pair["name"].strip('" '), float(pair["value"]), unit, better)


def _pair(name: object, value: object, unit: object = None, better: object = None) -> Measurement:
    name, unit, better = str(name), str(unit or ""), str(better).lower() if better else None
    if better not in (None, "higher", "lower"):
        raise ValueError(f'{name}: "better" must be "higher" or "lower"')
    scale = _SECONDS.get(unit.casefold())  # so that a change of unit is no change of speed
    is_time = scale is not None or (not unit and _NAME_OF_A_TIME.search(name))
    is_rate = not is_time and (_RATE.search(f"{name} {unit}") or _RATE_UNIT.fullmatch(unit))
    return Measurement(
        name=name,
        value=_number(name, value) * (scale or 1),
        unit="s" if scale else unit,
        better="higher" if better == "higher" or (not better and is_rate) else "lower",
    )


def _number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError(f"{name} is {value!r:.80}, which is not a finite number")
    return float(value)

"""The labelled logs in tests/triage/corpus, and what triage says of each.

The logs are modelled on public bug reports, and model-labelled. After a change that is meant to alter the
answers, run `python -m support.triage_corpus` in tests/, and read the difference in golden.txt.
"""

import json
from pathlib import Path

from gpulane.triage.logs import triage_log

FOLDER = Path(__file__).parents[1] / "triage" / "corpus"
GOLDEN = FOLDER / "golden.txt"
LABELS = {
    label["file"]: label for label in map(json.loads, (FOLDER / "labels.jsonl").read_text().splitlines())
}


def read(name):
    return (FOLDER / name).read_bytes()


def golden_output():
    """One line for each finding of each log: its cause, fingerprint and the lines of its evidence."""
    return [
        f"{name} {found.verdict}/{found.cause} {found.fingerprint} "
        f"lines={','.join(str(line.line) for line in found.evidence)} tests={len(found.tests)}"
        for name in sorted(LABELS)
        for found in triage_log([read(name)], source=name)
    ]


if __name__ == "__main__":
    GOLDEN.write_text("\n".join(golden_output()) + "\n")

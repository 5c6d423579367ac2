"""What the sample project's tests do. They keep their own journal, which is the ground truth."""

import atexit
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

PROCESS = os.urandom(4).hex()  # process ids repeat from container to container
JOURNAL = Path(os.environ["CHAOS_JOURNAL"])
BEGUN = []  # in this process
FATES = json.loads(Path("fates.json").read_text())


def note(test, event):
    entry = {"step": int(os.environ["CHAOS_STEP"]), "process": PROCESS, "test": test, "event": event}
    with JOURNAL.open("ab", buffering=0) as journal:
        journal.write(f"{json.dumps(entry)}\n".encode())


def load(file):
    note(file, "import")
    time.sleep(0.02)
    atexit.register(leave, file)


def leave(file):
    note(file, "exit")
    time.sleep(0.02)
    if FATES.get(file) == "crashes at exit":
        os.abort()


def meet_fate(test):
    fate, is_first_try = FATES[test], test not in JOURNAL.read_text()
    note(test, "begin")
    BEGUN.append(test)
    time.sleep(0.02)
    if fate == "fails in order" and any("[0-" in earlier for earlier in BEGUN):
        fate = "fails"
    if fate == "leaves a process":
        subprocess.Popen(["sleep", "600"], start_new_session=True)
    elif fate == "writes":
        with tempfile.TemporaryFile(dir=os.environ["CHAOS_OUT"], buffering=0) as file:
            file.write(b"x")
    elif fate == "skips":
        note(test, "skipped")
        pytest.skip("as fated")
    elif fate in ("fails", "crashes") or (fate == "flaky" and is_first_try):
        note(test, "failed")
        if fate == "crashes":
            os.abort()
        raise AssertionError("as fated")
    note(test, "passed")

"""A clock that a project under test moves on, so that a time limit ends where the test says.

Run gpulane with `clock_env(folder)` and a limit of LIMIT seconds, which no machine reaches by being slow.
The project then calls `time.skip(LIMIT)` where it hangs.
"""

from pathlib import Path

LIMIT = 400  # over the time that a command gets in a test, and under what gpulane allows a silent worker


def clock_env(folder):
    skipped = folder / "skipped-seconds"
    skipped.touch()
    return {"PYTHONPATH": str(Path(__file__).parent), "TEST_CLOCK": str(skipped)}

"""Source that a diff quotes is no evidence, and what follows the diff still is."""

import pytest

from gpulane.triage.logs import triage_log

HUNK = """\
--- a/test_ops.py
+++ b/test_ops.py
@@ -7,4 +7,4 @@ def test_sum():
     assert total > 0
-x=1
would reformat test_ops.py
+x = 1
 
 OSError: [Errno 28] No space left on device
"""  # noqa: W293
ENGINES = {
    "plain": "{}\n",
    "Actions": "2026-01-05T10:00:00.1234567Z {}\n",
    "Jenkins on Windows": "[2026-01-05T10:00:00.123Z] {}\r\n",
}


def causes(text, engine):
    lines = [*text.splitlines(), "##[error]Process completed with exit code 1."]
    log = "".join(ENGINES[engine].format(line) for line in lines)
    return {f"{found.verdict}/{found.cause}" for found in triage_log([log.encode()], source="job.log")}


@pytest.mark.parametrize("engine", ENGINES)
def test_a_formatter_s_diff_is_a_lint_failure(engine):
    assert causes(HUNK, engine) == {"build/lint"}


@pytest.mark.parametrize("engine", ENGINES)
def test_an_indented_error_after_the_hunk_counts(engine):
    assert "test/assertion" in causes(f"{HUNK}  AssertionError: 3 != 4\n", engine)


def test_an_error_that_cuts_a_hunk_short_counts():
    assert causes("@@ -1,90 +1,90 @@\n a = 1\nAssertionError: 3 != 4\n", "plain") == {"test/assertion"}

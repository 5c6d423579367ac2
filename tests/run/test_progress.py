import io
import sys

import pytest

from gpulane.run import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("ci", "drawn"), [("", True), ("true", False)])
def test_the_live_status_stays_out_of_a_ci_log(monkeypatch, ci, drawn):
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("CI", ci)
    shown = progress.Progress()
    shown.tick()
    shown.end_job()
    assert ("\x1b[" in sys.stderr.getvalue()) == drawn

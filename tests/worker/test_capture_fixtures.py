"""Output that a capture fixture holds when its process crashes."""

import os

from gpulane.worker.capture_files import NAMES, CaptureFiles, new_file
from support.runs import run

SOURCE = """
    import os, subprocess, sys, pytest

    @pytest.mark.parametrize("name", ["capfd", "capfdbinary", "capsys", "capsysbinary"])
    def test_crashes(name, request):
        fixture = request.getfixturevalue(name)
        print("was read")
        assert fixture.readouterr().out in ("was read\\n", b"was read\\n")
        print("held out")
        print("held err", file=sys.stderr)
        os.abort()

    def test_leaves_some_unread(capsys):
        print("of another test")

    def test_crashes_next():
        os.abort()

    def test_leaves_a_process(capfd):
        global cat
        cat = subprocess.Popen("cat", stdin=subprocess.PIPE)

    def test_does_not_hear_it(capfd):
        cat.communicate(b"late")
        assert capfd.readouterr().out == ""
"""


def test_a_crash_loses_nothing_that_the_test_had_not_read(tmp_path, any_python):
    result = run(tmp_path, {"test_it.py": SOURCE}, "test_it.py", "--retries", "0")
    for name in ("capfd", "capfdbinary", "capsys", "capsysbinary"):
        assert result.failure(f"[{name}]")["output"].startswith("held out\nheld err\nFatal Python error")
    assert result.outcomes["test_leaves_some_unread"] == result.outcomes["test_does_not_hear_it"] == "passed"
    assert result.failure("test_crashes_next")["output"].startswith("Fatal Python error")


def test_a_stack_comes_last_even_if_it_is_seen_before_the_process_ends():
    descriptors, pipe = [new_file() for _ in NAMES], os.pipe()
    try:
        files = CaptureFiles(descriptors)
        os.write(descriptors[1], b"warned\nFatal Python error: Aborted\n")
        os.write(descriptors[2], b"held\n")
        assert files.have_changed()
        assert b"".join(files.follow(pipe[0])) == b"warned\n"
        assert b"".join(files.rest()) == b"held\nFatal Python error: Aborted\n"
    finally:
        for descriptor in (*descriptors, *pipe):
            os.close(descriptor)

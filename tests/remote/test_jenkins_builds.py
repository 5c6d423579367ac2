import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpulane.clients.jenkins import client
from gpulane.clients.jenkins.client import Controller
from gpulane.remote.jenkins.builds import build_job, follow_build
from gpulane.remote.jenkins.console import Console
from gpulane.remote.urls import NoAnswerError
from gpulane.util.errors import InputError
from support.cli import gpulane
from support.jenkins import NOTE, PASSWORD, TOKEN, Answer
from support.jenkins_logs import BROKEN_TEST, EXPIRED

JOB = "lab/ops/fix%2Fnan"


def will_print(jenkins, *parts, result="SUCCESS", **fields):
    growth = [*parts, f"Finished: {result}\n"]
    next_build = {"result": result, "building": True, "console": "", "growth": growth}
    return jenkins.add_job(JOB, next_build=next_build, **fields)


def start(*parameters, job=JOB, timeout=300):
    log = io.StringIO()
    return build_job(job, parameters, timeout=timeout, log=log), log.getvalue()


@pytest.mark.parametrize(
    ("log", "result", "code"), [("ok\n", "SUCCESS", 0), (BROKEN_TEST, "FAILURE", 1), (EXPIRED, "FAILURE", 3)]
)
def test_the_command_exits_with_the_verdict(jenkins, tmp_path, log, result, code):
    console = f"{log}Finished: {result}\n"
    jenkins.add_job(JOB, parameters={"ARCH": "all"}, next_build={"result": result, "console": console})
    jenkins.queue_fate = "at-once"
    done = gpulane("jenkins", "build", JOB, "--param", "ARCH=gfx942", "--json", cwd=tmp_path)
    assert done.code == code
    assert done.json["schema_version"] == 1
    assert log in done.stderr
    assert TOKEN not in done.stdout + done.stderr


def test_the_log_is_shown_once_whatever_breaks(jenkins, capsys):
    will_print(jenkins, f"{NOTE}[Pipeline] sh\nhalf a li", "", "ne, größer\n" * 2, "more\n")
    jenkins.fail("progressiveText", "cut", 503, None, "drop", "cut")
    report, log = start()
    assert log == "[Pipeline] sh\nhalf a line, größer\nne, größer\nmore\nFinished: SUCCESS\n"
    assert report.verdict == "passed"
    assert capsys.readouterr().err.count("Waiting for next available executor") == 1


def test_parameters_go_in_the_body(jenkins):
    job = will_print(jenkins, parameters={"ARGS": "", "ARCH": "all"})
    start("ARGS=-k 'a & ü'=1", job=jenkins.job_url(JOB))
    assert job.builds[0].parameters == {"ARGS": "-k 'a & ü'=1", "ARCH": "all"}
    assert jenkins.asked("buildWithParameters", "POST")[0].query == {}


@pytest.mark.parametrize(
    ("job", "parameters", "message"),
    [
        (JOB, ["ARHC=x"], 'did you mean "ARCH"'),
        (JOB, ["gfx942"], "not NAME=VALUE"),
        (JOB, ["ARCH=a", "ARCH=b"], "twice"),
        ("lab/ops", [], "name a job inside it .fix%2Fnan"),
        ("lab/ops/fix/nan", [], "written %2F"),
        ("retired", [], "disabled"),
        ("../ops", [], "not a job's name"),
    ],
)
def test_a_wrong_request_starts_nothing(jenkins, job, parameters, message):
    will_print(jenkins, parameters={"ARCH": "all"})
    jenkins.add_job("retired", buildable=False)
    with pytest.raises(InputError, match=message):
        start(*parameters, job=job)
    assert not jenkins.asked("", "POST")


@pytest.mark.parametrize("fault", ["drop", "stall", 502, Answer(307, headers={"Location": "build"})])
def test_a_post_of_unknown_fate_is_not_repeated(jenkins, monkeypatch, fault):
    if fault == "stall":
        monkeypatch.setattr(client, "TIMEOUT", (10, 1))
    will_print(jenkins)
    jenkins.fail("build", fault, method="POST")
    with pytest.raises(NoAnswerError, match="may have started"):
        start()
    assert len(jenkins.asked("", "POST")) == 1


def test_a_password_needs_the_crumb_and_its_session(jenkins):
    will_print(jenkins)
    controller = Controller(jenkins.url, {**jenkins.env, "JENKINS_API_TOKEN": PASSWORD})
    url = f"{jenkins.job_url(JOB)}build"
    controller.fetch_crumb()
    controller.post(url, {})
    jenkins.end_sessions()
    controller.post(url, {})
    assert (len(jenkins.queue), len(jenkins.asked("build", "POST"))) == (2, 3)


def test_a_controller_without_crumbs(jenkins):
    will_print(jenkins)
    jenkins.fail("crumbIssuer", 404)
    assert start()[0].verdict == "passed"
    assert len(jenkins.asked("crumbIssuer")) == 1


def test_a_missing_permission(jenkins):
    will_print(jenkins)
    jenkins.fail("build", 403, 403, method="POST")
    with pytest.raises(InputError, match="permission"):
        start()
    assert not jenkins.queue


def test_a_request_merged_with_one_in_the_queue(jenkins):
    will_print(jenkins)
    jenkins.merges_duplicates = True
    assert start()[0].verdict == "passed"


@pytest.mark.parametrize(("fate", "verdict"), [("cancel", "cancelled"), ("forget", "passed")])
def test_a_queue_item_that_goes_away(jenkins, fate, verdict):
    will_print(jenkins)
    jenkins.add_build(JOB, result="FAILURE")
    jenkins.queue_fate = fate
    assert start()[0].verdict == verdict


def test_waiting_in_the_queue_is_bounded(jenkins):
    will_print(jenkins)
    jenkins.queue_fate = "wait"
    with pytest.raises(NoAnswerError, match="still in the queue"):
        start(timeout=0)


def test_following_is_bounded(jenkins):
    build = jenkins.add_build(JOB, result=None, building=True, console="one\ntw")
    log = io.StringIO()
    report = follow_build(f"{build.job_url}lastBuild/", timeout=0, log=log)
    assert (report.verdict, log.getvalue()) == ("unknown", "one\ntw\n")
    assert "still running" in report.findings[0].summary


def shown(*chunks):
    stream = io.StringIO()
    console = Console(stream)
    console.show(chunks)
    console.finish()
    return stream.getvalue()


def test_log_text_stays_text():
    log = b"  ::error::x\r\nsay ##[group]y\n\x1b]0;title\x07\x1b[31mred\x1b[0m\n"
    log += b"10%\r100%\r\nAPI_TOKEN=abc123\n\xff\n"
    assert shown(log) == "|   ::error::x\nsay ## [group]y\nred\n100%\nAPI_TOKEN=***\n\ufffd\n"


@given(
    st.lists(st.sampled_from(["::", "##", "[", " ", "\r", "\n", "\x1b", "\x1b[0m", NOTE, "é", "\x85"])),
    st.integers(0, 40),
)
def test_no_log_gives_a_command_wherever_it_is_split(parts, split):
    log = "".join(parts).encode()
    text = shown(log[:split], log[split:])
    assert text == shown(log)
    assert "##[" not in text
    assert all(line.isprintable() and not line.lstrip().startswith("::") for line in text.split("\n"))

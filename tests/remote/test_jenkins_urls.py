import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpulane.cli.commands.triage import triage_paths
from gpulane.model.remote import RemoteBuild, RemoteJob
from gpulane.remote.urls import NoAnswerError, triage_builds, triage_urls
from gpulane.report.triage_outputs import write_triage_folder, write_triage_junit
from gpulane.triage.scan.scanner import LARGE_LOG
from gpulane.util.errors import InputError
from support.cli import gpulane
from support.jenkins import PLUGINS, Answer, Stage, Step, branch, case, failing, suite
from support.jenkins_logs import BROKEN_TEST, EXPIRED, FINE, SILENT, TRACE

JOB = "lab/ops/fix%2Fnan"
COMMIT = "c0ffee" * 6 + "1234"


@pytest.fixture(params=PLUGINS)
def plugin(request, jenkins):
    jenkins.plugins = [request.param]
    return request.param


def parallel(**logs):
    """As in a declarative pipeline, where each branch holds a stage."""
    steps = {name: Step(log) if log == FINE else failing(log) for name, log in logs.items()}
    return Stage("Test", *(branch(name, Stage(name, step)) for name, step in steps.items()))


def triage(build):
    return triage_urls([build.url])


def told(report):
    return [(finding.verdict, finding.cause, finding.jobs) for finding in report.findings]


def test_each_branch_is_a_job_read_in_full(jenkins, plugin):
    tail = "removing a temporary file\n" * 8000
    stage = parallel(gfx90a=EXPIRED, gfx942=BROKEN_TEST + tail, b200=EXPIRED, cpu=FINE)
    report = triage(jenkins.add_build(JOB, stage, console="not to be needed\n"))
    assert told(report) == [
        ("test", "exception", ("gfx942",)),
        ("infra", "registry-auth", ("gfx90a", "b200")),
    ]
    verdicts = {job.id: job.verdict for job in report.jobs}
    assert verdicts == {"gfx90a": "infra", "gfx942": "test", "b200": "infra", "cpu": "passed"}
    evidence = report.findings[0].evidence[0]
    assert evidence.source.startswith(jenkins.url)
    assert BROKEN_TEST.splitlines()[evidence.line - 1] == evidence.text
    assert not jenkins.asked("consoleText|wfapi/log")


@pytest.mark.parametrize("path", ["pipeline-overview", "pipeline-console"])
def test_graph_view_is_found_at_its_earlier_addresses(jenkins, path):
    jenkins.plugins, jenkins.graph_view_path = ["graph-view"], path
    report = triage(jenkins.add_build(JOB, parallel(gfx942=BROKEN_TEST, b200=FINE)))
    assert told(report) == [("test", "exception", ("gfx942",))]


def test_the_command_leaves_a_report_to_publish(jenkins, tmp_path):
    stage = parallel(gfx942=BROKEN_TEST, b200=FINE)
    build = jenkins.add_build(JOB, stage, actions=[{"revision": {"pullHash": COMMIT}}])
    done = gpulane("triage", f"{build.url}console", "--out", "found", "--exit-code", "--json", cwd=tmp_path)
    assert (done.code, done.json["verdict"]) == (1, "test")
    comment = gpulane(
        "publish", "found", "--dry-run", cwd=tmp_path, env={"GITHUB_API_URL": jenkins.url}
    ).stdout
    for expected in ("KeyError: 'factor'", "gfx942", "b200", COMMIT[:7], f"({build.url}stages/log?nodeId="):
        assert expected in comment


def test_one_branch_s_outage_does_not_excuse_another(jenkins, plugin):
    stage = Stage("Test", branch("a", failing(EXPIRED)), branch("b", failing(SILENT)))
    report = triage(jenkins.add_build(JOB, stage))
    assert [finding.verdict for finding in report.findings] == ["unknown", "infra"]


def test_what_follows_from_an_outage_is_folded_into_it(jenkins, plugin):
    steps = (
        failing(EXPIRED),
        failing("", "shard failed", name="Error signal"),
        failing("Recording test results\n", "No test report files were found.", name="Archive results"),
    )
    skipped = Stage(
        "Publish", result="FAILURE" if plugin == "stage-view" else "NOT_BUILT", error=steps[0].error
    )
    report = triage(jenkins.add_build(JOB, Stage("Test", branch("a", Stage("a", *steps))), skipped))
    assert told(report) == [("infra", "registry-auth", ("a",))]


def test_an_outer_stage_s_own_failure_counts(jenkins, plugin):
    stage = Stage("Test", failing(SILENT, "script returned exit code 2"), Stage("Pull", failing(EXPIRED)))
    assert told(triage(jenkins.add_build(JOB, stage)))[0] == ("unknown", None, ("Test",))


@pytest.mark.parametrize("name", PLUGINS[:2])
def test_stages_of_one_name_are_told_apart(jenkins, name):
    jenkins.plugins = [name]
    branches = [
        branch(arch, Stage("Build", Step(FINE)), Stage("Run", step))
        for arch, step in (("gfx942", failing(BROKEN_TEST)), ("b200", Step(FINE)))
    ]
    report = triage(jenkins.add_build(JOB, Stage("Matrix", *branches)))
    assert told(report) == [("test", "exception", ("gfx942 / Run",))]


def test_a_failure_past_the_first_page(jenkins, plugin):
    branches = [branch(f"shard {n}", Step(FINE)) for n in range(130)]
    build = jenkins.add_build(JOB, Stage("Test", *branches, branch("last", failing(BROKEN_TEST))))
    jobs = () if plugin == "stage-view" else ("last",)
    assert told(triage(build)) == [("test", "exception", jobs)]


def test_without_plugins_the_console_is_read(jenkins):
    jenkins.plugins = []
    build = jenkins.add_build(JOB, Stage("Test", failing(EXPIRED)))
    report = triage(build)
    assert told(report) == [("infra", "registry-auth", ())]
    assert report.findings[0].evidence[0].source == f"{build.url}consoleFull"


@pytest.mark.parametrize("fault", [500, 403, Answer(body="<html>"), Answer(body={"status": "error"})])
def test_a_broken_plugin_gives_way_to_the_next(jenkins, fault):
    jenkins.fail("stages/tree", *[fault] * 9)
    report = triage(jenkins.add_build(JOB, parallel(a=BROKEN_TEST)))
    assert told(report) == [("test", "exception", ("a",))]
    assert "Graph View" in report.notes[0]
    assert len(jenkins.asked("stages/tree")) <= 3


def test_code_that_fails_outside_the_stages_is_not_called_infra(jenkins, plugin):
    console = f"{EXPIRED}{BROKEN_TEST}Finished: FAILURE\n"
    assert triage(jenkins.add_build(JOB, parallel(a=EXPIRED), console=console)).verdict == "test"


@pytest.mark.parametrize("result", ["FAILURE", "UNSTABLE", "SOMETHING_NEW"])
@pytest.mark.parametrize("console", ["", f"{FINE}Finished: SUCCESS\n"])
def test_a_failed_build_is_never_passed(jenkins, result, console):
    build = jenkins.add_build(JOB, parallel(a=FINE), result=result, console=console)
    assert triage(build).verdict == "unknown"


def test_a_passed_build_shows_what_it_tolerated(jenkins):
    report = triage(jenkins.add_build(JOB, parallel(a=BROKEN_TEST, b=FINE), result="SUCCESS"))
    assert report.verdict == "passed"
    assert [(finding.blocking, finding.labels) for finding in report.findings] == [(False, ("advisory",))]


@pytest.mark.parametrize(("log", "verdict"), [(FINE, "unknown"), (EXPIRED, "unknown"), (BROKEN_TEST, "test")])
def test_a_running_build_says_so(jenkins, plugin, log, verdict):
    stages = parallel(a=log), Stage("More", Step("working\n", "RUNNING"))
    report = triage(jenkins.add_build(JOB, *stages, result=None, building=True))
    assert report.verdict == verdict
    assert "lab/ops/fix/nan #1 is still running" in [finding.summary for finding in report.findings]


@pytest.mark.parametrize(
    ("log", "running", "verdict"), [(EXPIRED, 1, "infra"), (EXPIRED, 2, "unknown"), (FINE, 1, "unknown")]
)
def test_a_build_that_triages_itself(jenkins, monkeypatch, log, running, verdict):
    post = [Stage(f"Post {n}", Step("", "RUNNING")) for n in range(running)]
    build = jenkins.add_build(JOB, parallel(a=log), *post, result=None, building=True)
    monkeypatch.setenv("BUILD_URL", build.url)
    assert triage(build).verdict == verdict


@pytest.mark.parametrize("result", ["ABORTED", "NOT_BUILT"])
def test_a_superseded_build_is_cancelled(jenkins, plugin, result):
    stage = Stage("Test", Step(SILENT, "ABORTED"))
    report = triage(
        jenkins.add_build(JOB, stage, result=result, console=f"Superseded by #2\nFinished: {result}\n")
    )
    assert [(finding.verdict, finding.summary) for finding in report.findings] == [
        ("cancelled", "Superseded by #2")
    ]


def test_what_an_abort_leaves_behind_is_no_failure(jenkins, plugin):
    killed = "===== test session starts =====\nSending interrupt signal to process\nTerminated\n"
    no_report = "No test report files were found. Configuration error?"
    steps = Step(killed, "ABORTED", "script returned exit code 143"), failing("", no_report, name="Archive")
    console = f"Aborted by Ada\n{killed}{no_report}\nFinished: ABORTED\n"
    build = jenkins.add_build(JOB, Stage("Test", *steps, result="ABORTED"), result="ABORTED", console=console)
    assert [finding.summary for finding in triage(build).findings] == ["Aborted by Ada"]


def test_a_branch_stopped_by_another_s_failure_is_no_finding(jenkins, plugin):
    stage = Stage("Test", branch("a", failing(BROKEN_TEST)), branch("b", Step(SILENT, "ABORTED")))
    assert [finding.verdict for finding in triage(jenkins.add_build(JOB, stage)).findings] == ["test"]


@pytest.mark.parametrize("others", [(), (Stage("Pull", failing(EXPIRED)),)])
def test_a_time_out_is_neither_cancelled_nor_infra(jenkins, others):
    console = (
        f"{SILENT}Cancelling nested steps due to timeout\nTimeout has been exceeded\nFinished: ABORTED\n"
    )
    hung = Stage("Test", Step(SILENT, "ABORTED"))
    report = triage(jenkins.add_build(JOB, *others, hung, result="ABORTED", console=console))
    assert report.verdict in ("test", "unknown")
    assert "time" in report.findings[0].summary.lower()


def test_a_lost_agent_that_only_the_stage_s_error_names(jenkins):
    jenkins.plugins = ["stage-view"]
    stage = Stage(
        "Test", Step(SILENT), result="FAILURE", error="hudson.remoting.ChannelClosedException: gone"
    )
    report = triage(jenkins.add_build(JOB, stage))
    assert told(report) == [("infra", "agent-lost", ("Test",))]
    assert report.findings[0].evidence[0].line == 0


@pytest.mark.parametrize("log", [SILENT, BROKEN_TEST])
def test_the_test_report_explains_an_unstable_stage(jenkins, plugin, log):
    stage = Stage("Test", Step(log), Step("Recording test results\n", "UNSTABLE", name="Archive results"))
    build = jenkins.add_build(JOB, stage, result="UNSTABLE")
    cases = [
        case("test_scale", "REGRESSION", "KeyError: 'factor'", TRACE),
        case("a", "FIXED"),
        case("b", "SKIPPED"),
    ]
    build.suites = [suite(*cases, stage=stage)]
    report = triage(build)
    assert told(report) == [("test", "exception", ("Test",))]
    assert (report.counts.passed, report.counts.failed, report.counts.skipped) == (1, 1, 1)


def test_the_test_report_of_a_job_without_stages(jenkins):
    failed = case("test_scale", "FAILED", "KeyError: 'factor'", TRACE)
    build = jenkins.add_build(JOB, result="UNSTABLE", suites=[suite(failed)])
    assert told(triage(build)) == [("test", "exception", ())]


def test_gpulane_s_own_junit_keeps_its_verdict_without_its_types(jenkins):
    full = "OSError: [Errno 28] No space left on device"
    cases = (
        case("infra/disk-full 12ab", "FAILED", full, classname="gpulane"),
        case("t", "FAILED", f"Did not run: {full}"),
    )
    stage = Stage("Report", Step("Recording test results\n", "UNSTABLE", name="Archive results"))
    build = jenkins.add_build(JOB, stage, result="UNSTABLE")
    build.suites = [suite(*cases, stage=stage)]
    assert {(finding.verdict, finding.cause) for finding in triage(build).findings} == {
        ("infra", "disk-full")
    }


@pytest.mark.parametrize("path", ["testReport", "stages/log", "consoleText"])
def test_what_cannot_be_read_keeps_the_verdict_from_infra(jenkins, path):
    build = jenkins.add_build(JOB, parallel(a=EXPIRED))
    assert triage(build).verdict == "infra"
    jenkins.fail(path, *[500] * 9)
    report = triage(build)
    assert report.verdict == "unknown"
    assert "could not be read" in report.findings[0].summary


def test_passing_faults_are_ridden_out(jenkins, plugin):
    build = jenkins.add_build(JOB, parallel(a=BROKEN_TEST, b=EXPIRED))
    expected = triage(build)
    jenkins.fail("/1/api/json", 503, 502, "drop")
    jenkins.fail("tree|nodes/$|describe", 429, "cut")
    jenkins.fail("/log", "cut", 504, "drop")
    assert triage(build) == expected


def test_an_unreachable_controller_is_not_infra(jenkins, monkeypatch):
    monkeypatch.setenv("GPULANE_RETRY_SECONDS", "0")
    jenkins.fail("api/json", 503)
    with pytest.raises(NoAnswerError, match="HTTP 503") as caught:
        triage(jenkins.add_build(JOB))
    assert caught.value.exit_code == 4


def test_last_build_is_settled_once(jenkins):
    jenkins.add_build(JOB, parallel(a=BROKEN_TEST))
    jenkins.add_build(JOB, result="SUCCESS")
    assert triage_urls([f"{jenkins.job_url(JOB)}lastFailedBuild/console"]).verdict == "test"
    assert len(jenkins.asked("lastFailedBuild")) == 1


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("job/ops/", "names a job, not a build"),
        ("job/ops/9/", "no such build"),
        ("logs/a.txt", "not a Jenkins build"),
    ],
)
def test_wrong_urls(jenkins, path, message):
    with pytest.raises(InputError, match=message):
        triage_urls([jenkins.url + path])


@pytest.mark.parametrize(
    ("actions", "commit"),
    [
        ([{"lastBuiltRevision": {"SHA1": "merge"}}, {"revision": {"pullHash": COMMIT}}], COMMIT),
        ([{"revision": {"hash": COMMIT}}], COMMIT),
        ([{"lastBuiltRevision": {"SHA1": COMMIT}}] * 2, COMMIT),
        ([{"lastBuiltRevision": {"SHA1": "library"}}, {"lastBuiltRevision": {"SHA1": COMMIT}}], None),
    ],
)
def test_the_commit(jenkins, tmp_path, actions, commit):
    write_triage_folder(triage(jenkins.add_build(JOB, result="SUCCESS", actions=actions)), tmp_path / "out")
    assert json.loads((tmp_path / "out/report.json").read_text())["commit"] == commit


def test_a_job_whose_url_looks_like_a_pull_request_s(jenkins):
    assert triage(jenkins.add_build("pull", result="SUCCESS")).verdict == "passed"


def test_urls_and_files_together(jenkins, tmp_path):
    (tmp_path / "local.log").write_text(BROKEN_TEST)
    first, second = (jenkins.add_build(name, parallel(a=EXPIRED)) for name in ("one", "two"))
    inputs = [first.url, "local.log", second.url, f"{first.url}console"]
    report = triage_paths(inputs, config=None, junit=tmp_path / "found.xml", explain=False)
    assert told(report) == [
        ("test", "exception", ()),
        ("infra", "registry-auth", ("one #1 / a", "two #1 / a")),
    ]
    write_triage_junit(report, tmp_path / "found.xml")
    assert "registry-auth" in (tmp_path / "found.xml").read_text()


def test_a_log_is_streamed(jenkins):
    build = jenkins.add_build(JOB, parallel(a=BROKEN_TEST))
    triage(build)  # loads the rules

    def peak_for(size):
        body = (b"." * 1023 + b"\n") * (size // 1024) + BROKEN_TEST.encode()
        jenkins.fail("stages/log", Answer(body=body))
        tracemalloc.start()
        try:
            assert triage(build).findings[0].evidence[0].line > size // 1024
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # LARGE_LOG is read ahead, to choose how to scan. Beyond that, size must cost no memory.
    shorter = peak_for(2 * LARGE_LOG)
    assert peak_for(6 * LARGE_LOG) < shorter + LARGE_LOG / 2


ENDINGS = st.sampled_from(["passed", "failed", "unstable", "cancelled", "running", "skipped"])
LOGS = st.sampled_from([BROKEN_TEST, EXPIRED, FINE, SILENT, ""])


@settings(max_examples=150)
@given(ENDINGS, st.lists(st.tuples(ENDINGS, LOGS), max_size=4))
def test_the_engine_s_result_bounds_the_verdict(ending, outcomes):
    jobs = tuple(
        RemoteJob(name=f"job {n}", ending=own, url=f"log {n}", read_log=lambda log=log: [log.encode()])
        for n, (own, log) in enumerate(outcomes)
    )
    report = triage_builds([RemoteBuild(name="run", ending=ending, url="run", jobs=jobs)])
    assert (report.verdict == "passed") == (ending == "passed")
    if report.verdict == "infra":
        assert all(log == EXPIRED for own, log in outcomes if own in ("failed", "unstable"))


@pytest.mark.parametrize("label", ["Shell Script", "Compare the outputs"])
@pytest.mark.parametrize(
    "logs", [(EXPIRED, SILENT), (SILENT, EXPIRED), (EXPIRED, "")], ids=["after", "before", "mute"]
)
def test_one_command_s_outage_does_not_excuse_another(jenkins, plugin, logs, label):
    build = jenkins.add_build(JOB, Stage("Test", *(failing(log, name=label) for log in logs)))
    assert [finding.verdict for finding in triage(build).findings] == ["unknown", "infra"]


@pytest.mark.parametrize(("first", "verdict"), [((SILENT,), "unknown"), ((), "infra")])
def test_a_lost_agent_excuses_only_what_failed_with_it_or_after_it(jenkins, plugin, first, verdict):
    lost = "hudson.remoting.ChannelClosedException: gone"
    steps = (*map(failing, first), failing(f"{SILENT}{lost}\n", lost), failing("", lost))
    assert triage(jenkins.add_build(JOB, Stage("Test", *steps))).verdict == verdict


def test_a_command_that_met_the_outage_twice_is_infra(jenkins, plugin):
    build = jenkins.add_build(JOB, Stage("Test", failing(EXPIRED), failing(EXPIRED)))
    assert triage(build).verdict == "infra"


def test_the_summary_names_jobs_that_have_no_target(jenkins, tmp_path):
    write_triage_folder(triage(jenkins.add_build(JOB, parallel(a=BROKEN_TEST, b=FINE))), tmp_path)
    assert (
        "| Job | Verdict | Tests | Time |\n|---|---|---|--:|\n| a | **test** |"
        in (tmp_path / "summary.md").read_text()
    )

"""Real ctest, and a real GoogleTest binary."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support.cli import gpulane, write_files
from support.gpus import NvidiaHost
from support.runs import run
from support.services import unavailable

CASES = r"""
#include <gtest/gtest.h>
#include <csignal>
#include <fstream>
static bool polluted;
static bool Asked(const char* name) { return getenv(name) != nullptr; }
TEST(Math, Adds) { printf("no line end"); }
TEST(Math, Fails) { EXPECT_EQ(1 + 1, 3); }
TEST(Math, Skips) { GTEST_SKIP() << "no fp8"; }
TEST(Math, DISABLED_Later) { FAIL(); }
TEST(Math, Crashes) { raise(SIGSEGV); }
TEST(Math, Exits) { exit(0); }
TEST(Order, Pollutes) { polluted = true; }
TEST(Order, Victim) { EXPECT_FALSE(polluted); }
TEST(Order, Last) { raise(SIGKILL); }
TEST(Flaky, Once) { bool ran = std::ifstream("ran").good(); std::ofstream("ran") << 1; EXPECT_TRUE(ran); }
struct Sizes : testing::TestWithParam<int> {};
TEST_P(Sizes, Fit) { EXPECT_LT(GetParam(), 100); }
INSTANTIATE_TEST_SUITE_P(All, Sizes, testing::Range(0, 8));
struct Shared : testing::Test { static void SetUpTestSuite() { if (Asked("BAD_SETUP")) abort(); } };
TEST_F(Shared, Uses) {}
TEST(Tail, Passes) {}
int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  auto& listeners = testing::UnitTest::GetInstance()->listeners();
  if (Asked("SILENT")) delete listeners.Release(listeners.default_result_printer());
  int status = RUN_ALL_TESTS();
  return Asked("LEAK") && !GTEST_FLAG_GET(list_tests) ? 23 : status;
}
"""
CMAKE = """
    cmake_minimum_required(VERSION 3.20)
    project(sample NONE)
    enable_testing()
    macro(case name command)
      add_test(NAME "${name}" COMMAND sh -c "${command}")
      set_tests_properties("${name}" PROPERTIES LABELS gpu ${ARGN})
    endmacro()
    case(other-label false LABELS slow)
    case(query "test -f db" FIXTURES_REQUIRED db)
    case(up "touch db" FIXTURES_SETUP db)
    case(down "rm db" FIXTURES_CLEANUP db)
    case(bad-up false FIXTURES_SETUP bad)
    case(needs-bad true FIXTURES_REQUIRED bad)
    case(read "test -f written" DEPENDS write)
    case(write "touch written")
    case(will-fail false WILL_FAIL ON)
    case(skips "exit 77" SKIP_RETURN_CODE 77)
    case(disabled false DISABLED ON)
    case("a b+c" "echo FAILED" FAIL_REGULAR_EXPRESSION FAILED)
    case(flaky "test -f ran || ! touch ran" RUN_SERIAL ON)
    case(aborts-once "test -f aborted || (touch aborted && kill -ABRT $$)" RESOURCE_LOCK gpu)
    case(slow "sleep 600" TIMEOUT 0.1)
    add_test(NAME missing COMMAND no-such-program)
    set_tests_properties(missing PROPERTIES LABELS gpu)
"""


def require(is_there, name):
    if not is_there:
        unavailable(f"{name} is not installed; run scripts/services")


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    require(Path("/usr/include/gtest/gtest.h").exists() and shutil.which("g++"), "GoogleTest")
    folder = tmp_path_factory.mktemp("gtest")
    (folder / "cases.cc").write_text(CASES)
    subprocess.run(["g++", "cases.cc", "-o", "ops_test", "-lgtest", "-pthread"], cwd=folder, check=True)
    return folder / "ops_test"


def config(keys):
    return {"gpulane.toml": f"version = 1\n[target.cpu]\n[suite.cpp]\n{keys}\n"}


def run_gtest(root, binary, keys, *args):
    """The binary appears in set-up, after the plan was made."""
    setup = f'setup = "mkdir -p build && cp {binary} build/"'
    return run(root, config(f'gtest = "build/*_test"\n{setup}\n{keys}'), *args)


def finding_of(result, name):
    return next(one for one in result.findings if any(test.endswith(name) for test in one["tests"]))


def test_googletest_case_by_case(tmp_path, binary):
    result = run_gtest(tmp_path, binary, "")
    assert {name: outcome for name, outcome in result.outcomes.items() if outcome != "passed"} == {
        **dict.fromkeys(
            ("Math.Fails", "Math.Crashes", "Math.Exits", "Order.Victim", "Order.Last"), "failure"
        ),
        **dict.fromkeys(("Math.Skips", "Math.DISABLED_Later"), "skipped"),
        "Flaky.Once": "flakyFailure",
    }
    assert len(result.outcomes) == 20
    assert [finding_of(result, name)["cause"] for name in ("Fails", "Crashes")] == ["assertion", "crash"]
    victim = finding_of(result, "Victim")
    assert "order-dependent" in victim["labels"]
    assert victim["repro"] == "./build/ops_test --gtest_filter=Order.Pollutes:Order.Victim"
    assert run(tmp_path, {}, "--resume").outcomes == result.outcomes


def test_failures_outside_cases_block_and_cost_no_other_case(tmp_path, binary):
    keys = (
        'args = ["--gtest_filter=Shared.*:Tail.*:Math.Adds"]\nenv = { BAD_SETUP = 1, LEAK = 1 }\nretries = 0'
    )
    result = run_gtest(tmp_path, binary, keys)
    assert result.outcomes == {
        "Math.Adds": "passed",
        "Shared.Uses": "failure",
        "Tail.Passes": "passed",
        "build.ops_test": "error",
    }
    assert any("status 23" in r["failure"]["message"] for r in result.records("result") if "failure" in r)


def test_a_binary_with_its_own_printer_is_judged_by_its_report(tmp_path, binary):
    keys = 'args = ["--gtest_filter=Math.Adds:Math.Fails:Math.Skips"]\nenv = { SILENT = 1 }'
    expected = {"Math.Adds": "passed", "Math.Fails": "failure", "Math.Skips": "skipped"}
    assert run_gtest(tmp_path, binary, keys).outcomes == expected


def test_shards_share_the_cases_and_must_agree_on_them(tmp_path, binary):
    keys = 'args = ["--gtest_filter=All/*"]\nshards = 2'
    result = run_gtest(tmp_path, binary, keys)
    assert (result.verdict, len(result.outcomes), len(result.records("result"))) == ("passed", 8, 8)
    assert [len(listing["dealt"]) for listing in result.records("listing")] == [4, 4]

    grows = f'setup = "mkdir -p more && cp {binary} more/$(ls more | wc -l)_test"'
    result = run(tmp_path, config(f'gtest = "more/*_test"\n{grows}\n{keys}'))
    assert any("list different tests" in one["summary"] and one["blocking"] for one in result.findings)


def test_history_gives_the_plan_each_cases_time(tmp_path, binary):
    run_gtest(tmp_path, binary, 'args = ["--gtest_filter=All/*"]\nshards = 2')
    origin = ("--commit", "a" * 40, "--branch", "main")
    assert gpulane("history", "add", "gpulane-results", "--history", "past", *origin, cwd=tmp_path).code == 0
    first, second = gpulane("plan", "--json", "--history", "past", cwd=tmp_path).json["jobs"]
    assert "build/ops_test::All/Sizes.Fit/7" in first["test_seconds"]
    assert (first["timed"], second["timed"], "test_seconds" in second) == (True, True, False)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('gtest = "build/*"', "No program matches"),
        ('gtest = "/bin/true"', "no GoogleTest"),
        ('ctest = "."', "no test"),
    ],
)
def test_nothing_to_run_is_not_green(tmp_path, keys, said):
    require(shutil.which("ctest"), "ctest")
    result = run(tmp_path, config(keys))
    assert result.verdict == "unknown"
    assert said in result.findings[0]["summary"]


def test_ctest_keeps_its_own_meaning(tmp_path):
    require(shutil.which("ctest"), "ctest")
    write_files(tmp_path, {"CMakeLists.txt": CMAKE})
    keys = 'ctest = "build"\nsetup = "cmake -B build"\nargs = ["-L", "gpu"]\nshards = 2\nworkers = 2'
    result = run(tmp_path, config(keys))
    assert result.outcomes == {
        **dict.fromkeys(("query", "up", "down", "read", "write", "will-fail"), "passed"),
        **dict.fromkeys(("bad-up", "a b+c", "aborts-once", "slow"), "failure"),
        **dict.fromkeys(("needs-bad", "missing"), "error"),
        **dict.fromkeys(("skips", "disabled"), "skipped"),
        "flaky": "flakyFailure",
    }
    assert [finding_of(result, name)["cause"] for name in ("aborts-once", "slow")] == ["crash", "timeout"]
    dealt = [item for listing in result.records("listing") for item in listing["dealt"]]
    assert sum(item["exclusive"] for item in dealt) == 2
    repro = finding_of(result, "a b+c")["repro"]
    again = subprocess.run(repro, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert "1 tests failed out of 1" in again.stdout


def test_each_new_kind_sees_only_the_gpus_that_it_has_leased(tmp_path, binary):
    require(shutil.which("ctest"), "CMake")
    note = 'echo "$CUDA_VISIBLE_DEVICES" >'
    files = {
        "gpulane.toml": """
            version = 1
            [target.h100]
            [suite.scripts]
            script = "qa/*.sh"
            override = [{ paths = "wide.sh", gpus = 3 }]
            [suite.ctest]
            ctest = "b"
            gpus = 2
            [suite.gtest]
            gtest = "wrapped"
            args = ["--gtest_filter=Tail.*"]
        """,
        "qa/narrow.sh": f"{note} narrow.seen",
        "qa/wide.sh": f"{note} wide.seen",
        "b/CTestTestfile.cmake": "add_test(one sh ../ctest.sh)",
        "ctest.sh": f"{note} ../ctest.seen",
        "wrapped": f'#!/bin/sh\n{note} gtest.seen\nexec {binary} "$@"',
    }
    (write_files(tmp_path, files) / "wrapped").chmod(0o755)
    result = run(tmp_path, {}, env=NvidiaHost(tmp_path / "host", 4).env)
    assert list(result.outcomes.values()) == ["passed"] * 4
    seen = {path.stem: len(path.read_text().replace(",", " ").split()) for path in tmp_path.glob("*.seen")}
    assert seen == {"narrow": 1, "wide": 3, "ctest": 2, "gtest": 1}

import pytest

from gpulane.run.suites.unrun_tests import dropped_result, unrun_tests

FUNCTION = "def test_a(): assert 0\n"
CLASS = "class Ops(unittest.TestCase):\n    def test_a(self): assert 0\n"
MAIN = "if __name__ == '__main__':\n    "


@pytest.mark.parametrize(
    "source",
    [
        FUNCTION,
        CLASS,
        "class TestOps:\n    async def test_a(self): pass",
        f"assert torch.cuda.is_available()\n{FUNCTION}",
        f"{FUNCTION}def main(): test_a()",
        f"{CLASS}def main(): unittest.main()",
        f"{FUNCTION}{MAIN}pass",
        f"{FUNCTION}def main(): dist.init_process_group()\n{MAIN}main()",
        f"{CLASS}instantiate_device_type_tests(Ops, globals())",
        f"if HAS_GPU:\n    {FUNCTION}",
    ],
)
def test_tests_that_nothing_calls(source):
    assert unrun_tests(source.encode())


@pytest.mark.parametrize(
    "source",
    [
        "print('no tests')",
        f"{FUNCTION}test_a()",
        f"{FUNCTION}def main(): test_a()\n{MAIN}main()",
        f"{FUNCTION}{MAIN}mp.spawn(test_a)",
        f"{CLASS}{MAIN}unittest.main()",
        f"{CLASS}def main(): unittest.main()\n{MAIN}main()",
        f"{CLASS}{MAIN}run_tests()",
        f"{FUNCTION}{MAIN}sys.exit(pytest.main([__file__]))",
        f"{FUNCTION}{MAIN}globals()[sys.argv[1]]()",
        f"def test_loader(): pass\ndef main(): assert train() < 1\n{MAIN}main()",
        f"def case(f): ALL.append(f)\n@case\n{FUNCTION}{MAIN}[f() for f in ALL]",
    ],
)
def test_scripts_that_run_their_tests_or_check_something_else(source):
    assert not unrun_tests(source.encode())


@pytest.mark.parametrize(
    ("source", "is_dropped"),
    [
        (f"{MAIN}pytest.main([__file__, '-v'])", True),
        (f"def main(): pytest.main()\n{MAIN}main()", True),
        (f"{MAIN}unittest.main(verbosity=2, exit=False)", True),
        (f"{MAIN}sys.exit(pytest.main([__file__]))", False),
        (f"def main(): return pytest.main()\n{MAIN}raise SystemExit(main())", False),
        (f"def debug(): pytest.main()\n{MAIN}unittest.main()", False),
    ],
)
def test_a_runner_whose_result_is_dropped(source, is_dropped):
    assert bool(dropped_result(source.encode())) == is_dropped

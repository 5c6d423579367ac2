import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpulane.cli import options
from gpulane.cli.options import argument, option
from gpulane.util.errors import InputError

if TYPE_CHECKING:
    from gpulane.investigate.options import BisectRequest

DEFAULT_OUT = Path("gpulane-bisect")


def bisect(
    test: Annotated[str | None, argument("TEST", "A node id, a test file, or a suite's script.")] = None,
    good: Annotated[str | None, option("A", "A step that passes.  [default: the first of a list]")] = None,
    bad: Annotated[
        str | None, option("B", "A step that fails.  [default: HEAD, or the last of a list]")
    ] = None,
    checkout: Annotated[Path | None, option("DIR", "Bisect this checkout of a dependency.")] = None,
    overlay: Annotated[
        str | None,
        option("PACKAGE", "Copy each commit's sources over this installed package, with no build."),
    ] = None,
    keep: Annotated[
        list[str] | None, option("PATH", "Use this path's current content at every commit. May be repeated.")
    ] = None,
    package: Annotated[str | None, option("NAME", "The package whose --versions are bisected.")] = None,
    versions: Annotated[str | None, option("V1,V2,...", "Bisect these versions, oldest first.")] = None,
    images: Annotated[str | None, option("I1,I2,...", "Bisect these images, oldest first.")] = None,
    repeat: Annotated[
        int | None, option("N", "How many passes make a step good.  [default: more for a flaky test]", min=1)
    ] = None,
    target: options.SearchTarget = None,
    suite: options.SearchSuite = None,
    python: options.Python = None,
    timeout: options.Timeout = None,
    out: Annotated[Path, option("DIR", "The folder for each step's results.")] = DEFAULT_OUT,
    resume: Annotated[Path | None, option("DIR", "Continue the bisection in this folder.")] = None,
    config: options.Config = None,
    json: options.Json = False,
) -> None:
    """Find the first commit, version or image at which a test fails."""
    from gpulane.investigate.answers import print_answer
    from gpulane.investigate.bisect import command
    from gpulane.investigate.options import BisectRequest, TestSelector

    sought = TestSelector(
        test=test or "",
        folder=os.getcwd(),
        config=str(config) if config else None,
        target=target,
        suite=suite,
        python=python,
        timeout=timeout,
    )
    request = BisectRequest(
        sought=sought,
        good=good,
        bad=bad,
        checkout=os.path.abspath(checkout) if checkout else None,
        overlay=overlay,
        keep=tuple(keep or ()),
        package=package,
        versions=_listed(versions),
        images=_listed(images),
        repeat=repeat,
    )
    if resume:
        if request != BisectRequest(sought=TestSelector(test="", folder=sought.folder), repeat=repeat):
            raise InputError("--resume DIR goes on as the bisection began; only --repeat can be changed")
        answer, exit_code = command.resume(resume, repeat)
    else:
        _check(request)
        answer, exit_code = command.bisect(request, out)
    print_answer(answer, as_json=json)
    raise typer.Exit(exit_code)


def _listed(text: str | None) -> tuple[str, ...]:
    return tuple((text or "").replace(",", " ").split())


def _check(request: "BisectRequest") -> None:
    if not request.sought.test:
        raise InputError("name the test that fails: gpulane bisect TEST --good A --bad B")
    if bool(request.package) != bool(request.versions):
        raise InputError("--package and --versions go together: --package torch --versions 2.5.1,2.6.0")
    of_commits = request.checkout or request.overlay or request.keep
    if sum(map(bool, (request.versions, request.images, of_commits))) > 1:
        raise InputError("bisect one thing: --versions, --images, or commits (--checkout, --overlay, --keep)")
    if request.keep and request.checkout:
        raise InputError("--keep is not needed with --checkout, which leaves the project's own files alone")

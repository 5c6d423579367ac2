"""Looks at a project, and drafts its gpulane.toml."""

import glob
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpulane.config.loading import parse_project
from gpulane.init import file_kinds
from gpulane.init.cmake import CMakeTests, cmake_tests
from gpulane.init.file_kinds import Sources
from gpulane.init.templates import render
from gpulane.plan.discovery import Finder
from gpulane.plan.pytest_settings import read_settings
from gpulane.util.errors import InputError
from gpulane.util.files import read_text

_VENDORED = ("third_party", "third-party", "3rdparty", "thirdparty", "vendor", "extern", "external")
# Folders at the top whose test files are not what a project's CI runs.
_ASIDE = re.compile(r"(?:doc|example|sample|tutorial|demo|blog|notebook|benchmark|tool|script)s?|bench|build")
_DISTRIBUTED = re.compile(r"(?:^|.*?/)(?:distributed|multi[-_]?gpu)(?:[-_]tests?)?(?=/)")
_MOST_FOLDERS = 5
_LEAST_SCRIPT_SHARE = 0.25
_IMAGES = {"amd": "rocm", "nvidia": "cuda", "cpu": "cpu"}
_EXAMPLE_TARGETS = ("gfx942", "b200")
_REQUIREMENTS = re.compile(r"(?:(?:dev|tests?)[-_])?requirements(?:[-_](?:dev|tests?))?\.txt")
_COMPILES = re.compile(r"cpp_extension|ext_modules|scikit.build|mesonpy")


@dataclass(frozen=True, kw_only=True)
class SuiteGuess:
    name: str
    key: str = "paths"  # or "script"
    paths: list[str]
    exclude: Sequence[str] = ()
    distributed: bool = False
    torchrun: Sequence[str] = ()  # patterns of the files that expect a launcher
    manual: bool = False


@dataclass(frozen=True, kw_only=True)
class ProjectLayout:
    files: int  # of tests
    suites: list[SuiteGuess]
    gpu_markers: list[str]
    left_out: list[str]  # other projects' tests, and those of documents, examples, tools and source folders
    cmake: CMakeTests | None
    package: bool
    compiled: bool
    dockerfile: str | None
    setup: str  # a command that installs what the tests may need


@dataclass(frozen=True, kw_only=True)
class _Target:
    name: str
    arch: str | None  # where the name cannot say it
    image: str
    chosen: bool


def survey_project(root: Path) -> ProjectLayout:
    recipes = _text(root / "setup.py") + _text(root / "pyproject.toml")
    package = (root / "setup.py").is_file() or "[project]" in recipes or "[build-system]" in recipes
    paths, sources, aside = _find_tests(root)
    # Python packages use CMake too, but only to build.
    cmake = None if package and sources else _cmake_tests(root)
    if cmake and not _uses_pytest(root, sources):  # ctest runs them, with the paths of what it built
        aside += sorted({file.rpartition("/")[0] or file for file in sources})
        paths, sources = [], {}
    suites = _pytest_suites(paths, sources, aside) + _script_suites(sources)
    dockerfiles = sorted(path for place in (".", "docker") for path in root.glob(f"{place}/*Dockerfile*"))
    return ProjectLayout(
        files=len(sources),
        suites=suites if sources or cmake else [SuiteGuess(name="tests", paths=["tests"])],
        gpu_markers=file_kinds.gpu_markers(sources),
        left_out=_patterns(aside),
        cmake=cmake,
        package=package,
        compiled=bool(_COMPILES.search(recipes)),
        dockerfile=dockerfiles[0].relative_to(root).as_posix() if dockerfiles else None,
        setup=_setup_command(root),
    )


def _pytest_suites(paths: list[str], sources: Sources, aside: list[str]) -> list[SuiteGuess]:
    scripts = file_kinds.scripts(sources)
    wide = {file: folder for file in sources if (folder := _distributed_folder(file))}
    plain = sources.keys() - scripts - wide.keys()
    if scripts:
        paths = file_kinds.fewest_paths(plain, [*scripts, *wide])
    paths = [path for path in paths if any(_is_under(file, path) for file in plain)]
    apart = (*aside, *sorted(set(wide.values())))
    exclude = _patterns([folder for folder in apart if any(_is_under(folder, path) for path in paths)])
    suites = [SuiteGuess(name="tests", paths=paths, exclude=exclude)] if paths else []
    if files := sorted(wide.keys() - scripts):
        mixed = scripts & wide.keys()
        own = file_kinds.fewest_paths(files, sources) if mixed else sorted({wide[file] for file in files})
        suites += [
            SuiteGuess(name="distributed", paths=own, distributed=True, torchrun=_ranked(files, sources))
        ]
    return suites


def _script_suites(sources: Sources) -> list[SuiteGuess]:
    scripts, suites = file_kinds.scripts(sources), []
    for name, distributed in (("scripts", False), ("distributed-scripts", True)):
        if files := sorted(file for file in scripts if bool(_distributed_folder(file)) == distributed):
            patterns, others = file_kinds.script_patterns(files, sources)
            guess = SuiteGuess(
                name=name,
                key="script",
                paths=patterns,
                exclude=_patterns(others),
                distributed=distributed,
                torchrun=_ranked(files, sources) if distributed else (),
                # A few scripts among many pytest files are what people run by hand.
                manual=len(scripts) < _LEAST_SCRIPT_SHARE * len(sources),
            )
            suites.append(guess)
    return suites


def _ranked(files: Sequence[str], sources: Sources) -> list[str]:
    return _patterns([file for file in files if file_kinds.needs_torchrun(sources[file])])


def _cmake_tests(root: Path) -> CMakeTests | None:
    lists = sorted(root.glob("test*/**/CMakeLists.txt"))
    return cmake_tests(_text(root / "CMakeLists.txt"), list(map(_text, lists)))


def draft_config(survey: ProjectLayout, architectures: Sequence[str], branch: str) -> bytes:
    chosen = list(dict.fromkeys(architectures)) or ["cpu"]
    examples = () if architectures else _EXAMPLE_TARGETS
    targets = [_target(name, chosen=name in chosen) for name in (*chosen, *examples)]
    return render("gpulane.toml", {"survey": survey, "targets": targets, "branch": branch}).encode()


def submodules(folder: Path) -> list[str]:
    return re.findall(r"^\s*path\s*=\s*(.+?)\s*$", _text(folder / ".gitmodules"), re.MULTILINE)


def _setup_command(root: Path) -> str:
    found = (*root.glob("*.txt"), *root.glob("requirements/*.txt"))
    lists = sorted(path.relative_to(root).as_posix() for path in found if _REQUIREMENTS.fullmatch(path.name))
    return " ".join(["pip install pytest", *(f"-r {name}" for name in lists)])


def _target(architecture: str, *, chosen: bool) -> _Target:
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", architecture).strip("-")
    table = f"version = 1\n[target.{json.dumps(name)}]\narch = {json.dumps(architecture)}"
    (target,) = parse_project(table, "--target").targets.values()
    return _Target(
        name=name,
        arch=None if name == architecture else architecture,
        image=_IMAGES[target.arch.vendor if target.arch else "cpu"],
        chosen=chosen,
    )


def _find_tests(root: Path) -> tuple[list[str], Sources, list[str]]:
    """Returns where the project's own tests start, their files, and the folders of tests to leave out."""
    finder = Finder(root, ["."])
    patterns = read_settings(root, [root], ()).testpaths
    named = [path for pattern in patterns for path in sorted(glob.glob(pattern, root_dir=root))]
    found = {PurePosixPath(path).as_posix(): finder.find(path) for path in named}
    if files := sorted({file.path for own in found.values() for file in own}):
        return list(found), {file: _text(root / file) for file in files}, []
    everything = [file.path for file in finder.find(".")]
    vendored = [
        folder
        for folder in dict.fromkeys((*_VENDORED, *submodules(root)))
        if any(_is_under(file, folder) for file in everything)
    ]
    files = [file for file in everything if not any(_is_under(file, folder) for folder in vendored)]
    aside = sorted({top for file in files if _ASIDE.fullmatch(top := file.partition("/")[0])})
    if own := [file for file in files if file.partition("/")[0] not in aside]:
        files, vendored = own, [*vendored, *aside]
    sources = {file: _text(root / file) for file in files}
    strays = file_kinds.strays(sources)
    vendored += file_kinds.fewest_paths(strays, files)
    sources = {file: text for file, text in sources.items() if file not in strays}
    folders = sorted({file.partition("/")[0] if "/" in file else "." for file in sources})
    return ["."] if "." in folders or len(folders) > _MOST_FOLDERS else folders, sources, vendored


def _uses_pytest(root: Path, files: Sources) -> bool:
    """Tells whether pytest is how the project runs its Python tests, which may as well be scripts."""
    folders = {folder for file in files for folder in PurePosixPath(file).parents}
    if any((root / folder / name).is_file() for folder in folders for name in ("conftest.py", "pytest.ini")):
        return True
    return 2 * sum("import pytest" in text for text in files.values()) > len(files)


def _distributed_folder(file: str) -> str | None:
    return found[0] if (found := _DISTRIBUTED.match(file)) else None


def _patterns(folders: Sequence[str]) -> list[str]:
    return ["/" + re.sub(r"[][*]", "?", folder) for folder in folders]


def _is_under(path: str, folder: str) -> bool:
    return PurePosixPath(path).is_relative_to(folder)


def _text(path: Path) -> str:
    with suppress(InputError):
        return read_text(path)
    return ""

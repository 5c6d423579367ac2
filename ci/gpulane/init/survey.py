"""Looks at a project, and drafts its gpulane.toml."""

import glob
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpulane.config.loading import parse_project
from gpulane.init.templates import render
from gpulane.plan.discovery import Finder
from gpulane.plan.pytest_settings import read_settings
from gpulane.util.errors import InputError
from gpulane.util.files import read_text

_VENDORED = ("third_party", "third-party", "3rdparty", "thirdparty", "vendor", "extern", "external")
# Folders at the top whose test files are not what a project's CI runs.
_ASIDE = re.compile(r"(?:doc|example|sample|tutorial|demo|blog|notebook|benchmark|tool|script)s?|bench|build")
_DISTRIBUTED = re.compile(r"(?:^|.*?/)(?:distributed|multi[-_]?gpu)(?:[-_]tests?)?(?=/)")
_USES_CTEST = re.compile(
    r"^\s*(?:enable_testing\s*\(|include\s*\(\s*CTest\b|add_subdirectory\s*\(\s*tests?\b)", re.I | re.M
)
_MOST_FOLDERS = 5
_IMAGES = {"amd": "rocm", "nvidia": "cuda", "cpu": "cpu"}
_EXAMPLE_TARGETS = ("gfx942", "b200")
_REQUIREMENTS = re.compile(r"(?:(?:dev|tests?)[-_])?requirements(?:[-_](?:dev|tests?))?\.txt")
_COMPILES = re.compile(r"cpp_extension|ext_modules|scikit.build|mesonpy")


@dataclass(frozen=True, kw_only=True)
class ProjectLayout:
    files: int  # of tests
    paths: list[str]
    exclude: list[str]
    left_out: list[str]  # other projects' tests, and those of documents, examples and tools
    ctest: bool
    distributed: list[str]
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
    paths, files, aside = _find_tests(root)
    # Python packages use CMake too, but only to build.
    ctest = not (package and files) and bool(_USES_CTEST.search(_text(root / "CMakeLists.txt")))
    if ctest and not _uses_pytest(root, files):  # ctest runs them, with the paths of what it built
        aside += sorted({file.rpartition("/")[0] or file for file in files})
        paths, files = [], []
    distributed = sorted({folder for file in files if (folder := _distributed_folder(file))})
    rest = [file for file in files if not _distributed_folder(file)]
    paths = [path for path in paths if any(_is_under(file, path) for file in rest)]
    excluded = [folder for folder in (*aside, *distributed) if any(_is_under(folder, p) for p in paths)]
    dockerfiles = sorted(path for place in (".", "docker") for path in root.glob(f"{place}/*Dockerfile*"))
    return ProjectLayout(
        files=len(files),
        paths=paths if files or ctest else ["tests"],
        exclude=_patterns(excluded),
        left_out=_patterns(aside),
        ctest=ctest,
        distributed=distributed,
        package=package,
        compiled=bool(_COMPILES.search(recipes)),
        dockerfile=dockerfiles[0].relative_to(root).as_posix() if dockerfiles else None,
        setup=_setup_command(root),
    )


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


def _find_tests(root: Path) -> tuple[list[str], list[str], list[str]]:
    """Returns where the project's own tests start, their files, and the folders of tests to leave out."""
    finder = Finder(root, ["."])
    patterns = read_settings(root, [root], ()).testpaths
    named = [path for pattern in patterns for path in sorted(glob.glob(pattern, root_dir=root))]
    found = {PurePosixPath(path).as_posix(): finder.find(path) for path in named}
    if files := sorted({file.path for own in found.values() for file in own}):
        return list(found), files, []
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
    folders = sorted({file.partition("/")[0] if "/" in file else "." for file in files})
    return ["."] if "." in folders or len(folders) > _MOST_FOLDERS else folders, files, vendored


def _uses_pytest(root: Path, files: Sequence[str]) -> bool:
    """Tells whether pytest is how the project runs its Python tests, which may as well be scripts."""
    folders = {folder for file in files for folder in PurePosixPath(file).parents}
    if any((root / folder / name).is_file() for folder in folders for name in ("conftest.py", "pytest.ini")):
        return True
    return 2 * sum("import pytest" in _text(root / file) for file in files) > len(files)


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

"""Guesses from their names and text which test files a project's CI runs, and how. It reads no file."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath

_TEST_FOLDER = re.compile(r"(?:\w+[-_]|unit)?(?:tests?|testing)|tests?[-_]\w+", re.I)
_FRAMEWORK = re.compile(r"^\s*(?:import|from) pytest\b|^class \w+\(.*Test", re.M)
_DEFINES_TEST = re.compile(r"^\s*(?:async )?def test", re.M)
_PARSES_ARGUMENTS = re.compile(r"\.parse_(?:known_)?args\(")
_MAIN = re.compile(r"^if __name__ ==", re.M)
_EXPECTS_RANKS = re.compile(r"\btorchrun\b|(?:environ(?:\.get\(|\[)|getenv\()\s*.(?:LOCAL_)?RANK\b")
_STARTS_RANKS = re.compile(r"spawn\(|\bProcess\(|\bPool\(|subprocess|MultiProc|DistributedTest|with_comms")
_GPU_MARKER = re.compile(r"mark\.(world_size(?=\()|\w+(?=\(\s*num_gpus\s*=))")

Sources = Mapping[str, str]  # the text of each test file


def strays(sources: Sources) -> set[str]:
    """Finds source files that are only named like tests, if most tests have a folder of their own."""
    others = [file for file in sources if not _TEST_FOLDER.fullmatch(file.partition("/")[0])]
    if 2 * len(others) >= len(sources):
        return set()
    return {file for file in others if "/" in file and not _is_package_test(file, sources[file])}


def _is_package_test(file: str, text: str) -> bool:
    in_test_folder = any(map(_TEST_FOLDER.fullmatch, file.split("/")[:-1]))
    return in_test_folder and bool(_DEFINES_TEST.search(text)) and not _is_script(text)


def _is_script(text: str) -> bool:
    runs_itself = _PARSES_ARGUMENTS.search(text) or (_MAIN.search(text) and not _DEFINES_TEST.search(text))
    return bool(runs_itself) and not _FRAMEWORK.search(text)


def scripts(sources: Sources) -> set[str]:
    """Finds the files that use no test framework, in folders where most files plainly run themselves."""
    found: set[str] = set()
    for files in _by_folder(sources).values():
        if 2 * sum(_is_script(sources[file]) for file in files) > len(files):
            found |= {file for file in files if _may_be_script(sources[file])}
    return found


def _may_be_script(text: str) -> bool:
    only_defines = _DEFINES_TEST.search(text) and not (_MAIN.search(text) or re.search(r"^for ", text, re.M))
    return _is_script(text) or not (_FRAMEWORK.search(text) or only_defines)


def needs_torchrun(text: str) -> bool:
    return bool(_EXPECTS_RANKS.search(text)) and not _STARTS_RANKS.search(text)


def gpu_markers(sources: Sources) -> list[str]:
    return sorted({name for text in sources.values() for name in _GPU_MARKER.findall(text)})


def fewest_paths(chosen: Collection[str], everything: Iterable[str]) -> list[str]:
    """Names these files and no other, by their highest folders that hold no other."""
    mixed = {folder for file in everything if file not in chosen for folder in PurePosixPath(file).parents}
    mixed.add(PurePosixPath())
    ways = ((*reversed(path.parents), path) for path in map(PurePosixPath, chosen))
    return sorted({str(next(step for step in way if step not in mixed)) for way in ways})


def script_patterns(chosen: Collection[str], everything: Iterable[str]) -> tuple[list[str], list[str]]:
    """Returns patterns that match these scripts, and the other files that they match."""
    patterns = sorted({_pattern_of(file) for file in chosen})
    return patterns, sorted(f for f in everything if f not in chosen and _pattern_of(f) in patterns)


def _pattern_of(file: str) -> str:
    path = PurePosixPath(re.sub(r"[][*]", "?", file))
    if path.name.startswith("test_"):
        return str(path.with_name("test_*.py"))
    return str(path.with_name("*_test.py") if path.name.endswith("_test.py") else path)


def _by_folder(files: Iterable[str]) -> dict[str, list[str]]:
    folders = defaultdict(list)
    for file in files:
        folders[file.rpartition("/")[0]].append(file)
    return folders

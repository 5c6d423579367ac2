"""Guesses how a CMake project builds and runs its tests. It reads no file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_ADDS_TESTS = re.compile(r"^\s*add_subdirectory\s*\(\s*tests?\b", re.I | re.M)
_USES_CTEST = re.compile(r"^\s*(?:enable_testing\s*\(|include\s*\(\s*(?:CTest|ROCMTest)\b)", re.I | re.M)
_LINKS_GTEST = re.compile(r"^\s*target_link_libraries\s*\(\s*([\w.+-]+)\s[^)]*\bgtest", re.I | re.M)


@dataclass(frozen=True, kw_only=True)
class CMakeTests:
    build_targets: str  # options for `cmake --build`
    gtest: list[str]  # patterns of the binaries, where ctest does not know them


def cmake_tests(top: str, in_test_folders: Sequence[str]) -> CMakeTests | None:
    """Reads the text of the top CMakeLists.txt, and of those in the test folders."""
    text = "\n".join([top, *in_test_folders])
    linked = () if _USES_CTEST.search(text) else sorted(set(_LINKS_GTEST.findall(text)))
    programs = [
        name for name in linked if re.search(rf"add_executable\s*\(\s*{re.escape(name)}\s", text, re.I)
    ]
    if not (programs or _USES_CTEST.search(top) or _ADDS_TESTS.search(top)):
        return None
    # rocm-cmake leaves tests out of the default target.
    targets = " --target all tests" if "ROCMTest" in top else ""
    return CMakeTests(build_targets=targets, gtest=[f"build/**/{name}" for name in programs])

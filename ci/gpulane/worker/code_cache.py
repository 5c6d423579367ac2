"""Shares compiled and rewritten code between a worker's test processes, where no .pyc file does.

That is so under PYTHONDONTWRITEBYTECODE, which many images set, and in a read-only folder.
"""

import fcntl
import hashlib
import io
import marshal
import os
import warnings
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from . import capture_files
from .folders import ROOT

MOST_BYTES = 128 << 20


class CodeCache:
    """Test processes append to a file, which the process that forks them reads."""

    def __init__(self) -> None:
        self._file = capture_files.new_file()
        fcntl.fcntl(self._file, fcntl.F_SETFL, os.O_APPEND)
        self._read = 0
        self._codes: dict[bytes, bytes] = {}

    def refresh(self) -> None:
        size = os.fstat(self._file).st_size
        stream, self._read = io.BytesIO(os.pread(self._file, size - self._read, self._read)), size
        try:
            while True:
                key, checksum, code = marshal.load(stream)
                if checksum == _digest(code):  # a full disk may have cut it short
                    self._codes[key] = code
        except (EOFError, ValueError, TypeError):
            return

    def install(self, test_file: str) -> Callable[[], None]:
        """Makes this process use the cache, until the returned function is called."""
        from _pytest.assertion import rewrite

        hooks: Any = rewrite
        loader: Any = SourceFileLoader
        compile_plain, read_pyc, rewrite_test = loader.source_to_code, hooks._read_pyc, hooks._rewrite_test
        test_path, active = Path(os.path.abspath(os.path.join(ROOT, test_file))), [True]

        def source_to_code(this: object, data: Any, path: Any, *rest: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            if not active or options or not isinstance(data, bytes):
                return compile_plain(this, data, path, *rest, **options)
            key = _digest(b"plain", os.fsencode(path), data)
            return self._get(key) or self._made(key, lambda: (compile_plain(this, data, path, *rest),))[0]

        def read_rewritten(path: Path, *rest: Any) -> Any:
            return read_pyc(path, *rest) or self._get(_rewritten_key(path))

        def rewrite_once(path: Path, config: object) -> Any:
            __tracebackhide__ = True
            if path == test_path:  # no other process needs it
                return rewrite_test(path, config)
            return self._made(_rewritten_key(path), lambda: rewrite_test(path, config))

        def uninstall() -> None:
            active.clear()
            if vars(loader).get("source_to_code") is source_to_code:
                del loader.source_to_code
            hooks._read_pyc, hooks._rewrite_test = read_pyc, rewrite_test
            os.close(self._file)

        loader.source_to_code, hooks._read_pyc, hooks._rewrite_test = (
            source_to_code,
            read_rewritten,
            rewrite_once,
        )
        return uninstall

    def _get(self, key: bytes) -> CodeType | None:
        return marshal.loads(self._codes[key]) if key in self._codes else None

    def _made(self, key: bytes, make: Callable[[], tuple[Any, ...]]) -> tuple[Any, ...]:
        """Calls `make`, and keeps the code that its result ends in, unless each process must be warned."""
        __tracebackhide__ = True
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            made = make()
        if warned:
            return make()
        try:
            if os.fstat(self._file).st_size < MOST_BYTES:
                code = marshal.dumps(made[-1])
                os.write(self._file, marshal.dumps((key, _digest(code), code)))
        except OSError:  # it costs only time
            pass
        return made


def _rewritten_key(path: Path) -> bytes:
    return _digest(b"rewritten", os.fsencode(path), path.read_bytes())


def _digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"\0".join(parts)).digest()

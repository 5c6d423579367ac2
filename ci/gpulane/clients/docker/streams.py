"""Carries the input and output of a process in a container."""

import contextlib
import socket
import ssl
import struct
from typing import Any

_HEADER = struct.Struct(">BxxxL")
_STDERR = 2
_ERROR_TAIL = 16 << 10


def raw_socket(stream: Any) -> socket.socket:
    """The socket of a stream. The docker package hands out either a socket or a file around one."""
    raw: socket.socket = getattr(stream, "_sock", stream)
    raw.settimeout(None)
    return raw


def hang_up(stream: Any) -> None:
    with contextlib.suppress(OSError):
        raw_socket(stream).shutdown(socket.SHUT_RDWR)
    with contextlib.suppress(OSError, ValueError):
        # The response owns the connection, and complains if it finds it closed.
        getattr(stream, "_response", stream).close()


class ExecChannel:
    """The Channel of a process in a container. The engine sends both outputs down one socket, in frames."""

    def __init__(self, exec_id: str, stream: Any, *, framed: bool = True) -> None:
        """Wraps the stream. A terminal's is not `framed`, since it has one output."""
        self.exec_id = exec_id
        self._framed = framed
        self._stream = stream
        self._socket = raw_socket(stream)
        self._unread = bytearray()
        self._errors = b""
        self._released = False

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive(self) -> bytes | None:
        try:
            data = self._socket.recv(1 << 16)
            while isinstance(self._socket, ssl.SSLSocket) and self._socket.pending():
                data += self._socket.recv(1 << 16)
        except OSError:
            return None
        if not data:
            return None
        if not self._framed:
            return data
        self._unread += data
        return self._take_frames()

    def _take_frames(self) -> bytes:
        output = bytearray()
        self._errors = self._errors[-_ERROR_TAIL:]
        while len(self._unread) >= _HEADER.size:
            kind, length = _HEADER.unpack_from(self._unread)
            end = _HEADER.size + length
            if len(self._unread) < end:
                break
            if kind == _STDERR:
                self._errors += self._unread[_HEADER.size : end]
            else:
                output += self._unread[_HEADER.size : end]
            del self._unread[:end]
        return bytes(output)

    def errors(self) -> str:
        return self._errors[-_ERROR_TAIL:].decode(errors="replace")

    def take_errors(self) -> bytes:
        """Returns and clears the standard error. Nothing is lost if this follows each `receive`."""
        errors, self._errors = self._errors, b""
        return errors

    def close(self) -> None:
        """Ends the input. Output can still be received, to the end."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def release(self) -> None:
        if not self._released:
            self._released = True
            hang_up(self._stream)

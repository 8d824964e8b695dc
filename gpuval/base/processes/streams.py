"""Reaches the socket and the log that a child process is given as its standard streams."""

import os
import socket

OWN_LOG = 2  # the descriptor of the log, inside a child whose standard output and error are one file
_TAIL_BYTES = 4096
_LONGEST_QUOTE = 300


def open_socket_to_parent() -> socket.socket:
    """Return the socket that the parent gave to this process as its standard input."""
    return socket.socket(fileno=0)


def read_log(descriptor: int, start: int = 0) -> str:
    """Return the text of an open log file from byte `start` on, without moving the position of its writer."""
    return os.pread(descriptor, os.fstat(descriptor).st_size, start).decode(errors="replace")


def quote_last_line(descriptor: int) -> str:
    """Return the last line of an open log file in brackets, to end a message with. Return "" for an empty log."""
    tail = read_log(descriptor, max(0, os.fstat(descriptor).st_size - _TAIL_BYTES)).strip()
    if not tail:
        return ""
    return f" ({tail.splitlines()[-1][:_LONGEST_QUOTE]})"

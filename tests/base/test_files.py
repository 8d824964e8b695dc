import os
from pathlib import Path

import pytest

from gpuval.base.errors import InputError
from gpuval.base.files import read_bytes, write_atomic, write_output


def test_a_failed_write_names_the_file_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(InputError, match="taken: cannot write"):
        write_atomic(tmp_path / "taken", b"x")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_a_stream_is_written_and_not_replaced():
    reader, writer = os.pipe()
    write_output(Path(f"/dev/fd/{writer}"), b"report")
    os.close(writer)
    with open(reader, "rb") as stream:
        assert stream.read() == b"report"


def test_reading_refuses_a_pipe_and_a_file_over_the_limit(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "big").write_bytes(bytes(11))
    for name, cause in (("pipe", "not a regular file"), ("big", "over the limit of 10")):
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read_bytes(tmp_path / name, 10)

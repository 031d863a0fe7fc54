import errno
import os
from pathlib import Path

import pytest

from nlichain.trainables import InputError, RunError
from nlichain.trainables.common.output_files import replacing


def test_an_output_file_is_replaced_only_by_a_complete_one(tmp_path):
    path = tmp_path / "new/out.csv"
    with replacing(path) as stream:
        stream.write("first")
        assert not path.exists()
    with pytest.raises(RunError, match="No space left"), replacing(path) as stream:
        stream.write("second")
        raise OSError(errno.ENOSPC, "No space left")
    assert [file.read_text() for file in path.parent.iterdir()] == ["first"]


def test_an_output_that_is_a_pipe_is_written_directly_and_an_impossible_one_is_refused(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        with replacing(pipe) as stream:
            stream.write("text")
        assert reader.read() == "text"
    for path in (Path(), tmp_path, pipe / "out.csv", tmp_path / ("a" * 300)):
        with pytest.raises(InputError, match="cannot be written"), replacing(path) as stream:
            stream.write("text")
    assert list(tmp_path.iterdir()) == [pipe]

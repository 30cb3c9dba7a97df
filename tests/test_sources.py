"""The cache of files that a sweep reads again and again."""

import os
import time

import pytest

from verikernels.errors import InputError
from verikernels.sources import cached_until_changed
from verikernels.tables import read_text


def test_a_file_is_read_again_only_once_it_changes(tmp_path):
    reads = []

    @cached_until_changed(1)
    def read(path, suffix):
        reads.append(read_text(path) + suffix)
        return reads[-1]

    with pytest.raises(InputError, match="cannot be read"):
        read(path := tmp_path / "a.txt", "")
    path.write_text("1")
    before = path.stat()
    assert [read(path, ""), read(path, ""), read(path, "!")] == ["1", "1", "1!"]
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        time.sleep(0.01)
        path.write_text("2")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read(path, "!") == "2!" and reads == ["1", "1!", "2!"]

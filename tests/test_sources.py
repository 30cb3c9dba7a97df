"""The cache of files that a sweep reads again and again."""

import io
import os
import time
from functools import partial

import pytest

from verikernels import InputError, devs, knapsack, lap
from verikernels._parameters.file_or_family import cached_until_changed
from verikernels._tables.text import read_text
from verikernels.devs.models.sir import Sir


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


@pytest.mark.parametrize(
    "given",
    [None, 3, 10**5000, [10**5000], b"items.csv", io.StringIO(), "", "a\0b", "profit,weight\n1,2\n" * 99],
    ids=lambda given: type(given).__name__,
)
def test_what_is_no_path_or_no_format(given, tmp_path):
    for read in (
        knapsack.read_instances,
        lap.read_costs,
        partial(devs.add_scenario, devs.Coupled(), "x", Sir),
    ):
        with pytest.raises(InputError, match=r"^path = .{1,200}: give the name of a file"):
            read(given)
    (tmp_path / "file").write_text("1,2")
    for read in (knapsack.read_instances, lap.read_costs) if given is not None else ():
        with pytest.raises(InputError, match=r"^format = .{1,200}: use one of: csv"):
            read(tmp_path / "file", format=given)

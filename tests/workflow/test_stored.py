"""Results and shards that an earlier release stored."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from study_texts import ON_GRID

from verisweep import open_results
from verisweep.report import write_report
from verisweep.store.files import FORMAT_VERSION

STORED = sorted(Path(__file__).parent.glob("stored/format-*"))


@pytest.fixture(params=STORED, ids=lambda path: path.name)
def stored(request, project):
    shutil.copytree(request.param, project.root, dirs_exist_ok=True)
    return project


def test_there_is_one_for_each_format():
    assert [path.name for path in STORED] == [f"format-{k}" for k in range(1, FORMAT_VERSION + 1)]


def test_the_results_open_whole(stored, verisweep):
    with open_results(stored.folder.root) as results:
        assert results.value.dims == ("sigma", "n_assets", "age", "asset", "income")
        assert results.status.values.tolist() == [["ok", "ok"], ["error", "error"]]
        assert results.welfare.sel(sigma=2, n_assets=5).item() == -0.7552933911450388
        assert results.attrs["best_point"] == 1
    assert "point(s) FAIL" not in (printed := verisweep("verify", stored.folder.root)[1])
    assert "\n2 were solved again" in printed
    write_report(stored.folder.results, stored.folder.report)
    assert "range of float64" in stored.folder.report.read_text("utf-8")


def test_the_shards_give_the_same_results_again(stored):
    with h5py.File(stored.folder.results) as file:
        names = [name for name in file if name not in ("shard", "shards", "inputs", "targets")]
    before = {name: stored[name] for name in names}
    stored.folder.results.unlink()
    upgraded = (stored.root / "study.yaml").read_text().replace("fixed: {", f"fixed: {{{ON_GRID}, ")
    # Only the two errors are tried again.
    assert stored.run(upgraded) == 2 and not stored.damage
    for name, column in before.items():
        if name != "message":
            np.testing.assert_array_equal(stored[name], column, err_msg=name)

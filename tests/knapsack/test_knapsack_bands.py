"""The solver's and the verifier's methods for items in bands of nearly equal weight."""

import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

from verikernels import Status, Verdict, knapsack
from verikernels._runtime.backends import to_backend, to_host
from verikernels.knapsack.cpu import band_counts
from verikernels.knapsack.problem.limits import Ending
from verikernels.knapsack.records import Finding
from verikernels.knapsack.verify import bands


def banded(seed, most_a_band=14):
    """Bands of any weights, efficiencies and noise, with counts for some seeds."""
    rng = np.random.default_rng(seed)
    m, noise = int(rng.integers(2, 7)), int(rng.choice([8, 20, 60, 200]))
    levels = [rng.integers(0, 40, m), 2 ** np.arange(m) + rng.choice([0, 0.3]), np.arange(m)][seed % 3]
    base = (levels * 1000 * noise).astype(np.int64).repeat(rng.integers(5, most_a_band, m))
    base *= int(rng.choice([1, 1, 2**22]))
    weights = base + rng.integers(0, noise, len(base))
    kinds = [base + rng.integers(-2, noise, len(base)), 3 * base // 7 + rng.integers(0, noise, len(base))]
    profits = [*kinds, weights + noise, weights][rng.integers(4 if noise < 60 else 2)]
    counts = rng.integers(0, 4, len(base)) if seed % 4 == 0 else np.ones(len(base), np.int64)
    # A capacity close to the weight of some set is the hardest.
    near = int(weights @ rng.integers(0, counts + 1))
    return profits, weights, counts, near + int(rng.choice([0, noise, 500 * noise]))


def by_list(profits, weights, counts, capacity):
    sums = np.zeros((2, 1), np.int64)
    for change in np.column_stack([weights, profits]).repeat(counts, axis=0):
        sums = np.hstack([sums, sums + change[:, None]])
        sums = sums[:, sums[0] <= capacity]
        sums = sums[:, np.lexsort([-sums[1], sums[0]])]
        sums = sums[:, np.append(True, sums[1, 1:] > np.maximum.accumulate(sums[1, :-1]))]
    return int(sums[1, -1])


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 1500), marks=pytest.mark.slow)])
@pytest.mark.parametrize("beams", [(1, 2**20), (2**20,)])
def test_both_agree_with_a_plain_list(monkeypatch, seeds, beams):
    monkeypatch.setattr(band_counts, "_FEW_CELLS", 0)
    monkeypatch.setattr(band_counts, "_BEAMS", beams)
    solved = verified = 0
    for seed in seeds[len(beams) % 2 :: 2]:
        problem = profits, weights, counts, capacity = banded(seed, 9)
        best = by_list(*problem)
        if found := band_counts.solve(*problem, 60, 2**32):
            assert found.ending == Ending.FINISHED and (found.taken <= counts).all(), seed
            assert found.taken @ profits == best and found.taken @ weights <= capacity, seed
        findings = [bands.search(*problem, best - short) for short in (0, 1)]
        assert findings[0] != Finding.BEATEN and findings[1] != Finding.NONE_BETTER, seed
        solved, verified = solved + bool(found), verified + (Finding.TOO_LARGE not in findings)
    assert min(solved, verified) > 0.3 * len(seeds)


def hard(seed, n=260, groups=13):
    """As Jooken, Leyman and De Causmaecker draw them."""
    shares = np.repeat(0.5 ** np.arange(1, groups) + 1e-4, int(0.9 * n) // (groups - 1))
    base = np.pad((10**10 * shares).astype(np.int64), (0, n - len(shares)))
    return base + np.random.default_rng(seed).integers(1, 301, (2, n))


@pytest.mark.parametrize("counts", [None, 2])
def test_a_hard_instance_is_settled_and_one_unit_short_fails(backend, counts):
    profits, weights = hard(0)
    # Twins, of which the second earns one less. No set has room for two.
    weights[0] = weights[1] = weights[:2].min()
    profits[:2] = 10**10 // 2 + 10**6 + np.array([10**5, 10**5 - 1])
    solution = knapsack.solve(profits, weights, 10**10, counts=counts, backend=backend)
    assert (solution.status, solution.verdict, solution.gap) == (Status.OK, Verdict.REPRODUCED, 0)
    taken = to_host(solution.taken).astype(int)
    assert (taken == knapsack.solve(profits, weights, 10**10, counts=counts, certify=False).taken).all()
    assert taken[:2].tolist() == [1, 0]
    taken[:2] = 0, 1
    arrays = (to_backend(array, backend) for array in (profits, weights))
    assert knapsack.verify(*arrays, 10**10, taken, counts=counts).verdict == Verdict.FAILED


@pytest.mark.parametrize(
    ("limits", "ending"), [((0, 2**32), Ending.OUT_OF_TIME), ((60, 1e4), Ending.OUT_OF_MEMORY)]
)
def test_a_limit_leaves_a_set_that_fits(limits, ending):
    profits, weights = hard(1)
    found = band_counts.solve(profits, weights, np.empty(0, int), 10**10, *limits)
    assert found.ending == ending and 0 < found.taken @ weights <= 10**10


@pytest.mark.parametrize("step", [132, pytest.param(13, marks=pytest.mark.slow)])
def test_the_optima_in_the_docs(reference_file, tmp_path, step):
    page, optima = (Path(__file__).parents[2] / "docs/knapsack-optima.md").read_text("utf-8"), {}
    for row in re.findall(r"(?m)^\| (\d.*) \|$", page):
        n, g, f, eps, *cells = row.split(" | ")
        for s, cell in zip((100, 200, 300), cells, strict=True):
            if cell.strip():
                optima[f"n_{n}_c_{10**10}_g_{g}_f_{f}_eps_{eps}_s_{s}.in"] = int(cell.replace(",", ""))
    with tarfile.open(reference_file("knapsack/jooken_open.tar.xz")) as archive:
        files = {Path(one.name).name: archive.extractfile(one).read() for one in archive if one.isfile()}
    assert files.keys() == optima.keys() and len(files) == 263
    for name in [*optima][::step]:
        (path := tmp_path / name).write_bytes(files[name])
        solution = knapsack.solve(*knapsack.read_instances(path))
        assert solution.profit == optima[name] and solution.verdict <= Verdict.REPRODUCED, name

"""The statistics, and the checks of an answer."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats

from verikernels import InputError, Verdict, ranlux
from verikernels._runtime.backends import namespace, to_host
from verikernels.ranlux.problem import dispatch, jumps
from verikernels.ranlux.problem.engines import ENGINES
from verikernels.ranlux.problem.request import Request
from verikernels.ranlux.verify import checks, reference, statistics

DISTRIBUTIONS = ["uniform", "raw", "normal"]
P_VALUES = ("p_uniformity", "p_serial", "p_streams")


def batch(points, streams, count, distribution="uniform"):
    seeds, replicates = np.ones(points, np.uint64), np.arange(points, dtype=np.uint64)
    return Request(ENGINES["james_lux3"], seeds, replicates, 0, count, streams, distribution, False)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("engine", ["james_lux3", "luscher_ranlxd2"])
def test_statistics_are_scipys(backend, engine, distribution):
    options = {"streams": 7, "replicate": 3, "backend": backend}
    found = ranlux.solve(engine, 9, count=2001, skip=2**70, distribution=distribution, **options)
    generator = ranlux.Generator(engine, 9, **options)
    generator.skip(2**70)
    x = to_host(found.numbers)
    assert (x == to_host(getattr(generator, distribution)(2001))).all()
    u = {"uniform": x, "raw": x / 2 ** ENGINES[engine].bits, "normal": scipy.stats.norm.cdf(x)}[distribution]
    pairs = ((u[:, 1:] - 0.5) * (u[:, :-1] - 0.5), (u[1:] - 0.5) * (u[:-1] - 0.5))
    wanted = [
        *scipy.stats.describe(x, axis=None, ddof=0)[2:],
        scipy.stats.chisquare(np.histogram(u, 256, (0, 1))[0]).pvalue,
        *(2 * scipy.stats.norm.sf(12 * abs(pair.mean()) * pair.size**0.5) for pair in pairs),
    ]
    assert [getattr(found, name) for name in statistics.NAMES[1:]] == pytest.approx(wanted, rel=1e-9)
    assert found.verdict == ranlux.verify(found).verdict == Verdict.REPRODUCED


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(("streams", "count"), [(1, 30_001), (3, 9_000), (700, 30), (5_000, 1)])
def test_chunks_and_back_ends_change_nothing(backend, monkeypatch, streams, count, distribution):
    options = {"streams": streams, "count": count, "skip": 5, "distribution": distribution}
    whole = ranlux.solve(**options, backend="cpu")
    monkeypatch.setitem(statistics.CHUNK, backend, 4096)
    cut = ranlux.solve(**options, backend=backend)
    assert (cut.checksum, cut.sampled, cut.verdict) == (whole.checksum, whole.sampled, Verdict.REPRODUCED)
    assert (to_host(cut.numbers) == whole.numbers).all()
    for name in statistics.NAMES:
        assert getattr(cut, name) == pytest.approx(getattr(whole, name), rel=1e-9, nan_ok=True)


def test_a_point_is_bit_identical_alone_and_in_a_batch(backend):
    together = dispatch.draw(batch(5, 9, 3000, "normal"), backend, None)
    alone = ranlux.solve(seed=1, replicate=4, streams=9, count=3000, distribution="normal", backend=backend)
    assert all(getattr(alone, name) == together[name][4] for name in statistics.NAMES)


@pytest.mark.parametrize(("streams", "count"), [(1, 200), (2, 150), (8, 24), (12, 100), (300, 1)])
def test_p_values_of_jumped_streams_are_uniform(streams, count):
    found = dispatch.draw(batch(4000, streams, count), "cpu", None)
    for name in P_VALUES:
        if (name, 1) not in (("p_streams", streams), ("p_serial", count)):
            # Within four standard deviations of the binomial count.
            for level in (0.01, 0.1, 0.5):
                assert abs((found[name] < level).mean() - level) < 4 * (level * (1 - level) / 4000) ** 0.5


@pytest.mark.parametrize(("streams", "count"), [(32, 24), (64, 10_000), (4096, 5)])
@pytest.mark.parametrize("engine", ["james_lux3", "gsl_ranlux389", "std_ranlux48"])
def test_consecutive_seeds_are_flagged_and_jumps_are_not(backend, engine, streams, count):
    options = {"engine": engine, "streams": streams, "count": count, "backend": backend}
    with pytest.warns(UserWarning, match="correlated"):
        consecutive = ranlux.solve(**options, stream_seeding="consecutive")
    assert consecutive.p_streams < 1e-4 and consecutive.verdict == Verdict.REPRODUCED
    assert ranlux.solve(**options).p_streams > 1e-3


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("p_uniformity", lambda u: u**1.2),
        ("p_serial", lambda u: u.repeat(2, axis=2)[:, :, :1000]),
        ("p_streams", lambda u: np.where(np.arange(1000) > 500, u[:, :1], u)),
    ],
)
def test_each_test_sees_its_fault(backend, name, spoil):
    numbers = namespace(backend).asarray(spoil(np.random.default_rng(0).random((1, 20, 1000))).copy())
    assert statistics.summarise(batch(1, 20, 1000), lambda *_: numbers, backend)[name] < 1e-9


def test_a_statistic_that_needs_more_numbers_is_nan(backend):
    for count, known in [(1, 1), (2, 2), (4, 4), (79, 4), (80, 5), (100, 5), (101, 6)]:
        found = ranlux.solve(count=count, backend=backend)
        assert [not np.isnan(getattr(found, name)) for name in statistics.NAMES[1:]] == [
            k < known for k in range(7)
        ]


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_every_changed_number_is_rejected(backend, distribution):
    found = ranlux.solve(streams=3, count=30, distribution=distribution, backend=backend)
    assert {(0, 0), (2, 29)} < set(found.sampled)
    for place in np.ndindex(3, 30):
        numbers = to_host(found.numbers).copy()
        numbers[place] = np.nextafter(numbers[place], np.inf)
        certificate = ranlux.verify(replace(found, numbers=namespace(backend).asarray(numbers)))
        sampled = place in found.sampled and distribution != "normal"
        assert certificate.verdict == Verdict.FAILED
        assert certificate.message.startswith("stream {}, draw {} ".format(*place) if sampled else "checksum")


def test_other_damage_is_rejected(backend):
    found = ranlux.solve(streams=9, count=300, distribution="normal", backend=backend)
    swapped, broken = found.numbers.copy(), found.numbers.copy()
    swapped[4, 7:9], broken[4, 7] = found.numbers[4, 7:9][::-1], np.nan
    for change in (
        {"numbers": swapped},
        {"numbers": broken},
        {"p_streams": found.p_streams + 1e-5},
        {"numbers": None, "sampled": found.sampled | {(8, 299): found.sampled[8, 299] * (1 + 1e-12)}},
        {"numbers": None, "parameters": found.parameters | {"skip": 1}},
    ):
        assert ranlux.verify(replace(found, **change)).verdict == Verdict.FAILED


def test_a_back_end_that_strays_fails(backend, monkeypatch):
    monkeypatch.setattr(jumps, "_STREAM_BLOCKS", 2**191)
    assert ranlux.solve(streams=2, numbers=False, backend=backend).verdict == Verdict.FAILED


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_recomputing_finds_a_wrong_checksum(distribution):
    request = batch(2, 3, 9000, distribution)
    claims = dispatch.draw(request, "cpu", None)
    claims["checksum"][1] ^= 1
    assert [*checks.compare(checks.recompute(request), claims)] == [1]


def test_too_much_to_keep():
    with pytest.raises(InputError, match=r"7\.276 TiB.*numbers=False"):
        ranlux.solve(count=10**12)


@pytest.mark.parametrize("name", ENGINES)
def test_columns_of_outputs_equal_those_of_pythons_integers(name):
    engine, rng = ENGINES[name], np.random.default_rng(1)
    seeds = np.append(rng.integers(1, engine.seeds[-1], 3, np.uint64), np.uint64(engine.seeds[0])).repeat(4)
    replicates = rng.integers(0, np.tile([2, 256, 600, 2**63], 4), dtype=np.uint64)
    far = [(int(stream), int(position) << 33 | 5) for stream, position in rng.integers(0, 2**50, (3, 2))]
    places = (*((0, position) for position in range(0, 100, 7)), *far)
    wanted = [
        [reference.output(engine, seed, replicate, *place) for place in places]
        for seed, replicate in zip(seeds.tolist(), replicates.tolist(), strict=True)
    ]
    assert reference.outputs_at(engine, seeds, replicates, places).tolist() == wanted


def test_outputs_that_are_followed_by_a_run_of_zeros_are_right(monkeypatch):
    """Such an output needs the carry from the bits that the matrix product drops."""
    digits = np.random.default_rng(2).integers(1, 2**24, 24) * (np.arange(24) % 4 == 3)
    window = sum(digit << 24 * place for place, digit in enumerate(digits.tolist()))
    monkeypatch.setattr(reference, "_origin", lambda *_: -(-window * reference.M >> 576))
    zero, places = np.zeros(1, np.uint64), tuple((0, position) for position in range(24))
    assert (reference.outputs_at(ENGINES["james_lux3"], zero, zero, places)[0] == digits).all()


@pytest.mark.parametrize("consecutive", [False, True])
@pytest.mark.parametrize("engine", ["james_lux3", "luscher_ranlxd1"])
def test_a_batch_in_many_chunks_is_right_and_its_damaged_samples_are_found(
    backend, monkeypatch, engine, consecutive
):
    request = replace(batch(700, 3, 40), engine=ENGINES[engine], consecutive=consecutive)
    request.seeds[::3] = 77
    whole = dispatch.draw(request, backend, None)
    monkeypatch.setitem(statistics.CHUNK, backend, 4096)
    monkeypatch.setattr(dispatch, "_STREAMS_AT_ONCE", 500)
    cut = dispatch.draw(request, backend, None)
    assert all(np.array_equal(cut[name], whole[name], equal_nan=True) for name in whole)
    sampled = cut["sampled"]
    assert checks.check_samples(request, sampled) == {}
    for at in range(sampled.shape[1]):
        sampled[70 * at, at] = np.nextafter(sampled[70 * at, at], 1)
    assert [*checks.check_samples(request, sampled)] == [70 * at for at in range(sampled.shape[1])]


@pytest.mark.parametrize("n_parts", [1, 7, 8, 23, 128, 129, 245, 272, 1001, 2048])
def test_parts_are_added_in_numpys_order(backend, n_parts):
    parts = np.random.default_rng(n_parts).normal(size=(3, n_parts, 30))
    found = to_host(statistics._pairwise_sum(namespace(backend).asarray(parts)))
    assert (found == np.ascontiguousarray(parts.transpose(0, 2, 1)).sum(axis=2)).all()

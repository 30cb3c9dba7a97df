"""RANLUX behind NumPy's Generator, and a stream for each of many points."""

import copy
import json
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from scipy import stats

from verikernels import InputError
from verikernels._runtime.backends import to_host
from verikernels.ranlux import BitGenerator, Generator
from verikernels.ranlux.problem.engines import ENGINES
from verikernels.ranlux.verify import reference


def rng_of(*arguments, **options):
    return np.random.Generator(BitGenerator(*arguments, **options))


@pytest.mark.parametrize("engine", ENGINES)
def test_the_raw_bits_are_the_reference_sequence(engine):
    raw = BitGenerator(engine, 77, stream=2, replicate=3).random_raw(40_000)
    assert np.array_equal(raw, Generator(engine, 77, first_stream=2, replicate=3, backend="cpu").raw(40_000))
    for position in (0, 12_288, 39_999):
        assert raw[position] == reference.output(ENGINES[engine], 77, 3, 2, position)


@pytest.mark.parametrize(("engine", "bits"), [("james_lux3", 24), ("ranluxpp", 48)])
def test_how_outputs_become_numpy_s_numbers(engine, bits):
    text = "".join(f"{x:0{bits}b}" for x in BitGenerator(engine, 5).random_raw(8))
    rng = rng_of(engine, 5)
    assert rng.random() == int(text[:48], 2) / 2**48
    assert rng.integers(2**32, dtype=np.uint32) == int(text[48:80], 2)
    assert rng.integers(2**64, dtype=np.uint64) == int(text[96:160], 2)
    assert rng.bit_generator.position == {24: 7, 48: 4}[bits]


@pytest.mark.parametrize("engine", ["james_lux3", "luscher_ranlxd2", "std_ranlux48"])
@pytest.mark.parametrize("n_drawn", [0, 5, 6144, 12_288, 20_001])
def test_a_state_resumes_exactly(engine, n_drawn):
    rng = rng_of(engine, 9).spawn(3)[2]
    rng.bit_generator.random_raw(n_drawn)
    rng.spawn(2)
    restored = rng_of(engine)
    restored.bit_generator.state = json.loads(json.dumps(rng.bit_generator.state))
    copies = restored, pickle.loads(pickle.dumps(rng)), copy.deepcopy(rng)
    expected, child = rng.normal(size=9000), rng.spawn(1)[0].random()
    for other in copies:
        assert np.array_equal(other.normal(size=9000), expected) and other.spawn(1)[0].random() == child


def test_advance_and_jumped():
    bits = BitGenerator("gsl_ranlxd2", 4)
    bits.random_raw(7)
    assert bits.advance(10**25) is bits and bits.position == 10**25 + 7
    engine = ENGINES["gsl_ranlxd2"]
    assert bits.jumped(3).random_raw() == reference.output(engine, 4, 0, 0, 3 * 2**72 + 10**25 + 7)
    assert bits.jumped().spawn(1)[0].random_raw() != bits.jumped(0).spawn(1)[0].random_raw()
    assert bits.random_raw() == reference.output(engine, 4, 0, 0, 10**25 + 7)


def test_seeds_that_would_mislead_are_named():
    with pytest.warns(UserWarning, match="eleven zeros"):
        assert not BitGenerator("ranluxpp", 0).random_raw(12)[1:].any()
    with pytest.warns(UserWarning, match="0 and 1 give gsl_ranlxd2 the same"):
        Generator("gsl_ranlxd2", [0, 1], backend="cpu")
    seeds = np.arange(1, 2001)

    def correlation(engine, replicate):
        first = Generator(engine, seeds, replicate=replicate, backend="cpu").uniform(24)
        return max(abs(np.corrcoef(own[1:], own[:-1])[0, 1]) for own in first.T)

    with pytest.warns(UserWarning, match="neighbouring seeds"):
        assert correlation("james_lux3", 0) > 0.9
    with warnings.catch_warnings(action="error"):
        assert max(correlation("james_lux3", 1), correlation("ranluxpp", 0)) < 0.1


def test_descendants_start_at_distinct_far_places():
    family = [BitGenerator("ranluxpp", 1)]
    for _ in range(3):
        family += [child for parent in family for child in (*parent.spawn(2), *parent.spawn(1))]
    lineages = [int(bits.state["lineage"]) for bits in family]
    assert len({*lineages}) == len(family) == 64
    for bits, lineage in zip(family, lineages, strict=True):
        assert bits.random_raw() == reference.output(ENGINES["ranluxpp"], 1, (lineage - 1) * 2**64, 0, 0)
    with pytest.raises(InputError, match="spawn from an earlier one"):
        for _ in range(300):
            (bits,) = bits.spawn(1)


@pytest.mark.parametrize("engine", ["james_lux4", "ranluxpp"])
def test_numpy_s_and_scipy_s_distributions(engine):
    rng, size = rng_of(engine, 1), 100_000
    for numbers, distribution in (
        (rng.normal(size=size), stats.norm()),
        (rng.random(size, np.float32), stats.uniform()),
        (rng.integers(2**64, size=size, dtype=np.uint64) % 2**16, stats.uniform(-0.5, 2**16)),
        (stats.gamma(2.5).rvs(size, random_state=rng), stats.gamma(2.5)),
        (stats.qmc.LatinHypercube(1, rng=rng).random(100).ravel(), stats.uniform()),
    ):
        assert stats.kstest(numbers, distribution.cdf).pvalue > 1e-3


def test_numba_and_threads_draw_the_same_numbers():
    @numba.njit
    def draws(rng, n):
        return np.array([rng.normal() + rng.integers(0, 9) for _ in range(n)])

    assert np.array_equal(draws(rng_of(), 20_000), draws.py_func(rng_of(), 20_000))
    rng = rng_of()
    with ThreadPoolExecutor(4) as threads:
        shared = np.concatenate([*threads.map(rng.random, [5000] * 40)])
    assert np.array_equal(np.sort(shared), np.sort(rng_of().random(200_000)))


def test_a_wrong_state_is_refused_and_changes_nothing():
    bits = BitGenerator("ranluxpp", 1)
    for state, message in (
        (np.random.PCG64().state, "not that of"),
        (BitGenerator("james_lux3").state, "james_lux3"),
    ):
        with pytest.raises(InputError, match=message):
            bits.state = state
    assert bits.random_raw() == BitGenerator("ranluxpp", 1).random_raw()


@pytest.mark.parametrize("engine", ["james_lux3", "luscher_ranlxd1", "ranluxpp"])
@pytest.mark.parametrize("streams", [None, 3])
def test_arrays_of_seeds_and_replicates_give_each_point_its_own_stream(backend, engine, streams):
    seeds, replicates = np.array([5, 9, 5]), [0, 0, 2**62]
    many = Generator(engine, seeds, replicate=replicates, streams=streams, backend=backend)
    many.skip(7)
    found = to_host(Generator.restore(many.save(), backend=backend).uniform(50))
    for own, seed, replicate in zip(found, seeds, replicates, strict=True):
        alone = Generator(engine, seed, replicate=replicate, streams=streams, backend="cpu")
        assert np.array_equal(own, alone.uniform(57)[..., 7:])
    with pytest.raises(InputError, match="must have one length"):
        Generator(engine, [1, 2], replicate=[1, 2, 3])

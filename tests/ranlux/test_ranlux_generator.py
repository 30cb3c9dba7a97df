import json
import pickle

import numpy as np
import pytest
import scipy.special

from verikernels import InputError
from verikernels._runtime.backends import backend_of, namespace, to_host
from verikernels.ranlux import Buffer, Generator
from verikernels.ranlux.problem.engines import ENGINES
from verikernels.ranlux.problem.normal import normals_of
from verikernels.ranlux.verify import reference

KINDS = ["james_lux3", "std_ranlux24", "std_ranlux48", "luscher_ranlxs0", "luscher_ranlxd2"]


def expected(engine, seed, streams, positions, replicate=0):
    return np.array([reference.outputs(ENGINES[engine], seed, replicate, k, positions) for k in streams])


@pytest.mark.parametrize("engine", ENGINES)
def test_any_split_into_calls_and_skips(backend, engine):
    rng = np.random.default_rng(len(engine))
    for streams in (1, 3, 70):
        first, replicate = (int(rng.integers(2**63)) >> int(rng.integers(64)) for _ in range(2))
        generator = Generator(
            engine, 7, streams=streams, first_stream=first, replicate=replicate, backend=backend
        )
        counts = rng.permutation([0, 1, 1, 11, 23, 24, 25, 96, 97, 480, 1001, 2**64 + 5, 2**95])
        for count, skips in zip(counts, rng.random(len(counts)) < 0.3, strict=True):
            positions = range(generator.position, generator.position + count)
            if skips or count > 2000:
                generator.skip(count)
            elif (found := to_host(generator.raw(count))).size:
                assert (
                    found == expected(engine, 7, range(first, first + streams), positions, replicate)
                ).all()
            assert generator.position == positions.stop


@pytest.mark.parametrize("engine", KINDS)
@pytest.mark.parametrize(("streams", "count"), [(1, 192_000), (1, 192_001), (5, 9_600), (1500, 192)])
def test_every_form_of_a_long_request(backend, engine, streams, count):
    """It is cut into segments, and must leave the state where the next call needs it."""
    raw, bits = expected(engine, 3, range(streams), range(2 * count)), ENGINES[engine].bits
    uniform = raw / 2**bits
    for k, j in np.argwhere(raw < 4096).tolist():
        uniform[k, j] = reference.uniform(ENGINES[engine], 3, 0, k, j, int(raw[k, j]))
    normal = normals_of(raw.astype(float), 2.0**-bits)
    forms = [("raw", raw), ("uniform", uniform), ("normal", normal), ("normal", normal.astype(np.float32))]
    forms += [("uniform", (uniform if bits == 24 else (raw >> 24) / 2**24).astype(np.float32))]
    for method, wanted in forms + [("raw", raw.astype(np.int32))] * (bits == 24):
        draw = getattr(Generator(engine, 3, streams=streams, backend=backend), method)
        found = [draw(count, wanted.dtype) for _ in range(2)]
        assert backend_of(found[0]) == backend
        assert np.hstack([*map(to_host, found)]).tobytes() == wanted.tobytes()


@pytest.mark.parametrize("start", [1, 4, 8, 16, 24])
def test_out_is_filled_and_nothing_beside_it(backend, start):
    room, generator = (
        namespace(backend).full(3 * 500 + 32, -1, np.float32),
        Generator(streams=3, backend=backend),
    )
    out = room[start:][: 3 * 500].reshape(3, 20, 25)
    generator.uniform(out=out)
    assert (to_host(out) == Generator(streams=3, backend="cpu").uniform((20, 25))).all()
    assert int((room == -1).sum()) == 32


def test_shapes(backend):
    one, many = Generator(backend=backend), Generator(streams=2, backend=backend)
    assert [one.uniform(size).shape for size in (None, 0, 3, (2, 0, 4), [2, 3])] == [
        (),
        (0,),
        (3,),
        (2, 0, 4),
        (2, 3),
    ]
    assert [many.normal(size).shape for size in (None, np.int8(3), (4, 5))] == [(2,), (2, 3), (2, 4, 5)]
    assert (one.position, many.position) == (10, 24)


@pytest.mark.parametrize("engine", ["james_lux3", "luscher_ranlxd1", "ranluxpp"])
def test_consecutive_seeding_is_each_seeds_own_sequence_with_a_warning(backend, engine):
    with pytest.warns(UserWarning, match="correlated"):
        generator = Generator(
            engine, 40, streams=9, first_stream=2, stream_seeding="consecutive", backend=backend
        )
    wanted = [expected(engine, 42 + k, [0], range(50))[0] for k in range(9)]
    assert (to_host(generator.raw(50)) == wanted).all()


@pytest.mark.parametrize(("bits", "end"), [(24, 5.42), (48, 7.87)])
def test_the_inverse_cdf_to_its_ends(bits, end):
    low = np.concatenate([np.arange(99), np.geomspace(1, 2 ** (bits - 1) - 1, 10**5).round()])
    outputs = np.concatenate([low, 2**bits - 1 - low, 2 ** (bits - 1) + np.arange(-9, 9)])
    found = normals_of(outputs, 2.0**-bits)
    np.testing.assert_allclose(found, scipy.special.ndtri((outputs + 0.5) / 2**bits), rtol=2e-15)
    assert (round(found.min(), 2), round(found.max(), 2)) == (-end, end)


@pytest.mark.parametrize("streams", [None, 1, 5])
def test_a_saved_state_goes_on_anywhere(backend, streams):
    generator = Generator(
        "ranluxpp", 2**64 - 1, streams=streams, first_stream=9, replicate=2**62, backend=backend
    )
    generator.skip(2**80)
    generator.uniform(17)
    saved = json.dumps(json.loads(generator.save()), indent=2, sort_keys=True).encode()
    copies = [Generator.restore(saved, backend="cpu"), pickle.loads(pickle.dumps(generator))]
    assert [copy.raw(40).tolist() for copy in copies] == [generator.raw(40).tolist()] * 2


def test_a_state_of_the_first_format_opens():
    saved = (
        '{"format": "ranlux-1", "engine": "james_lux4", "seed": "1", "streams": null, "first_stream": "0", '
        '"replicate": "0", "stream_seeding": "jumped", "position": "100", "check": "9c44d2d782602480"}'
    )
    assert round(Generator.restore(saved, backend="cpu").uniform(), 8) == 0.02618265


def test_any_damage_to_a_saved_state_is_refused():
    saved = Generator(streams=2, backend="cpu").save()
    damaged = [saved[:at] + chr(ord(saved[at]) ^ 1) + saved[at + 1 :] for at in range(len(saved))]
    for text in (*damaged, saved[:-9], "", "[]", "7", b"\xff"):
        with pytest.raises(InputError, match="damaged"):
            Generator.restore(text, backend="cpu")
    assert Generator.restore(f"\ufeff{saved}\r\n", backend="cpu").save() == saved


def ring_vectors(level, seed, count):
    """The vector after each output, by running the ring one step at a time."""
    ring = [(seed := seed * 40014 % 2147483563) % 2**24 for _ in range(24)]
    i, j, borrow, p = 24, 10, int(ring[23] == 0), ENGINES[f"james_lux{level}"].p
    for position in range(count):
        yield [*ring, (1 - 2 * borrow) * (i + 100 * j + 10**4 * (position % 24) + 10**6 * level)]
        for _ in range(1 + (p - 24) * (position % 24 == 23)):
            difference = ring[j - 1] - ring[i - 1] - borrow
            ring[i - 1], borrow, i, j = difference % 2**24, int(difference < 0), i - 1 or 24, j - 1 or 24


@pytest.mark.parametrize(("level", "seed"), [(0, 1), (2, 128480), (3, 8061), (3, 169917), (4, 23721553)])
def test_james_restarts(backend, level, seed):
    generator, vectors = (
        Generator(f"james_lux{level}", seed, backend=backend),
        [*ring_vectors(level, seed, 110)],
    )
    numbers = Generator(f"james_lux{level}", seed, backend="cpu").uniform(110).tolist()
    for position, vector in enumerate(vectors[:80]):
        counters = generator.james_counters()
        assert generator.james_vector() == vector
        assert counters == (position // 24 * ENGINES[generator.engine].p + position % 24, 0)
        from_vector = Generator.from_james_vector(vector, backend=backend)
        for again in (
            Generator.from_james_counters(level, seed, *counters, backend=backend),
            Generator.restore(from_vector.save(), backend=backend),
            from_vector,
        ):
            assert again.uniform(30).tolist() == numbers[position:][:30]
            assert again.james_vector() == vectors[position + 30]
        generator.uniform()


def test_james_counters_past_a_billion():
    generator = Generator("james_lux4", 1, backend="cpu")
    generator.skip(24 * 10**8 + 5)
    assert generator.james_counters() == (900_000_005, 38)
    assert Generator.from_james_counters(4, 1, 900_000_005, 38, backend="cpu").position == generator.position
    assert Generator.from_james_counters(389, 1, 900_000_005, 38, backend="cpu").save() == generator.save()


VECTOR = [*ring_vectors(3, 1, 21)][-1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Generator("james_lux5"), "engine = 'james_lux5'.*did you mean"),
        (lambda: Generator("ranlux"), "did you mean 'gsl_ranlux', .* or 'ranluxpp'"),
        (lambda: Generator(backend="gpu"), "cuda for the GPU"),
        (lambda: Generator.restore({}), "is a dict; give the text"),
        (lambda: Generator.from_james_vector([VECTOR[:5], VECTOR[5:]]), "ragged"),
        (lambda: Generator().uniform(np.array([2, -3])), "size = -3"),
        (lambda: Generator(seed=-1), "seed = -1"),
        (lambda: Generator(seed=1.5), "whole number"),
        (lambda: Generator(seed=True), "seed = true"),
        (lambda: Generator(seed=2147483563), "from 0 to 2147483562"),
        (lambda: Generator("gsl_ranlxs0", 2**31), "the all-zero state"),
        (lambda: Generator("luscher_ranlxd1", 0), "from 1 to"),
        (lambda: Generator("ranluxpp", 2**64), "less than"),
        (lambda: Generator("clhep_ctor_lux3", 3 * 2**24), "all-zero"),
        (
            lambda: Generator("clhep_ctor_lux3", 2**24 - 3, streams=4, stream_seeding="consecutive"),
            "all-zero",
        ),
        (lambda: Generator(seed=2147483560, streams=4, stream_seeding="consecutive"), "also uses the next 3"),
        (lambda: Generator(streams=0), "streams = 0"),
        (lambda: Generator(streams=2**40), "streams needs .* TiB"),
        (lambda: Generator().uniform(10**13), "needs .* TiB"),
        (lambda: Generator().uniform(-1), "size = -1"),
        (lambda: Generator().uniform(3, int), "float64 or float32"),
        (lambda: Generator("ranluxpp").raw(3, np.int32), "must be int64"),
        (lambda: Generator().skip(2**96), r"under 2\^96"),
        (lambda: Generator().skip(1e23), "must be an integer"),
        (lambda: Generator(backend="cpu").uniform(out=np.empty(8)[::2]), "contiguous"),
        (lambda: Generator(backend="cpu").uniform(out=[0.0]), "writable array"),
        (lambda: Generator(backend="cpu").uniform(out=np.frombuffer(bytes(8))), "writable array"),
        (lambda: Generator(streams=2, backend="cpu").uniform(out=np.empty(3)), "must start with"),
        (lambda: Generator("gsl_ranlux").james_vector(), "use save"),
        (lambda: Generator(replicate=1).james_counters(), "use james_vector"),
        (lambda: Generator.from_james_counters(3, 1, 24, 0), "discarded step"),
        (lambda: Generator.from_james_vector(VECTOR[1:]), "25 integers"),
        (lambda: Generator.from_james_vector([*VECTOR[:24], VECTOR[24] + 1]), "not a position"),
        (lambda: Generator.from_james_vector([2**24, *VECTOR[1:]]), "must lie from 0"),
        (lambda: Generator.from_james_vector([0] * 24 + [3001024]), "never changes"),
        (lambda: Generator.from_james_vector([2**24 - 1] * 24 + [-3001024]), "never changes"),
        (lambda: Generator.from_james_vector([*VECTOR[:24], -VECTOR[24]]), "not a state"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_stream_does_not_run_into_the_next_and_a_refusal_loses_nothing(backend):
    generator = Generator(backend=backend)
    generator.skip(2**96 - 3)
    with pytest.raises(InputError, match="past a stream's"):
        generator.skip(4)
    wanted = expected("james_lux3", 0, [0], range(2**96 - 3, 2**96 + 9))[0].tolist()
    assert generator.raw(6).tolist() + Generator.restore(generator.save()).raw(6).tolist() == wanted


@pytest.mark.parametrize(("streams", "distribution"), [(None, "uniform"), (7, "normal"), (64, "raw")])
def test_a_buffer_hands_out_the_sequence_in_aligned_pieces(backend, streams, distribution):
    buffer = Buffer(Generator(streams=streams, backend=backend), 1000, distribution=distribution)
    pieces = [buffer.take(size) for size in (128, (2, 64), 0, 1, 300, 700, 5000, 3, 128)]
    assert {(p.ctypes.data if backend == "cpu" else p.data.ptr) % 512 for p in pieces if p.size} == {0}
    found = np.concatenate([to_host(piece).ravel() for piece in pieces])
    wanted = getattr(Generator(streams=streams, backend="cpu"), distribution)(len(found), found.dtype)
    assert (found == wanted.T.ravel()[: buffer.n_taken]).all()


@pytest.mark.gpu
def test_torch_shares_memory_with_pieces_and_out():
    torch = pytest.importorskip("torch")
    wanted, piece = Generator(backend="cpu").uniform(256, np.float32), Buffer(Generator()).take(256)
    for tensor in (torch.from_dlpack(piece), torch.as_tensor(piece, device="cuda")):
        assert tensor.data_ptr() == piece.data.ptr
    large = torch.zeros(2**28, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        Generator().uniform(out=large)
        assert large.min().item() > 0 and (large[:256].cpu().numpy() == wanted).all()


@pytest.mark.gpu
@pytest.mark.parametrize("streams", [1, 2**20 + 1])
def test_over_2_32_numbers_in_one_array(streams):
    if namespace("cuda").cuda.runtime.memGetInfo()[0] < 2**35:
        pytest.skip("needs 32 GiB on the device")
    count = 2**32 // streams + 5000 // streams + 1
    found = Generator(streams=streams).raw(count, np.int32)[-1, -99:]
    assert found.tolist() == expected("james_lux3", 0, [streams - 1], range(count - 99, count))[0].tolist()

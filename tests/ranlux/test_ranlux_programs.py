"""The numbers are those of the third-party programs."""

import ctypes
import ctypes.util
import json
import shutil
import subprocess

import numpy as np
import pytest

from verikernels import InputError
from verikernels.ranlux import Generator
from verikernels.ranlux.problem.engines import ENGINES
from verikernels.ranlux.verify import reference


def drawn_at(engine, seed, position, count, backend, method="uniform"):
    generator = Generator(engine, seed, backend=backend)
    generator.skip(position)
    return getattr(generator, method)(count).tolist()


@pytest.mark.parametrize("engine", ENGINES)
def test_recorded_outputs(backend, reference_file, engine):
    files = [
        json.loads(reference_file(f"ranlux/{name}.json").read_text()) for name in ("vectors", "edge_cases")
    ]
    assert set(files[0]["engines"]) == set(ENGINES)
    for recorded in filter(None, (file["engines"].get(engine) for file in files)):
        for seed, values in recorded["seeds"].items():
            scale, seed = 2 ** recorded["scale_bits"], int(seed)
            expected = dict(enumerate(values["first"])) | values["at"] | values.get("padded_at", {})
            in_order = Generator(engine, seed, backend=backend).uniform(10**6 + 1)
            for position, value in ((int(position), value / scale) for position, value in expected.items()):
                where = (ENGINES[engine], seed, 0, 0, position)
                assert reference.uniform(*where, reference.output(*where)) == value
                assert drawn_at(engine, seed, position, 1, backend) == [value]
                assert position > 10**6 or float(in_order[position]) == value


@pytest.mark.parametrize(
    ("engine", "seed", "position", "published"),
    [
        ("james_lux3", None, 0, [0.53981817, 0.76155043, 0.06029940, 0.79600263, 0.30631220]),
        ("james_lux3", 0, 100, [0.43156743, 0.03774416, 0.24897110, 0.00147784, 0.90274453]),
        ("james_lux4", 1, 0, [0.94589490, 0.47347850, 0.95152789, 0.42971975, 0.09127384]),
        ("james_lux4", 1, 100, [0.02618265, 0.03775346, 0.97274780, 0.13302165, 0.43126065]),
    ],
)
def test_what_james_published(backend, engine, seed, position, published):
    assert [round(number, 8) for number in drawn_at(engine, seed, position, 5, backend)] == published


def test_what_the_standard_requires(backend):
    assert drawn_at("std_ranlux24", None, 9999, 1, backend, "raw") == [9901578]
    assert drawn_at("std_ranlux48", None, 9999, 1, backend, "raw") == [249142670248501]


def test_a_seed_that_gsl_takes_as_negative():
    assert drawn_at("gsl_ranlxd2", 3 * 10**9, 999, 1, "cpu") == [0.044015880226986326]
    for name in ("gsl_ranlxd2", "gsl_ranlxs0", "gsl_ranlux"):
        assert (
            reference.output(ENGINES[name], 3 * 10**9, 0, 0, 999)
            == drawn_at(name, 3 * 10**9, 999, 1, "cpu", "raw")[0]
        )
        with pytest.raises(InputError, match="the all-zero state"):
            Generator(name, 2147483563 if name == "gsl_ranlux" else 2**32)


def test_ranluxpp_at_the_edge_of_its_arithmetic(backend):
    assert drawn_at("ranluxpp", 0, 0, 12, backend, "raw") == [1] + [0] * 11


@pytest.mark.parametrize("engine", [name for name in ENGINES if name.startswith("gsl_")])
def test_gsl_itself(backend, engine):
    if not (library := ctypes.util.find_library("gsl")):
        pytest.skip("needs GSL (libgsl-dev)")
    gsl, rng = ctypes.CDLL(library), np.random.default_rng(0)
    gsl.gsl_rng_alloc.restype, gsl.gsl_rng_uniform.restype = ctypes.c_void_p, ctypes.c_double
    state = ctypes.c_void_p(
        gsl.gsl_rng_alloc(ctypes.c_void_p.in_dll(gsl, engine.replace("gsl_", "gsl_rng_")))
    )
    last = ENGINES[engine].seeds[-1]
    for seed in (0, 128480, 3 * 10**9, last, *rng.integers(last, size=12, dtype=np.uint64).tolist()):
        gsl.gsl_rng_set(state, ctypes.c_ulong(seed))
        theirs, position = [gsl.gsl_rng_uniform(state) for _ in range(5000)], int(rng.integers(5000))
        assert drawn_at(engine, seed, 0, 5000, backend) == theirs
        assert drawn_at(engine, seed, position, 5000 - position, backend) == theirs[position:]
    gsl.gsl_rng_free(state)


@pytest.mark.parametrize("name", ["ranlux24", "ranlux48"])
def test_the_standard_library_itself(backend, tmp_path, name):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    source = """
        #include <iostream>
        #include <random>
        int main() {
          for (unsigned long long seed, position; std::cin >> seed >> position;) {
            std::NAME engine(seed);
            engine.discard(position);
            for (int k = 0; k < 60; k++) std::cout << engine() << ' ';
          }
        }"""
    program, rng = tmp_path / "program", np.random.default_rng(0)
    subprocess.run(
        ["g++", "-O1", "-xc++", "-", "-o", program], input=source.replace("NAME", name).encode(), check=True
    )
    seeds = [0, 128480, 2147483563, 2**32 - 1, *rng.integers(2**32, size=20).tolist()]
    cases = [(seed, position) for seed in seeds for position in (0, int(rng.integers(10**5)))]
    theirs = subprocess.check_output(program, input=" ".join(f"{s} {p}" for s, p in cases), text=True)
    ours = [number for case in cases for number in drawn_at(f"std_{name}", *case, 60, backend, "raw")]
    assert ours == [*map(int, theirs.split())]

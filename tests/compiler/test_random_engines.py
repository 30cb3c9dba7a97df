"""A compiled function's draws from RANLUX, against big integers."""

import numpy as np
import pytest

from verikernels._compiler.library.draws import Listed
from verikernels._compiler.numerical.interpreter import Rng, interpreted
from verikernels._compiler.point_functions import launch
from verikernels._compiler.point_functions.program import translate_function
from verikernels._runtime.backends import to_host
from verikernels.random_engines import random_engines


def uneven(rng):
    """The threads of a warp draw different counts, and so run out at different times."""
    total = 0.0
    for _ in range(rng.integers(60)):
        total += rng.normal() if rng.random() < 0.5 else rng.random()
    return total


@pytest.mark.parametrize("name", ["ranluxpp", "std_ranlux24", "luscher_ranlxd1"])
def test_each_thread_draws_its_own_stream(compiler, name):
    engine, size = random_engines()[name], 70
    seeds, replicates = np.arange(size) // 3, np.arange(size) % 3 * 2**40
    inputs = {
        "rng": engine.starts(seeds, replicates, compiler.backend),
        "rng.settings": engine.settings(compiler.backend),
    }
    program = translate_function(uneven, {}, None, 10, engine)
    found = launch.run(program, inputs, np.zeros(1, int), size, compiler.backend)
    pairs = zip(seeds.tolist(), replicates.tolist(), strict=True)
    expected = [interpreted(uneven)(Rng(Listed(engine.draws(*pair)))) for pair in pairs]
    assert to_host(found.outputs["value"]).tolist() == expected and len({*expected}) > 60

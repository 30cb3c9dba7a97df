"""The report's pictures of the tests' p-values and of the numbers themselves."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from verikernels.pictures import Axis, Curve, Curves, Example, Floats, Histogram, Missing, Picture, thinned

_TESTS = ("p_uniformity", "p_serial", "p_streams")
_MOST_STREAMS, _MOST_NUMBERS = 16, 2**16


def pictures(examples: Sequence[Example], scalars: Mapping[str, Floats]) -> Iterator[Picture]:
    curves = []
    for name in _TESTS:
        if n := len(p := np.sort(scalars[name][np.isfinite(scalars[name])])):
            curves.append(Curve(name, ((np.arange(n) + 0.5) / n)[thinned(n)], p[thinned(n)], "dots"))
    if curves:
        yield Curves(
            "p-values",
            Axis("quantile of a uniform distribution"),
            Axis("p-value"),
            [*curves, Curve("uniform", np.array([0.0, 1.0]), np.array([0.0, 1.0]), "guide")],
            caption="Sorted. Those of a good generator follow the diagonal, if the points share no numbers.",
        )
    if "numbers" not in (first := examples[0]).arrays:
        yield Missing("A histogram of the numbers", output="numbers")
        return
    streams = min(int(first.scalars["streams"]), _MOST_STREAMS)
    numbers = first.arrays["numbers"][:streams, : _MOST_NUMBERS // streams]
    numbers = numbers[np.isfinite(numbers)]
    counts, edges = np.histogram(numbers, 20)
    caption = f"{len(numbers):,} numbers from the start of the first streams, for {first.label}."
    yield Histogram("The numbers", Axis("number"), edges, counts.astype(float), caption=caption)

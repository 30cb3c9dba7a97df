"""The built-in models against xDEVS, Cadmium and closed forms."""

import json
import math
from itertools import chain

import numpy as np
import pandas as pd
import pytest

from verikernels import Status, Verdict, devs
from verikernels.devs import Kind
from verikernels.devs.problem.wiring import places_of


def couplings(model):
    """From a level's own inputs, between its parts, and to its own outputs; without the seeder's."""
    counts = [0, 0, 0]
    for place in places_of(model)[1:]:
        for one in getattr(place.model, "_couplings", ()):
            counts[0 if not one.source._part else 1 if one.target._part else 2] += math.prod(one.shape)
    return counts


def test_devstone_counts_of_xdevs(backend, reference_file):
    cases = pd.read_csv(reference_file("devs/devstone_counts.csv"))
    assert len(cases) == 51
    for case in cases.itertuples():
        nested = devs.build("devstone", topology=case.type, width=case.width, depth=case.depth)
        assert couplings(nested) == [case.eic, case.ic, case.eoc], case
        model = devs.flatten(nested)
        solution = devs.solve(model, backend=backend)
        assert solution.observables == {name: getattr(case, name) for name in solution.observables}, case
        assert (model.n_components - 1, solution.n_steps, solution.n_messages) == (
            case.atomics,
            case.steps,
            case.events,
        )
        assert solution.n_confluent == case.confluent and solution.verdict == Verdict.CHECKED
        assert solution.n_internal - 1 == solution.n_external == case.internal_calls - case.confluent


@pytest.mark.parametrize(
    ("topology", "events", "steps"), [("LI", 7, 2), ("HI", 13, 4), ("HO", 13, 4), ("HOmod", 139, 9)]
)
def test_devstone(solve, topology, events, steps):
    """The counts are those of xDEVS."""
    solution = solve(devs.build("devstone", topology=topology, width=4, depth=3), trace=True)
    assert (solution.observables["events"], solution.n_steps, solution.end_time) == (events, steps, 0)


@pytest.mark.parametrize(("name", "times"), [("3_5_100", (3, 5, 100)), ("2_4_20_ties", (2, 4, 20))])
def test_gpt_traces_of_xdevs(solve, reference_file, name, times):
    given = dict(zip(("period", "processing_time", "observation_time"), times, strict=True))
    model = devs.flatten(devs.build("gpt", **given))
    trace, ours, theirs = solve(model, trace=True).trace, [], []
    for at in np.flatnonzero(trace.kind != Kind.OUTPUT):
        own = (trace.step == trace.step[at]) & (trace.component == trace.component[at])
        who = (trace.step[at], model.name(trace.component[at]), Kind(trace.kind[at]).name.lower()[:3])
        sent = trace.message[own & (trace.kind == Kind.OUTPUT), 0].tolist()
        ours.append(
            (*who, trace.time[at], trace.elapsed[at], trace.next_time[at], trace.n_received[at], sent)
        )
    for row in pd.read_csv(reference_file(f"devs/gpt_trace_{name}.csv")).itertuples():
        received, sent = ([*chain(*json.loads(text).values())] for text in (row.inputs, row.outputs))
        sent = [1 if text == "True" else int(text) for text in sent]
        theirs.append(
            (row.step, row.model, row.kind, row.time, row.elapsed, row.next_time, len(received), sent)
        )
    assert sorted(ours) == sorted(theirs)


def shares(solution):
    return np.stack([solution.final_states[f"Sir.state.{name}"] for name in "sir"], axis=1)


def test_cadmium_s_own_epidemic(backend, reference_file):
    model = devs.flatten(devs.build("sir", scenario=reference_file("devs/cadmium_sir_grid_config.json")))
    totals = pd.read_csv(reference_file("devs/cadmium_sir_totals.csv"))
    series = devs.solve(model, 417, sample_interval=1, backend=backend).series
    ours = np.stack([series[name] for name in ("susceptible", "infected", "recovered")], axis=1)
    apart = abs(np.rint(ours * 10**7) - totals[["sum_s_milli", "sum_i_milli", "sum_r_milli"]].to_numpy())
    # Later, ties in the rounding depend on the order in which Cadmium's hash map gives the neighbours.
    assert apart[:141].max() == 0 and apart.max() < 10
    for time, cells in (
        pd.read_csv(reference_file("devs/cadmium_sir_cells.csv.gz")).query("time < 141").groupby("time")
    ):
        solution = devs.solve(model, time + 1, final_states=True, backend=backend)
        assert (np.rint(1000 * shares(solution)) == cells[["s_milli", "i_milli", "r_milli"]]).all(axis=None)
        assert solution.n_external + solution.n_confluent == totals.transitions[: time + 1].sum()
        assert solution.n_internal + solution.n_confluent == totals.outputs[: time + 1].sum()
    assert model.name(101) == "cells[-23, -23]"


def test_a_wrapped_epidemic_of_cadmium(backend, reference_file):
    model = devs.build("sir", scenario=reference_file("devs/cadmium_sir_wrapped_moore_config.json"))
    path = reference_file("devs/cadmium_sir_wrapped_moore_cells.csv")
    table = pd.read_csv(path, converters=dict.fromkeys("sir", float))
    for time, cells in table.groupby("time"):
        solution = devs.solve(model, time + 1, final_states=True, backend=backend)
        assert (shares(solution) == cells[["s", "i", "r"]]).all(axis=None)


def test_a_generated_epidemic_follows_its_rule(solve):
    model = devs.build("sir", size=7, infected_share=0.2)
    solution = solve(model, 12, seed=[1, 2], final_states=True, sample_interval=5)
    assert solution.digest[0] != solution.digest[1]
    i = solve(model, 0, seed=1, final_states=True).final_states["Sir.state.i"].reshape(7, 7)
    s, r = 1 - i, 0 * i
    for _ in range(12):
        near = sum(np.pad(i, 1)[a : a + 7, b : b + 7] * 100 * (1 / 9) for a in range(3) for b in range(3))
        caught = s * 0.8 * np.minimum(1, 0.4 * near / 100)
        i, r = (np.floor(1000 * x + 0.5) / 1000 for x in (i + caught - i * 0.2, r + i * 0.2))
        s = 1 - i - r
    assert r.any() and (solution.final_states["Sir.state.r"][0] == r.ravel()).all()


def test_the_infected_share(backend):
    infected = devs.solve(devs.build("sir", size=100, infected_share=0.3), 0, backend=backend).observables[
        "infected"
    ]
    assert abs(infected / 0.1 - 0.3) < 4 * math.sqrt(0.3 * 0.7) / 100


@pytest.mark.parametrize("size", [1, 5, 8, 17, 33])
def test_toggle_at_any_size(compiled, size):
    """The original's minimum reads unset memory unless the number of cells is a multiple of 256."""
    solution = compiled(devs.build("toggle", size=size), 6)
    assert (solution.n_steps, solution.n_confluent, solution.n_internal + solution.n_external) == (
        5,
        5 * size**2,
        0,
    )
    assert solution.observables == {"n_on": size**2, "n_received": 5 * (3 * size - 2) ** 2}
    assert (solution.status, solution.verdict, solution.end_time) == (Status.OK, Verdict.CHECKED, 5)


@pytest.mark.parametrize(("servers", "stations", "load"), [(1, 1, 0.8), (3, 1, 0.7), (2, 3, 0.5)])
def test_queues_meet_erlang_s_formula(backend, servers, stations, load):
    offered = load * servers
    tail = offered**servers / math.factorial(servers) / (1 - load)
    wait = (
        tail
        / (tail + sum(offered**k / math.factorial(k) for k in range(servers)))
        / (2 * servers * (1 - load))
    )
    options = {"arrival_rate": 2 * offered, "service_rate": 2, "servers": servers, "stations": stations}
    solution = devs.solve(
        devs.build("queue", **options, arrivals=20_000), replicate=np.arange(60), backend=backend
    )
    assert (solution.observables["n_served"] == 20_000).all()
    expected = {
        "mean_wait": wait,
        "mean_sojourn": wait + 0.5,
        "mean_waiting": 2 * offered * wait,
        "utilization": load,
    }
    for name, value in expected.items():
        runs = solution.observables[name]
        # The 99.9% interval, which is itself narrow.
        assert abs(runs.mean() - value) < 3.5 * runs.std(ddof=1) / math.sqrt(60) < 0.05 * value, name


def test_a_run_does_not_depend_on_its_batch(solve, monkeypatch):
    model = devs.flatten(devs.build("queue", arrivals=50, servers=2, stations=2))
    monkeypatch.setattr("verikernels.devs.simulation.batches._BATCH_BYTES", {"cpu": 10**5, "cuda": 10**5})
    options = {"sample_interval": 9, "trace": True, "max_events": 300}
    together, alone = solve(model, replicate=np.arange(9), **options), solve(model, replicate=7, **options)
    assert len(set(together.digest)) == 9 and together.digest[7] == alone.digest
    assert (together.series["n_served"][7, : len(alone.series["time"])] == alone.series["n_served"]).all()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "parameters", "until", "count"),
    [
        ("sir", {"size": 500, "infected_share": 1e-4}, 60, 1),
        ("sir", {"size": 150}, 10, 5),
        ("sir", {"size": 20}, 10, 700),
        ("queue", {"arrivals": 40}, None, 5000),
        ("devstone", {"topology": "HOmod", "width": 70, "depth": 3}, None, 1),
    ],
)
def test_the_gpu_s_own_launch_shapes_agree_with_the_cpu(name, parameters, until, count):
    model, options = (
        devs.flatten(devs.build(name, **parameters)),
        {"replicate": np.arange(count), "sample_interval": 7},
    )
    on_gpu, on_cpu = (devs.solve(model, until, **options, backend=backend) for backend in ("cuda", "cpu"))
    np.testing.assert_equal(vars(on_gpu), vars(on_cpu) | {"backend": "cuda"})

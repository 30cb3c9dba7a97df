"""Cell-DEVS: delays, neighbourhoods and scenario files."""

import json
import math
from itertools import product
from typing import NamedTuple

import numpy as np
import pytest

from verikernels import InputError, devs
from verikernels.devs import Kind
from verikernels.devs.models.sir import Sir
from verikernels.devs.problem.layout import At

BASE = {
    "scenario": {"shape": [3, 4], "origin": [-1, 0]},
    "cells": {
        "default": {
            "state": {"p": 50},
            "config": {"rec": 0.5},
            "neighborhood": [{"type": "moore", "vicinity": 0.1}],
        },
        "sick": {"state": {"s": 0.5, "i": 0.5}, "cell_map": [[0, 1]]},
    },
}


class Echo(devs.Cell):
    """Takes on what it last heard, and tells of it that much later."""

    most_pending = 2
    state = devs.State(0)

    def rule(self):
        for heard, _ in self.neighbors.latest():
            self.state = heard
        return self.state

    def delay(self):
        return self.state


class Script(devs.Atomic):
    said = devs.Parameter((0, 0, 0, 0))
    at = devs.State(0)
    out = devs.Output(int)

    def time_advance(self):
        return 1 if self.at < 4 else math.inf

    def output(self):
        self.out.send(self.said[self.at])

    def internal(self):
        self.at += 1


def echoed(solve, delay_type, said):
    model = devs.Coupled()
    cell, script = model.add("cell", Echo(delay_type)), model.add("script", Script(said=said))
    model.connect(script.out, cell.neighbors)
    solution = solve(model, trace=True)
    trace = solution.trace
    sent = (trace.kind == Kind.OUTPUT) & (trace.component == 0)
    return solution.message or [*zip(trace.time[sent], trace.message[sent, 0], strict=True)]


@pytest.mark.parametrize(
    ("delay_type", "said", "outputs"),
    [
        ("inertial", (4, 9, 5, 5), [(8, 5)]),
        ("transport", (4, 9, 5, 5), [(5, 4), (8, 5), (11, 9)]),
        ("hybrid", (4, 9, 5, 5), [(5, 4), (8, 5)]),
        ("transport", (4, 3, 3, 3), [(5, 4), (5, 3)]),
        ("hybrid", (4, 3, 3, 3), [(5, 3)]),
        ("transport", (9, 6, 2, 2), [(5, 2), (8, 6), (10, 9)]),
        ("hybrid", (5, 6, 4, 4), [(6, 5), (7, 4)]),
        ("inertial", (1, 7, 7, 7), [(2, 1), (9, 7)]),
        ("transport", (0, 0, 0, 0), []),
    ],
)
def test_delays(solve, delay_type, said, outputs):
    assert echoed(solve, delay_type, said) == [(0, 0), *outputs]


def test_no_pending_output_is_dropped_silently(solve):
    assert "raise most_pending" in echoed(solve, "transport", (6, 7, 8, 9))
    assert "negative" in echoed(solve, "transport", (-1, 0, 0, 0))


def test_a_class_may_set_its_delay_type(tmp_path):
    class Kept(Sir):
        delay_type = "transport"

    (path := tmp_path / "scenario.json").write_text(json.dumps(BASE), encoding="utf-8")
    devs.add_scenario(model := devs.Coupled(), "grid", Kept, path)
    model.add("plain", Kept())
    model.add("other", Kept("hybrid"))
    assert devs.flatten(model)._groups[0].values["delay_type"][0].tolist() == [1] * 13 + [2]
    with pytest.raises(InputError, match="delay_type = 7"):
        Kept(7)


@pytest.mark.parametrize(
    ("body", "message"),
    [({"due": devs.State(0.0)}, "Cell uses that name"), ({"delay_typ": "hybrid"}, "did you mean delay_type")],
)
def test_a_cell_s_own_names_are_guarded(body, message):
    with pytest.raises(InputError, match=message):
        (model := devs.Coupled()).add("cell", type("Mine", (Echo,), body)())
        devs.flatten(model)


def couplings(model):
    """{(receiver, sender): weight}"""
    flat = devs.flatten(model)
    layout, graph = flat._layout, flat._graph
    receivers = np.repeat(np.arange(flat.n_components), np.diff(graph[: layout[At.SOURCES]]))
    weights = flat._constants[0].view(float)[np.arange(len(receivers)) & layout[At.WEIGHT_MASK]]
    found = dict(zip(zip(receivers, graph[layout[At.SOURCES] :], strict=False), weights, strict=True))
    assert len(found) == flat.n_couplings
    return found


@pytest.mark.parametrize("seed", range(40))
def test_neighbourhoods_follow_their_definition(seed):
    rng = np.random.default_rng(seed)
    shape, wrapped = tuple(rng.integers(1, 6, rng.integers(1, 4)).tolist()), bool(seed % 2)
    cells, entries, expected = [*product(*map(range, shape))], [], {}
    for vicinity in range(1, 4):
        kind = rng.choice(["moore", "von_neumann", "euclidean", "relative", "absolute"]).item()
        entry = {"type": kind, "vicinity": vicinity, "range": rng.choice([0, 1, 1.5, 2]).item()}
        if kind in ("relative", "absolute"):
            entry["neighbors"] = listed = rng.integers(
                -3 * (kind == "relative"), shape, (2, len(shape))
            ).tolist()
        else:
            size = {"moore": max, "von_neumann": sum, "euclidean": lambda d: math.hypot(*d)}[kind]
            listed = [
                d for d in product(range(-2, 3), repeat=len(shape)) if size([*map(abs, d)]) <= entry["range"]
            ]
        for cell, vector in product(cells, listed):
            other = np.add(vector, cell if kind != "absolute" else 0)
            if (other := tuple(other % shape if wrapped else other)) in cells:
                expected[cells.index(cell), cells.index(other)] = vicinity
        entries.append(entry)
    devs.add_grid(model := devs.Coupled(), "cells", Sir(), shape, entries, wrapped=wrapped)
    assert couplings(model) == expected


def test_a_grid_s_vicinity_is_one_unless_given():
    entries = [{"type": "moore"}, {"type": "relative", "neighbors": [[0]], "vicinity": 0}]
    devs.add_grid(model := devs.Coupled(), "cells", Sir(), 2, entries)
    assert couplings(model) == {(0, 0): 0, (0, 1): 1, (1, 0): 1, (1, 1): 0}


def scenario(tmp_path, content, **overrides):
    path = tmp_path / "scenario.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return devs.build("sir", scenario=path, **overrides)


def changed(*keys, to):
    content = held = json.loads(json.dumps(BASE))
    for key in keys[:-1]:
        held = held[key]
    held[keys[-1]] = to
    return content


def test_named_cells_are_merge_patches(tmp_path):
    patch = {"config": {"rec": None, "vir": 0.1}, "delay": "hybrid", "cell_map": [[1, 3], [-1, 0]]}
    patch["neighborhood"] = [{"type": "absolute", "neighbors": [[0, 1]], "vicinity": 2}]
    model = scenario(tmp_path, changed("cells", "far", to=patch), susc=0.3)
    values = {leaf: own[0] for leaf, own in devs.flatten(model)._groups[0].values.items()}
    assert values["state.i"].nonzero()[0].tolist() == [5] and values["state.p"].tolist() == [50]
    assert (values["rec"][[0, 1, 11]].tolist(), values["susc"].tolist()) == ([0.2, 0.5, 0.2], [0.3])
    assert values["delay_type"][[0, 1]].tolist() == [2, 0] and values["vir"][[0, 1]].tolist() == [0.1, 0.4]
    assert {pair: weight for pair, weight in couplings(model).items() if pair[0] in (0, 11)} == {
        (0, 5): 2,
        (11, 5): 2,
    }


NEAR = {"type": "von_neumann", "vicinity": 0.25, "range": 1}
OWN = {"type": "relative", "vicinity": 1, "neighbors": [[0, 0]]}


def town(*neighborhood, **more):
    default = {"state": {"p": 100, "s": 1, "i": 0, "r": 0}, "neighborhood": [*neighborhood, OWN]} | more
    sick = {"state": {"s": 0.9, "i": 0.1}, "cell_map": [[1, 1]]}
    return {"scenario": {"shape": [4, 5]}, "cells": {"default": default, "sick": sick}}


@pytest.mark.parametrize(
    ("content", "infected", "recovered"),
    [
        (town(NEAR, model="SIR", eoc=["out"]) | {"viewer": [{"field": "i"}], "filter": {}}, 0.058, 0.03165),
        *[
            (town(NEAR | {"type": name, "range": 2.5}), 0.3386, 0.1195)
            for name in ("manhattan", "taxicab", "snake")
        ],
        (town(NEAR | {"type": "minkowski", "p": 1, "range": 2}), 0.3386, 0.1195),
        *[(town(NEAR | {"type": name, "range": 2}), 0.6375, 0.2795) for name in ("chebyshev", "chessboard")],
        (town({"type": "absolute", "vicinity": 0.7, "neighbors": [[1, 1]]}, NEAR), 0.38855, 0.2235),
    ],
)
def test_scenarios_give_what_cadmium_gives(tmp_path, content, infected, recovered):
    """The figures are those of Cadmium v2, commit 9de7387, for the first name of each neighbourhood."""
    found = devs.solve(scenario(tmp_path, content), 8, backend="cpu").observables
    assert (found["infected"], found["recovered"]) == pytest.approx((infected, recovered), abs=1e-12)


def test_an_asymmetric_scenario_equals_the_grid_that_it_spells_out(tmp_path):
    cells, grid = {"default": {"state": {"p": 100, "s": 1, "i": 0, "r": 0}}}, [*product(range(4), range(5))]
    for cell in grid:
        near = {str(one): 1 if one == cell else 0.25 for one in grid if math.dist(one, cell) <= 1}
        cells[str(cell)] = {"neighborhood": near} | (
            {"state": {"s": 0.9, "i": 0.1}} if cell == (1, 1) else {}
        )
    named, plain = (devs.flatten(scenario(tmp_path, one)) for one in ({"cells": cells}, town(NEAR)))
    assert devs.solve(named, 8, backend="cpu").digest == devs.solve(plain, 8, backend="cpu").digest
    assert named.name(7) == "cells[(1, 2)]"


class Link(NamedTuple):
    offset: tuple[int, int]
    mobility: float
    lanes: int = 2


class Compass(devs.Cell):
    """Weighs its neighbours by their direction. A well takes on what is poured in."""

    vicinity, cell_models = Link, ("land", "well")
    state = devs.State(0.0)
    heard = devs.State(0.0)
    poured = devs.Input(int)

    def rule(self):
        self.heard = 0.0
        for _, link in self.neighbors.latest():
            self.heard += (100 * link.offset[0] + link.offset[1]) * link.mobility * link.lanes
        return sum(self.poured) if self.cell_model == 1 else self.state


def test_a_rule_sees_fields_and_offsets_and_the_file_s_ports_work(solve, tmp_path):
    near = {"type": "relative", "neighbors": [[0, 1], [-1, 0]], "vicinity": {"mobility": 0.5}}
    far = {"type": "absolute", "neighbors": [[1, 2]], "vicinity": 3}
    well = {"model": "well", "eic": [["rain", "poured"]], "eoc": ["level"], "cell_map": [[1, 0]]}
    cells = {"default": {"model": "land", "neighborhood": [far, near]}, "well": well}
    (path := tmp_path / "field.json").write_text(
        json.dumps({"scenario": {"shape": [2, 3]}, "cells": cells}), "utf-8"
    )
    devs.add_scenario(field := devs.Coupled(), "cells", Compass, path)
    model = devs.Coupled()
    part, script = model.add("field", field), model.add("script", Script(said=(5, 5, 7, 7)))
    model.connect(script.out, part.rain)
    model.connect(part.level, model.output("level", float))
    solution = solve(model, final_states=True, outputs=True)
    towards_far = 9 * np.array([102, 101, 100, 2, 1, 0])
    assert solution.final_states["Compass.heard"].tolist() == [
        *towards_far + np.array([1, 1, 0, -99, -100, -100])
    ]
    assert [solution.outputs[f"level.{name}"].tolist() for name in ("time", "message")] == [
        [0, 2, 4],
        [0, 5, 7],
    ]


def test_offsets_go_the_short_way_round():
    entries = [{"type": "absolute", "neighbors": [[0, 0]], "vicinity": {"mobility": 1, "lanes": 1}}]
    cells = devs.add_grid(model := devs.Coupled(), "cells", Compass(), (1, 5), entries, wrapped=True)
    assert devs.solve(model, final_states=True, backend="reference").final_states[
        "Compass.heard"
    ].tolist() == [0, -1, -2, 2, 1]
    with pytest.raises(InputError, match="by add_grid or add_scenario"):
        model.connect(cells.published, cells.neighbors)


@pytest.mark.parametrize(
    ("shape", "vicinity", "message"),
    [
        ((2, 2), {"mobilty": 1}, "did you mean 'mobility'"),
        ((2, 2), {}, "mobility must be given"),
        (4, 1, "must be 1 int"),
    ],
)
def test_a_vicinity_must_fit_its_class(shape, vicinity, message):
    with pytest.raises(InputError, match=message):
        devs.add_grid(devs.Coupled(), "cells", Compass(), shape, [{"type": "moore", "vicinity": vicinity}])


def test_a_file_as_an_editor_saves_it(tmp_path):
    text = "\ufeff\n" + json.dumps(BASE, indent="\t").replace("\n", "\r\n").replace("moore", "Moore") + "\n\n"
    digests = [devs.solve(scenario(tmp_path, one), 3, backend="reference").digest for one in (BASE, text)]
    assert digests[0] == digests[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(BASE)[:-9], "line 1: not valid JSON"),
        ("[]", "the file = .*must be a mapping"),
        ('{"cells": {}, "cells": {}}', "'cells' appears twice"),
        (changed("scenario", "shape", to=[3, 0]), r"scenario.shape\[1\] = 0"),
        (changed("scenario", "shape", to=[10**6, 10**6]), "the limit is"),
        (changed("scenario", "origin", to=[1]), "origin must have 2"),
        (changed("scenario", "warpped", to=True), "scenario.warpped: unknown key; did you mean 'wrapped'"),
        (changed("cells", "default", "neighborhood", 0, "range", to=math.inf), "range = inf: .* finite"),
        (
            changed("cells", "sick", "cellmap", to=[]),
            "cells.sick.cellmap: unknown key; did you mean 'cell_map'",
        ),
        (changed("cells", "sick", "delay_type", to="hybrid"), "did you mean 'delay'"),
        (changed("cells", "default", "neighbourhood", to=[]), "did you mean 'neighborhood'"),
        (changed("cells", "default", "neighborhood", 0, "radius", to=2), "did you mean 'range'"),
        (changed("cells", "default", "neighborhood", 0, "type", to="minkowski"), r"\[0\].p is missing"),
        (
            changed("cells", "default", "neighborhood", 0, "vicinity", to={"a": 1}),
            "set vicinity to a NamedTuple",
        ),
        (
            changed("cells", "default", "neighborhood", 0, "vicinity", to="near"),
            "vicinity: 'near' is not a valid",
        ),
        (changed("cells", "default", "eic", to=[["in", "nowhere"]]), "eic: .* no port or state 'nowhere'"),
        (changed("scenario", "default_delay", to="transport"), "Cadmium's version 1"),
        (changed("cells", to=[{"cell_id": [0, 0]}]), "Cadmium's version 1"),
        ({"shape": [2, 2], "cells": BASE["cells"]}, "Cadmium's version 1"),
        ({"cells": BASE["cells"]}, "scenario is missing"),
        ({"cells": {"north": {"neighborhood": {"nroth": 1}}}}, "no cell 'nroth'; did you mean 'north'"),
        (
            changed("cells", "sick", "cell_map", to=[[2, 0]]),
            r"\[2, 0\] is outside the grid, \[-1, 0\] to \[1, 3\]",
        ),
        (changed("cells", "sick", "cell_map", to=[[0]]), "each with 2"),
        (
            changed("cells", "more", to={"cell_map": [[0, 1]]}),
            "cells.more and cells.sick have a cell in common",
        ),
        (changed("cells", "sick", "state", "I", to=1), "cells.sick.state.I is not a field"),
        (changed("cells", "sick", "state", "p", to=1.5), "cells.sick.state.p: 1.5 is not a valid int"),
        (
            changed("cells", "sick", "state", "s", to="most"),
            "cells.sick.state.s: 'most' is not a valid float",
        ),
        (changed("cells", "sick", "state", "s", to=math.nan), "cells.sick.state.s must be"),
        (changed("cells", "default", "config", "rec", to=math.inf), "config.rec must be .* finite"),
        (changed("cells", "sick", "cell_type", to="other"), "cell types"),
        (changed("cells", "default", "config", "recc", to=1), "did you mean 'rec'"),
        (changed("cells", "default", "delay", to="inert"), "did you mean 'inertial'"),
        (changed("cells", "default", "neighborhood", 0, "type", to="hex"), r"neighborhood\[0\].type = 'hex'"),
        (
            changed("cells", "default", "neighborhood", 0, "type", to="relative"),
            r"neighborhood\[0\].neighbors must",
        ),
    ],
)
def test_a_bad_scenario_names_its_fault(tmp_path, content, message):
    with pytest.raises(InputError, match=f"scenario.json: .*{message}"):
        scenario(tmp_path, content)

"""A study's outputs: those of every model, and those that one model adds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from verikernels.devs.problem.coupled import Coupled
from verikernels.devs.problem.layout import shown_words
from verikernels.devs.problem.network import derived_of, groups_of, observables_of
from verikernels.devs.problem.wiring import places_of
from verikernels.devs.simulation.batches import Key, Results
from verikernels.devs.simulation.readout import titles
from verikernels.devs.translation.program import translate
from verikernels.errors import InputError
from verikernels.interface import Output
from verikernels.parameters import ABSENT

_TRACE = {
    "step": ("The event's step, from 0", "int64"),
    "time": ("The event's time", "float64"),
    "component": ("Its component: they are numbered from 0, class by class, as they were added", "int64"),
    "kind": ("0 for an output; 1, 2 or 3 for an internal, external or confluent transition", "int64"),
    "port": ("An output's place among its class's output ports, or -1", "int64"),
    "message": ("An output's numbers", "float64"),
    "n_received": ("The messages in a transition's bags, or -1", "int64"),
    "elapsed": ("A transition's time since the component's last", "float64"),
    "next_time": ("The component's next internal event after a transition", "float64"),
}
_WITNESSES = ("digest", "prefix_digest", "prefix_steps", "n_couplings", "on_gpu", "is_cut")

COMMON = {
    "n_internal": Output("Internal transitions", "int64"),
    "n_external": Output("External transitions", "int64"),
    "n_confluent": Output("Confluent transitions", "int64"),
    "n_messages": Output("Messages, once for each bag that they reach", "int64"),
    "n_unrouted": Output("Messages sent on a port that leads to no component", "int64"),
    "n_steps": Output("Steps of the simulator", "int64"),
    "n_components": Output("Atomic components", "int64"),
    "end_time": Output("Time of the last step"),
    "elapsed_s": Output(
        "The run's share of its batch's time, with building and compiling", units="s", varies=True
    ),
    **{
        f"trace_{name}": Output(
            text,
            dtype,
            ("event", "field") if name == "message" else ("event",),
            on_request=True,
            comes_with=("trace",),
        )
        for name, (text, dtype) in _TRACE.items()
    },
    "trace_n_events": Output(
        "Events of the whole run; the trace has them all if max_events is at least this",
        "int64",
        on_request=True,
        comes_with=("trace",),
    ),
    **dict.fromkeys(_WITNESSES, Output("For running the point again", "int64", witness=True)),
}


def _name_of(key: Key) -> str:
    part, name = key
    if key == ("series", "time"):
        return "sample_time"
    forms = {"series": "{}_series", "final_states": "final_{}", "shapes": "shape_{}", "trace": "trace_{}"}
    return forms.get(part, "{}").format(name.replace(".", "_"))


def of_model(model: Coupled) -> tuple[dict[str, Output], int]:
    """Check a model without flattening its couplings, and return its outputs and number of components."""
    places = places_of(model)
    groups = groups_of(places)
    observables = observables_of(places, groups)
    found = {("series", "time"): Output("Time of the sample", dims=("sample",))}
    translate([(group.cls, group.averaged) for group in groups])
    for name in (*observables, *derived_of(places, observables)):
        found["observables", name] = Output(f"The model's {name} at the end")
        found["series", name] = Output(f"The model's {name} at each sample's time", dims=("sample",))
    for title, group in zip(titles(groups), groups, strict=True):
        for leaf, kind in shown_words(group.cls).items():
            dtype, dims = "float64" if kind is float else "int64", (f"{title}_component",)
            text = f"{title}.{leaf} at the end"
            found["final_states", f"{title}.{leaf}"] = Output(
                text, dtype, dims, on_request=True, comes_with=("final_states",)
            )
        text = f"The shape in which the components of {title} were added; the last axis varies fastest"
        found["shapes", title] = Output(
            text, "int64", (f"{title}_axis",), on_request=True, comes_with=("final_states",)
        )
    names = [*map(_name_of, found)]
    if repeated := [name for at, name in enumerate(names) if name in names[:at]]:
        raise InputError(
            f"two of the model's outputs would be called {repeated[0]}; rename an observable or a state"
        )
    return dict(zip(names, found.values(), strict=True)), sum(group.count for group in groups)


def by_name(
    results: Results, wanted: Mapping[str, Output]
) -> tuple[dict[str, NDArray[Any]], dict[str, NDArray[Any]]]:
    """Return the wanted arrays and each point's lengths. An output that a model lacks is left blank."""
    keys, size = {_name_of(key): key for key in results.arrays}, len(results.arrays["", "status"])
    if unknown := results.part("observables").keys() - wanted.keys():
        raise InputError(
            f"this point's model has the observable {min(unknown)}, "
            "which that of the study's first point lacks; put this point first"
        )
    arrays, lengths = {}, {}
    for name, output in wanted.items():
        if name not in keys:
            shape = (size, *[0] * len(output.dims))
            arrays[name] = np.full(shape, np.nan if output.dtype == "float64" else ABSENT)
            continue
        arrays[name] = results.arrays[keys[name]].astype(output.dtype, copy=False)
        if output.dims:
            lengths[name] = results.lengths[keys[name]]
    return arrays, lengths


def agree(fresh: NDArray[Any], stored: NDArray[Any]) -> bool:
    """Compare exactly. Stored messages may be padded with fields that another point of their batch needed."""
    if not fresh.ndim and not np.ndim(stored):
        return bool(fresh == stored or (fresh != fresh and stored != stored))
    if fresh.ndim == 2:
        stored = stored[:, : fresh.shape[1]]
    return np.array_equal(fresh, stored, equal_nan=True)

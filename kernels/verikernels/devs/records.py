"""What `solve` returns, as NumPy arrays. For a batch, each has a leading `run` axis."""

from dataclasses import dataclass

from verikernels._runtime.backends import Array


@dataclass(frozen=True, kw_only=True)
class Trace:
    """The events of complete steps. Each array is (event,). Within a step, outputs precede transitions.

    In a batch, a shorter trace is padded with -1 and NaN.
    """

    step: Array
    """The event's step, counted from 0."""
    time: Array
    component: Array
    """The component's number. `Network.name` gives its name."""
    kind: Array
    """A `Kind`."""
    port: Array
    """For an output, the index of its port among the class's output ports. Otherwise -1."""
    message: Array
    """(event, field): for an output, the numbers in the message, padded with NaN."""
    n_received: Array
    """The number of messages received. Only transitions have this, `elapsed` and `next_time`."""
    elapsed: Array
    next_time: Array
    n_events: Array
    """The number of events in the whole run. Beyond `max_events` the trace is cut, with `Status.LIMIT`."""
    names: Array
    """The bytes of a JSON text that names the components, ports and fields. `trace_table` reads it."""


@dataclass(frozen=True, kw_only=True)
class Solution:
    """A run with `Status.ERROR` has its `message`, and its trace and samples so far. The rest is 0 or NaN."""

    n_internal: Array
    n_external: Array
    n_confluent: Array
    n_messages: Array
    """Deliveries: a message counts once for each bag that it reaches."""
    n_unrouted: Array
    """Messages sent on a port that leads to no component."""
    n_steps: Array
    end_time: Array
    """The time of the last step."""
    digest: Array
    """A hash of every transition with its time and new state. All three engines give the same."""
    observables: dict[str, Array]
    histograms: dict[str, Array]
    """(bin,) for each `NAME_histogram` of a tally, and (edge,) for its `NAME_edges`."""
    series: dict[str, Array]
    """(sample,) for each observable and for `time`, given a `sample_interval`. Padded with NaN."""
    final_states: dict[str, Array]
    """On request: (component,) for each "Class.state". A queue gives its length, and an array all entries."""
    state_series: dict[str, Array]
    """On request: (sample, component) for each "Class.state", as floats."""
    records: dict[str, Array]
    """On request: (record,) for each tally's "NAME.value", "NAME.time" and "NAME.component"."""
    outputs: dict[str, Array]
    """On request: (message,) for each of the model's own output ports. "PORT.time", "PORT.sender", and
    "PORT.message" or for a tuple each "PORT.message.field". An array of ports also has "PORT.index"."""
    trace: Trace | None
    status: Array
    """int8: `Status.OK`, `LIMIT` at the time limit or with a cut trace, or `ERROR`."""
    verdict: Array
    """int8: `Verdict.CHECKED` if the engine's invariants hold, or `FAILED`; `UNCHECKED` after an error."""
    message: Array
    backend: str

"""What `solve` returns, as NumPy arrays. For a batch, each has a leading `run` axis."""

from dataclasses import dataclass

from verikernels._runtime.backends import Array


@dataclass(frozen=True, kw_only=True)
class Trace:
    """Events of whole steps, each (event,). In a step the outputs come first, and then the transitions.

    In a batch, a shorter trace is padded with -1 and NaN.
    """

    step: Array
    """From 0."""
    time: Array
    component: Array
    """`Network.name` names it."""
    kind: Array
    """A `Kind`."""
    port: Array
    """Of an output: its place among the class's output ports. Otherwise -1."""
    message: Array
    """(event, field), of an output: the message's numbers, padded with NaN."""
    n_received: Array
    """Of a transition, as are the next two."""
    elapsed: Array
    next_time: Array
    n_events: Array
    """One number: the events of the whole run. Past `max_events` the trace is cut, with `Status.LIMIT`."""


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
    """Of the last step."""
    digest: Array
    """A hash of every transition with its time and new state. All three engines give the same."""
    observables: dict[str, Array]
    series: dict[str, Array]
    """(sample,) for each observable and for `time`, given a `sample_interval`. Padded with NaN."""
    final_states: dict[str, Array]
    """On request: (component,) for each "Class.state". A queue gives its length."""
    trace: Trace | None
    status: Array
    """int8: `Status.OK`, `LIMIT` at the time limit or with a cut trace, or `ERROR`."""
    verdict: Array
    """int8: `Verdict.CHECKED` if the engine's invariants hold, or `FAILED`; `UNCHECKED` after an error."""
    message: Array
    backend: str

"""Runs a batch on any engine, from its start to its checked results."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import count, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from verikernels._runtime.backends import Array, back_end, free_bytes, require_memory, to_host
from verikernels.devs.problem.clock_rounding import CLOCK_OVERFLOW, LOST_ADVANCE
from verikernels.devs.problem.derived import evaluated
from verikernels.devs.problem.layout import NEVER, SITE_BITS, At, Header
from verikernels.devs.problem.limits import MOST_COMPONENTS, MOST_SAMPLES
from verikernels.devs.problem.network import Network
from verikernels.devs.simulation import readout
from verikernels.devs.simulation.engine import Bounds, Engine
from verikernels.devs.verify.simulator import BAD_ADVANCE, ZERO_TIME_LOOP, word
from verikernels.errors import InputError, ParameterError
from verikernels.verdicts import Status, Verdict

COUNTS = ("n_internal", "n_external", "n_confluent", "n_messages", "n_unrouted", "n_steps")
ROOT = 3
"""The root from which the keys of the runs' random streams are derived."""
_BATCH_BYTES = {"cpu": 2**28, "cuda": 2**32}
_ENGINES = {
    "cpu": "cpu.solve.CpuEngine",
    "cuda": "cuda.solve.CudaEngine",
    "reference": "verify.engine.ReferenceEngine",
}

Key = tuple[str, str]
"""Names a result: the part of a `Solution` that holds it ("" at the top level), and its name there."""


class Settings(NamedTuple):
    until: float | None
    sample_interval: float | None
    max_zero_time_steps: int
    time_limit_s: float
    max_events: int
    """0 for no trace."""
    final_states: bool = False
    most_steps: int = 2**46


@dataclass
class Results:
    arrays: dict[Key, NDArray[Any]] = field(default_factory=dict)
    lengths: dict[Key, NDArray[np.int64]] = field(default_factory=dict)
    """Each run's length before padding, for the arrays that have more than one axis."""

    def add(self, part: str, arrays: dict[str, NDArray[Any]], lengths: Any = None) -> None:
        for name, array in arrays.items():
            self.arrays[part, name] = array
            if array.ndim > 1:
                self.lengths[part, name] = np.full(len(array), array.shape[1] if lengths is None else lengths)

    def part(self, part: str) -> dict[str, NDArray[Any]]:
        return {name: array for (own, name), array in self.arrays.items() if own == part}


def require_few_samples(until: float | None, interval: float | None) -> None:
    if until and interval and until / interval > MOST_SAMPLES:
        remedy = f"gives {until / interval:,.0f} samples, and the limit is {MOST_SAMPLES:,}; raise it"
        raise ParameterError("sample_interval", interval, remedy)


def simulate(network: Network, variants: Any, keys: Any, settings: Settings, backend: str) -> Results:
    """Simulate one run for each key, in batches that fit in memory."""
    module, name = _ENGINES[backend].rsplit(".", 1)
    kind: type[Engine] = getattr(back_end("verikernels.devs", module), name)
    run_bytes = 8 * kind.lay_out(network, settings.max_events)[1]
    require_memory(
        2.0 * run_bytes, kind.backend, "one run", "lower max_events, a queue's capacity, or the model's size"
    )
    room = _BATCH_BYTES[kind.backend]
    if run_bytes * len(keys) > 2**29:
        room = min(room, free_bytes(kind.backend) // 3)
    bounds = Bounds(settings.most_steps, settings.max_zero_time_steps, math.ceil(1e9 * settings.time_limit_s))
    together, batches = max(room // run_bytes, 1), []
    for first in range(0, len(keys), together):
        rows = np.arange(first, min(first + together, len(keys)))
        with np.errstate(all="ignore"):
            results = _run(kind(network, variants[rows], keys[rows], bounds, settings.max_events), settings)
            _derive(network, variants[rows], results)
        del results.arrays["observables", "time"]
        batches.append((rows, _blank_errors(results)))
    return merged(batches, len(keys))


def merged(batches: Iterable[tuple[NDArray[Any], Results]], size: int) -> Results:
    """Merge batches into their rows of one result, and pad the arrays that a batch lacks or has shorter."""
    batches, whole = list(batches), Results()
    if len(batches) == 1 and np.array_equal(batches[0][0], np.arange(size)):
        return batches[0][1]
    for key in dict.fromkeys(key for _, results in batches for key in results.arrays):
        pieces = [(rows, results) for rows, results in batches if key in results.arrays]
        shape = np.max([results.arrays[key].shape for _, results in pieces], axis=0)[1:]
        dtype = pieces[0][1].arrays[key].dtype
        whole.arrays[key] = np.full((size, *shape), np.nan if dtype.kind == "f" else -1, dtype)
        for rows, results in pieces:
            place: Any = (rows, *map(slice, results.arrays[key].shape[1:]))
            whole.arrays[key][place] = results.arrays[key]
            if key in results.lengths:
                whole.lengths.setdefault(key, np.zeros(size, np.int64))[rows] = results.lengths[key]
    return whole


def _run(engine: Engine, settings: Settings) -> Results:
    until, results = math.inf if settings.until is None else settings.until + 0.0, Results()
    if settings.sample_interval:
        results.add("series", *_sample(engine, until, settings.sample_interval))
    ends, observables = engine.advance_and_read(word(until), partial(_read, engine, until))
    header = to_host(engine.memory[:, : len(Header)]).T
    end_time, is_cut = header[Header.CLOCK].view(float).copy(), header[Header.SOONEST] < word(until)
    own = {name: header[Header[name.upper()]].copy() for name in (*COUNTS, "prefix_steps")}
    own |= {name: header[Header[name.upper()]] & (2**63 - 1) for name in ("digest", "prefix_digest")}
    own |= {
        name: np.full(len(is_cut), getattr(engine.network, name)) for name in ("n_components", "n_couplings")
    }
    results.add("", own | {"end_time": end_time, "is_cut": is_cut})
    results.add("", _judge(engine, header, is_cut, *(end() for end in ends)))
    results.add(
        "observables", {"time": _reached(np, header, until)} | {n: f() for n, f in observables.items()}
    )
    if settings.final_states:
        results.add("final_states", readout.final_states(engine))
        results.add("shapes", readout.shapes(engine))
    if settings.max_events:
        results.add("trace", *readout.trace(engine))
        _count_events(results, header, settings.max_events)
    return results


def _count_events(results: Results, header: NDArray[np.int64], max_events: int) -> None:
    """Add each run's number of events, and give the status `LIMIT` to a run whose trace was cut."""
    status, verdict, message = (results.arrays["", name] for name in ("status", "verdict", "message"))
    n_events = np.where(status == Status.ERROR, 0, header[Header.N_SENT] + header[Header.N_TRANSITIONS])
    results.add("trace", {"n_events": n_events})
    for at in np.flatnonzero((n_events > max_events) & (verdict != Verdict.FAILED)).tolist():
        kept = results.lengths["trace", "step"][at]
        cut = f"the trace has only the first {kept:,} of {n_events[at]:,} events; raise max_events"
        message[at] = (
            f"{message[at]}. Also, {cut}" if message[at] else f"{cut}. All other outputs are complete"
        )
        status[at] = Status.LIMIT


def _read(engine: Engine, until: float) -> tuple[list[readout.Pending], dict[str, readout.Pending]]:
    """Start reading the observables, and the times of the latest and the next transition of any component."""
    n = engine.network.n_components
    lasts = engine.section(At.LAST_TIMES, n) if n else engine.header(Header.CLOCK)[:, None]
    ends = [readout.extreme(lasts, "max"), readout.extreme(engine.section(At.NEXT_TIMES, max(n, 1)), "min")]
    return ends, _observe(engine, partial(_reached, engine.xp, engine.memory.T, until))


def _reached(xp: Any, header: Array, until: float) -> Array:
    """The time that each run has reached. `header` is (word, run)."""
    is_short = (header[int(Header.SOONEST)] < word(until)) | (until == math.inf)
    return xp.where(is_short, header[int(Header.CLOCK)].view(float), until)


def _observe(engine: Engine, times: Callable[[], Array]) -> dict[str, readout.Pending]:
    return {name: readout.observe(engine, one, times) for name, one in engine.network._observables.items()}


def _sample(
    engine: Engine, until: float, interval: float
) -> tuple[dict[str, NDArray[Any]], NDArray[np.int64]]:
    """Sample the observables, each time after all events at that time.

    Without `until`, a run's last sample is the first one after the run has ended.
    """
    is_open, samples = np.ones(len(engine.memory), bool), []
    lengths, names = np.zeros(len(is_open), np.int64), ("time", *engine.network._observables)
    for k in count():
        if (time := k * interval) >= until or not is_open.any():
            break
        if k > MOST_SAMPLES:
            raise InputError(f"a run has over {MOST_SAMPLES:,} samples; set until, or raise sample_interval")
        engine.advance(horizon := word(time) + 1)
        soonest = to_host(engine.header(Header.SOONEST))
        is_open &= (soonest >= horizon) & (to_host(engine.header(Header.FAULT)) == 0)
        times = np.full(len(is_open), time)
        samples.append(
            np.where(is_open, [times, *(f() for f in _observe(engine, times.copy).values())], np.nan)
        )
        lengths += is_open
        is_open &= (soonest < NEVER) | (until < math.inf)
    series = np.stack(samples, axis=2) if samples else np.empty((len(names), len(is_open), 0))
    return dict(zip(names, series[..., : lengths.max()], strict=True)), lengths


def _derive(network: Network, variants: NDArray[Any], results: Results) -> None:
    for (name, derived), part in product(network._derived.items(), ("observables", "series")):
        if known := results.part(part):
            values = evaluated(name, derived, variants, known)
            results.add(part, {name: values}, results.lengths.get((part, "time")))


def _judge(
    engine: Engine, header: NDArray[np.int64], is_cut: NDArray[np.bool_], latest: Array, soonest: Array
) -> dict[str, NDArray[Any]]:
    """Decide each run's status, verdict and message. Each invariant compares two independent records."""
    clock, faults = header[Header.CLOCK], header[Header.FAULT]
    invariants = {
        "the messages received are not those sent": header[Header.UNDELIVERED] % 2**32 == 0,
        "an output had no internal or confluent transition": header[Header.UNCHANGED] % 2**32 == 0,
        "the transitions do not add up": header[Header.N_INTERNAL : Header.N_CONFLUENT + 1].sum(axis=0)
        == header[Header.N_TRANSITIONS],
        "the clock is not the time of the last transition": latest == clock,
        "an event was missed": (soonest == header[Header.SOONEST]) & (soonest >= clock),
    }
    status = np.where(faults, Status.ERROR, np.where(is_cut, Status.LIMIT, Status.OK)).astype(np.int8)
    verdict, message = np.full(len(status), Verdict.CHECKED, np.int8), np.full(len(status), "", object)
    message[is_cut] = "stopped at the time limit; set until, or raise time_limit_s"
    for fault, holds in invariants.items():
        verdict[~holds], message[~holds] = Verdict.FAILED, fault
    reasons = ("", BAD_ADVANCE, ZERO_TIME_LOOP, LOST_ADVANCE, CLOCK_OVERFLOW, *engine.faults)
    for at in np.flatnonzero(faults).tolist():
        rank, site = divmod(int(faults[at]), 2**SITE_BITS)
        name, time = engine.network.name(MOST_COMPONENTS - rank), clock[at].view(float)
        verdict[at], message[at] = Verdict.UNCHECKED, f"{name} at time {time:.15g}: {reasons[site]}"
    return {"status": status, "verdict": verdict, "message": message}


def _blank_errors(results: Results) -> Results:
    """Blank the results of failed runs, since engines stop at different points within the failing step.

    The trace and the samples from before that step are kept.
    """
    failed = results.arrays["", "status"] == Status.ERROR
    if failed.any():
        for (part, name), array in results.arrays.items():
            if part not in ("trace", "series") and name not in ("status", "verdict", "message"):
                array[failed] = np.nan if array.dtype.kind == "f" else 0
    return results

"""A generator whose streams continue exactly from one call to the next."""

import math
import operator
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from verikernels._runtime.backends import (
    Array,
    Backend,
    as_array,
    back_end,
    backend_of,
    borrowing,
    choose,
    namespace,
    require_memory,
    to_backend,
    to_host,
)
from verikernels.errors import InputError, ParameterError
from verikernels.ranlux.formats import james_vector, saved_state
from verikernels.ranlux.parameters import (
    CONSECUTIVE,
    STREAM_LENGTH,
    StreamSeeding,
    checked,
    checked_keys,
    warn_of_seeds,
)
from verikernels.ranlux.problem import jumps
from verikernels.ranlux.problem.engines import ENGINES, WORDS, Kind

Size = int | Sequence[int] | Array | None


def whole(name: str, value: Any, below: int) -> int:
    """Check a non-negative integer.

    Floats are refused, since a large one is not the number that was typed.
    """
    if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 <= operator.index(value) < below:
        limit = f"2^{below.bit_length() - 1}" if below > 2**16 else below
        raise ParameterError(name, value, f"must be an integer, at least 0 and under {limit}")
    return operator.index(value)


def shape_of(size: Size) -> tuple[int, ...]:
    sides: Any = () if size is None else size if np.iterable(size) else (size,)
    return tuple(whole("size", side, 2**62) for side in sides)


class Generator:
    """One or many random streams, each of which matches a reference program bit for bit.

    Stream 0 is the program's own sequence for `seed`, or for its default seed. Stream k of a replicate lies
    (replicate * 2^64 + k) * 2^192 blocks further on. With `streams`, arrays have a leading axis for streams
    `first_stream` onwards, and all move together. Any split into calls gives the same numbers.

    `seed` and `replicate` may be arrays of one length. Arrays then have a first axis for those points, before
    the one for `streams`.

    On CUDA, work is queued on CuPy's current stream, and arrays stay on the device.

    >>> generator = Generator("james_lux3", 314159265, backend="cpu")
    >>> generator.uniform(2).round(8)
    array([0.53981817, 0.76155043])
    >>> generator.skip(98)
    >>> Generator.restore(generator.save(), backend="cpu").uniform((1, 2)).round(8)
    array([[0.43156743, 0.03774416]])
    """

    def __init__(
        self,
        engine: str = "james_lux3",
        seed: Any = None,
        *,
        streams: int | None = None,
        first_stream: int = 0,
        replicate: Any = 0,
        stream_seeding: StreamSeeding = "jumped",
        backend: str = "auto",
    ) -> None:
        self._engine, self._backend = ENGINES[checked("engine", engine)], choose(backend)
        first, n_streams = whole("first_stream", first_stream, 2**63), checked("streams", streams)
        seeding = checked("stream_seeding", stream_seeding)
        reach = first + n_streams - 1 if seeding == "consecutive" else 0
        seeds, replicates = checked_keys(self._engine, seed, replicate, reach)
        self._axes = (*seeds.shape, *([] if streams is None else [n_streams]))
        if reach:
            warnings.warn(CONSECUTIVE, stacklevel=2)
        warn_of_seeds(self._engine, seeds.ravel(), (replicates.ravel() == 0) & (first == 0))
        require_memory(
            160 * math.prod(self._axes) * self._engine.copies,
            self._backend,
            f"starting {math.prod(self._axes):,} streams",
            "use fewer",
        )
        self._origin: dict[str, Any] = {
            "engine": self._engine.name,
            "seed": seeds.tolist(),
            "streams": None if streams is None else n_streams,
            "first_stream": first,
            "replicate": replicates.tolist(),
            "stream_seeding": seeding,
        }
        keys, indices = (seeds.ravel(), replicates.ravel()), range(first, first + n_streams)
        self._states = jumps.start(self._engine, *keys, indices, reach > 0, 0, self._backend)
        self._position = self._phase = 0

    @property
    def engine(self) -> str:
        return self._engine.name

    @property
    def streams(self) -> int | None:
        """The number of streams of all points together, or None for a single one without an axis."""
        return math.prod(self._axes) if self._axes else None

    @property
    def backend(self) -> Backend:
        return self._backend

    @property
    def position(self) -> int:
        """How many outputs of each stream have been drawn or skipped."""
        return self._position

    def uniform(self, size: Size = None, dtype: Any = None, *, out: Any = None) -> Array:
        """Draw uniform numbers in [0, 1), as output / 2^bits.

        The James and CLHEP engines add more bits to small outputs, as their programs do. `size` is the shape
        for one stream, in C order.

        `dtype` is float64 or float32, which takes the top 24 of 48 bits. `out` may replace both. It must be
        C-contiguous, or the transpose of a (draw, stream) array.
        """
        return self._draw(Kind.UNIFORM, size, dtype, out)

    def normal(self, size: Size = None, dtype: Any = None, *, out: Any = None) -> Array:
        """Draw normal numbers, as the inverse CDF of (output + 1/2) / 2^bits.

        Their size is at most 5.4 for 24 bits, and 7.9 for 48.
        """
        return self._draw(Kind.NORMAL, size, dtype, out)

    def raw(self, size: Size = None, dtype: Any = None, *, out: Any = None) -> Array:
        """Draw the raw integer outputs, of 24 or 48 bits. `dtype` is int64, or int32 for 24 bits."""
        return self._draw(Kind.INTEGER, size, dtype, out)

    def skip(self, count: int) -> None:
        """Pass over `count` outputs of each stream, without drawing them."""
        position = self._position + whole("count", count, STREAM_LENGTH)
        if position >= STREAM_LENGTH:
            raise InputError(
                f"{count:,} more from position {self._position:,} is past a stream's 2^96 outputs; "
                "use another stream"
            )
        self._move_to(position)

    def _move_to(self, position: int) -> None:
        blocks = position // self._engine.block - self._position // self._engine.block
        states = self._states.copy()
        jumps.advance(states, blocks * self._engine.p, self._backend)
        self._states, self._position = states, position

    def save(self) -> str:
        """Return the state as a line of text for `restore`, on any back end.

        Its length does not depend on `streams`.
        """
        return saved_state.dumps(self._origin | {"position": self._position})

    @classmethod
    def restore(cls, saved: str | bytes, *, backend: str = "auto") -> Self:
        """Make a generator that continues from the text that `save` returned."""
        fields = saved_state.loads(saved)
        position = int(fields.pop("position"))
        if "vector" in fields:
            generator = cls.from_james_vector(fields["vector"], backend=backend)
        else:
            generator = cls(first_stream=int(fields.pop("first_stream")), **fields, backend=backend)
        generator._move_to(position)
        return generator

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.save(), self._backend)

    def __repr__(self) -> str:
        return f"<Generator {self._origin} at position {self._position}, on {self._backend}>"

    def james_counters(self) -> tuple[int, int]:
        """Return K1 and K2 of James's RLUXAT.

        K1 + 10^9 K2 steps have run since seeding, including discarded ones.
        """
        self._require_james()
        if "vector" in self._origin or self._origin["first_stream"] or np.any(self._origin["replicate"]):
            raise InputError("James's counters describe only a seed's own sequence; use james_vector()")
        blocks, spent = divmod(self._position, 24)
        k2, k1 = divmod(blocks * self._engine.p + spent, 10**9)
        return k1, k2

    def james_vector(self) -> list[int]:
        """Return the state as the 25 integers of James's RLUXUT."""
        self._require_james()
        blocks, spent = divmod(self._position, 24)
        phase = self._phase + blocks * self._engine.p
        return james_vector.to_vector(int(self.engine[-1]), to_host(self._states), spent, phase)

    @classmethod
    def from_james_counters(cls, level: int, seed: int, k1: int, k2: int, *, backend: str = "auto") -> Self:
        """Restart as James's RLUXGO(level, seed, K1, K2) does.

        `level` may also be a level's p, such as 223.
        """
        level = next((k for k in range(5) if level == ENGINES[f"james_lux{k}"].p), level)
        generator = cls(f"james_lux{whole('level', level, 5)}", seed, backend=backend)
        blocks, spent = divmod(whole("k1", k1, 2**64) + 10**9 * whole("k2", k2, 2**96), generator._engine.p)
        if spent >= 24:
            raise ParameterError(
                "k1", k1, f"with k2 = {k2} this is a discarded step of level {level}; check all three"
            )
        generator.skip(24 * blocks + spent)
        return generator

    @classmethod
    def from_james_vector(cls, vector: Sequence[int], *, backend: str = "auto") -> Self:
        """Restart as James's RLUXIN does. `position` counts from the start of the vector's block."""
        restart = james_vector.from_vector(vector)
        generator = cls(f"james_lux{restart.level}", backend=backend)
        generator._origin = {"vector": np.asarray(vector).tolist()}
        generator._states = to_backend(restart.state, generator.backend)
        generator._position, generator._phase = restart.spent, restart.phase
        return generator

    def device_states(self) -> Array:
        """Return the streams' states for `cuda_header`'s `ranlux::Stream`, as a uint32 array on the back end.

        It is a copy, so a kernel's draws do not move this generator, whose next numbers are the same ones.
        """
        states = namespace(self._backend).empty((WORDS + 2, self._states.shape[1]), np.uint32)
        states[:-1], states[-1] = self._states, self._position % self._engine.block
        return states

    def _require_james(self) -> None:
        if self._engine.seeding != "james" or math.prod(self._axes) > 1:
            raise InputError("James's restart is for one stream of james_lux0 to james_lux4; use save()")

    def _draw(self, kind: Kind, size: Size, dtype: Any, given: Any) -> Array:
        xp, n_streams = namespace(self._backend), math.prod(self._axes)
        if given is None:
            shape, dtype = (*self._axes, *shape_of(size)), self._dtype(kind, dtype)
            what = f"drawing {math.prod(shape):,} numbers"
            require_memory(math.prod(shape) * dtype.itemsize, self._backend, what, "draw them in parts")
            out = xp.empty(shape, dtype)
        else:
            out = self._checked_out(given, kind, size, dtype)
        count, block = out.size // n_streams, self._engine.block
        position, spent = self._position + count, self._position % block
        if count:
            after = xp.empty_like(self._states) if spent + count >= block else None
            rows = out.reshape(n_streams, count) if out.flags.c_contiguous else out
            with borrowing(given):
                back_end(__package__, f"{self._backend}.solve").fill(
                    self._engine, self._states, spent, kind, rows, after
                )
            self._states, self._position = self._states if after is None else after, position
        return out[()] if given is None and not out.ndim else out

    def _dtype(self, kind: Kind, given: Any) -> np.dtype[Any]:
        floats, integers = ("float64", "float32"), ("int64", "int32")[: 48 // self._engine.bits]
        allowed = integers if kind == Kind.INTEGER else floats
        try:
            dtype = np.dtype(allowed[0] if given is None else given)
        except TypeError:
            dtype = np.dtype(object)
        if dtype not in allowed:
            raise ParameterError(
                "dtype", getattr(given, "__name__", str(given)), f"must be {' or '.join(allowed)}"
            )
        return dtype

    def _checked_out(self, given: Any, kind: Kind, size: Size, dtype: Any) -> Array:
        if size is not None or dtype is not None:
            raise InputError("out gives the shape and dtype; leave out size and dtype")
        fits = hasattr(given, "__dlpack__") and backend_of(given) == self._backend
        out = as_array(given) if fits else None
        if out is None or (self._backend == "cpu" and not out.flags.writeable):
            raise InputError(f"out must be a writable array on the generator's back end, {self._backend}")
        if out.device != self._states.device:
            raise InputError(
                f"out is on {out.device}; give an array on the generator's {self._states.device}"
            )
        self._dtype(kind, out.dtype)
        if out.shape[: len(self._axes)] != self._axes:
            raise InputError(f"out has shape {out.shape}; it must start with {self._axes}, for the streams")
        if not (
            out.flags.c_contiguous or (len(self._axes) == 1 and out.ndim == 2 and out.flags.f_contiguous)
        ):
            raise InputError(
                "out must be C-contiguous, or the transpose of a contiguous (draw, stream) array"
            )
        return out


def _unpickled(saved: str, backend: str) -> Generator:
    return Generator.restore(saved, backend=backend)

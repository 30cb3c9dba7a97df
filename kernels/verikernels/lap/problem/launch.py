"""Launch helpers for the solver and the verifier: the structs of batch.cuh, and kernels by dtype."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels._runtime.cuda_functions import CudaFunction, address, struct
from verikernels._runtime.pauses import launch_until_done
from verikernels.lap.problem.batch import Problems
from verikernels.lap.problem.limits import FEW_ROWS

NULL = np.uint64(0)
STATIC_SHARED_BYTES = 2048
"""No kernel declares more shared memory than this."""

Variants = dict[np.dtype[Any], CudaFunction]
_COST_TYPES: dict[np.dtype[Any], str] = {
    np.dtype("f8"): "double",
    np.dtype("f4"): "float",
    np.dtype("i4"): "int",
    np.dtype("i8"): "int64",
}


def variants(source: str, name: str, *more: object, cooperative: bool = False) -> Variants:
    """Return the template `name<Cost, more...>` for each cost dtype. `source` is relative to lap/."""
    path = Path(__file__).parents[1] / source
    rest = "".join(f", {argument}" for argument in more)
    return {
        dtype: CudaFunction(path, f"{name}<{cost}{rest}>", cooperative) for dtype, cost in _COST_TYPES.items()
    }


def share_rows(count: int, rows: int, least: int = 1) -> tuple[int, np.int32]:
    """Return the grid size and the rows for each warp, for blocks of four warps that stay in one problem."""
    share = max(least, min(count * rows >> 14, -(-rows // 4), 32))
    return count * -(-rows // (4 * share)), np.int32(share)


@dataclass(slots=True)
class Group:
    """Problems that share a launch."""

    count: int
    shorter: int
    longer: int
    dtype: np.dtype[Any]
    limited: bool
    batch: Array
    """`Batch` in batch.cuh."""
    table: Array
    """The group holds this array so that it is not freed before the launches are queued."""

    def under(self, limits: int, offsets: int = 0) -> "Group":
        """Return the same problems, each with its own limit. The arguments are addresses on the device."""
        batch = struct(*self.batch.view(np.int64)[:-2].tolist(), limits, offsets)
        return Group(self.count, self.shorter, self.longer, self.dtype, self.limited, batch, self.table)

    @property
    def search_block(self) -> int:
        """The block size for a search in which a thread owns a few columns."""
        return min(32 * max(-(-self.longer // 128), 1), 512)

    def launch_search(
        self, function: Variants, block: int, *arguments: object, shared_bytes: int = 0
    ) -> None:
        """Give each problem a block, which may have to pause: a search can read shorter² rows."""
        is_brief = self.shorter**2 * self.longer <= FEW_ROWS**3
        launch_until_done(
            function[self.dtype], self.count, block, *arguments, shared_bytes=shared_bytes, is_brief=is_brief
        )


def group(problems: Problems, members: Array | None = None) -> Group:
    """Make a group of all the problems, or of those whose indices are in `members`."""
    count, rows, cols = problems.shape
    shorter, longer, table, start, strides = min(rows, cols), max(rows, cols), None, 0, (0, 0, 0)
    itemsize = problems.dtype.itemsize
    if not isinstance(problems.costs, list):
        start, strides = (
            address(problems.costs),
            tuple(stride // itemsize for stride in problems.costs.strides),
        )
    if problems.sizes is not None:
        members = np.arange(count) if members is None else members
        sizes, count = problems.sizes[members], len(members)
        shorter, longer = int(sizes.min(axis=1).max(initial=0)), int(sizes.max(initial=0))
        if isinstance(problems.costs, list):
            matrices = [problems.costs[member] for member in members.tolist()]
            places = (
                np.array([(address(matrix), *matrix.strides) for matrix in matrices], np.int64).reshape(-1, 3)
                // itemsize
            )
        else:
            places = np.column_stack([members * strides[0], np.broadcast_to(strides[1:], (count, 2))])
        table = namespace("cuda").asarray(np.column_stack([members, places[:, :1], sizes, places[:, 1:]]))
    limit = int(np.array(problems.limit, problems.work_dtype).view(np.int64)) if problems.limit else 0
    flags = (problems.maximize, problems.limit is not None)
    return Group(
        count,
        shorter,
        longer,
        problems.dtype,
        problems.limit is not None,
        struct(start, address(table), *strides, rows, cols, shorter, longer, *flags, limit, 0, 0),
        table,
    )

"""What the launchers share: a batch as the structs of problem.cuh, and a function for each dtype."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from verikernels._runtime.backends import Array, namespace
from verikernels._runtime.cuda_functions import CudaFunction, address, struct
from verikernels.lap.problem.batch import Problems

_COST_TYPES: dict[np.dtype[Any], str] = {
    np.dtype("f8"): "double",
    np.dtype("f4"): "float",
    np.dtype("i4"): "int",
    np.dtype("i8"): "int64",
}


def variants(
    source: str, name: str, *more: object, cooperative: bool = False
) -> dict[np.dtype[Any], CudaFunction]:
    """The template `name<Cost, more...>` for each dtype of costs."""
    path = Path(__file__).parents[1] / source
    rest = "".join(f", {argument}" for argument in more)
    return {
        dtype: CudaFunction(path, f"{name}<{cost}{rest}>", cooperative) for dtype, cost in _COST_TYPES.items()
    }


def share_rows(count: int, rows: int, least: int = 1) -> tuple[int, np.int32]:
    """For blocks of four warps that each stay in one problem: the grid, and how many rows a warp owns."""
    share = max(least, min(count * rows >> 14, -(-rows // 4), 32))
    return count * -(-rows // (4 * share)), np.int32(share)


@dataclass(frozen=True)
class Group:
    """Problems that share a launch."""

    count: int
    shorter: int
    longer: int
    dtype: np.dtype[Any]
    batch: Array
    """`Batch` in problem.cuh."""
    table: Array
    """Kept here so that it outlives the launches' set-up."""

    def under(self, limits: Array, offsets: Array = None) -> "Group":
        """The same problems, each under its own limit. The caller keeps these arrays alive."""
        words = self.batch.view(np.int64)[:-2].tolist()
        return replace(self, batch=struct(*words, address(limits), address(offsets)))

    @property
    def search_block(self) -> int:
        """The block size for a search in which a thread owns a few columns."""
        return min(32 * max(-(-self.longer // 128), 1), 512)


def group(problems: Problems, members: Array | None = None) -> Group:
    """All the problems, or those with these indices."""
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
        struct(start, address(table), *strides, rows, cols, shorter, longer, *flags, limit, 0, 0),
        table,
    )

"""The methods of queues that need loops. They are written in the subset, and are inlined.

Each gets an `Unchecked` queue, which has the methods of `Queues` that change only its ends. The reference
simulator uses lists and `heapq` instead.
"""

from typing import Any


def insert(queue: Any, index: int, value: Any) -> None:
    """Move the items on the shorter side. As in a list, an index beyond an end stands for that end."""
    length = len(queue)
    place = min(max(index + length if index < 0 else index, 0), length)
    if 2 * place < length:
        queue.grow_left()
        for k in range(place):
            queue[k] = queue[k + 1]
    else:
        queue.grow()
        for k in range(length, place, -1):
            queue[k] = queue[k - 1]
    queue[place] = value


def take(queue: Any, place: int) -> Any:
    value, last = queue[place], len(queue) - 1
    if 2 * place < last:
        for k in range(place, 0, -1):
            queue[k] = queue[k - 1]
        queue.popleft()
    else:
        for k in range(place, last):
            queue[k] = queue[k + 1]
        queue.shrink()
    return value


def remove(queue: Any, value: Any) -> None:
    take(queue, _place_of(queue, value))


def _place_of(queue: Any, value: Any) -> int:
    place = 0
    while place < len(queue) and queue[place] != value:
        place += 1
    assert place < len(queue), "the value to remove is not in the queue"
    return place


def push(heap: Any, value: Any) -> None:
    item = heap.converted(value)
    heap.grow()
    heap[_raised(heap, len(heap) - 1, item)] = item


def pop_least(heap: Any) -> Any:
    last = heap.pop()
    least = heap[0]
    heap[_lowered(heap, 0, last)] = last
    return least


def remove_from_heap(heap: Any, value: Any) -> None:
    place = _place_of(heap, value)
    last = heap.pop()
    if place < len(heap):
        heap[_lowered(heap, _raised(heap, place, last), last)] = last


def _raised(heap: Any, gap: int, item: Any) -> int:
    """Move a gap towards the root until the item fits into it."""
    while gap > 0:
        parent = heap[(gap - 1) >> 1]
        if not item < parent:
            break
        heap[gap] = parent
        gap = (gap - 1) >> 1
    return gap


def _lowered(heap: Any, gap: int, item: Any) -> int:
    """Move a gap away from the root until the item fits. As in `heapq`, the right child wins a tie."""
    child = gap + gap + 1
    while child < len(heap):
        right = min(child + 1, len(heap) - 1)
        child = child if heap[child] < heap[right] else right
        lesser = heap[child]
        if item < lesser:
            break
        heap[gap] = lesser
        gap, child = child, child + child + 1
    return gap

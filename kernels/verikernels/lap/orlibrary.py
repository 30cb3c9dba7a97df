"""OR-Library's assignment files (Beasley, 1990): n, and then n x n costs or 1-based `row col cost` lines."""

import re
from itertools import islice

import numpy as np

from verikernels.backends import Array, require_memory
from verikernels.errors import InputError, shown


def read_orlibrary(text: str, format: str | None, maximize: bool) -> Array:
    """`format` is dense, sparse, or None to tell from the content."""
    first, *words = text.split() or [""]
    if not re.fullmatch(r"\d{1,18}", first, re.A):
        raise InputError(f"{_place(text, 0)}: {shown(first)} must be n, the number of rows")
    n, numbers = int(first), _numbers(text, words)
    if format is None:
        lines = [line for line in text.splitlines() if line.strip()][1:]
        # The last line does not count, since it may be cut off.
        in_threes = all(len(line.split()) == 3 for line in lines[:-1]) and len(lines[-1].split()) <= 3
        indexed = in_threes and len(numbers) >= 3 and not _bad_index(numbers, n).any()
        if indexed and len(numbers) == n * n:
            raise InputError(
                "these could be n x n costs or `row col cost` lines; set format to dense or sparse"
            )
        format = "sparse" if indexed or (in_threes and n > 3 and len(numbers) != n * n) else "dense"
    if format == "sparse":
        return _sparse(text, n, numbers, maximize)
    if len(numbers) < n * n:
        raise InputError(
            f"{_place(text, len(numbers))}: the file is cut off after {len(numbers):,} of {n} x {n} costs"
        )
    if len(numbers) > n * n:
        raise InputError(
            f"{_place(text, n * n + 1)}: there are more than {n} x {n} costs; correct n, or set format"
        )
    return numbers.reshape(n, n)


def _place(text: str, word: int) -> str:
    found = next(islice(re.finditer(r"\S+", text), word, None), None)
    return f"line {1 + text.count(chr(10), 0, found.start() if found else len(text))}"


def _numbers(text: str, words: list[str]) -> Array:
    whole = not re.search(r"[^\d\s+-]", text)
    numbers = np.empty(len(words), np.int64 if whole else np.float64)
    for at, word in enumerate(words):
        try:
            numbers[at] = number = int(word) if whole else float(word)
        except (ValueError, OverflowError):
            number = np.nan
        if number != number:
            raise InputError(f"{_place(text, at + 1)}: {shown(word)} is not a cost; write a number, or inf")
    return numbers


def _bad_index(numbers: Array, n: int) -> Array:
    return (np.arange(len(numbers)) % 3 < 2) & (
        (numbers < 1) | (numbers > n) | (numbers != np.floor(numbers))
    )


def _sparse(text: str, n: int, numbers: Array, maximize: bool) -> Array:
    if (bad := _bad_index(numbers, n)).any():
        at = int(bad.argmax())
        raise InputError(f"{_place(text, at + 1)}: {numbers[at]:g} must be a row or column from 1 to {n}")
    if len(numbers) % 3:
        raise InputError(f"{_place(text, len(numbers))}: the file is cut off within a `row col cost` line")
    require_memory(8.0 * n * n, "cpu", f"a matrix of {n:,} x {n:,}", "check n on the first line")
    triples = numbers.reshape(-1, 3)
    rows, cols, given = triples[:, 0].astype(np.int64) - 1, triples[:, 1].astype(np.int64) - 1, triples[:, 2]
    if given.dtype.kind == "i" and (inexact := abs(given) > 2**53).any():
        raise InputError(
            f"{_place(text, 3 * int(inexact.argmax()) + 1)}: a sparse file's integers must be within 2^53"
        )
    costs = np.full((n, n), -np.inf if maximize else np.inf)
    costs[rows, cols] = given
    if (clash := costs[rows, cols] != given).any():
        at = int(clash.argmax())
        raise InputError(
            f"{_place(text, 3 * at + 1)}: the pair {rows[at] + 1} {cols[at] + 1} has another cost later; keep one"
        )
    return costs

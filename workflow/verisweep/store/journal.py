"""The points that a solve job has finished so far, for whichever job next needs them.

`journals/SHARD/START-STOP.npz` is a piece: the outcomes of some batches among those rows, with their
identities. Pieces are a cache and no stored format: one that is missing or fails its checksum is passed over.
"""

import json
import shutil
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from verikernels.interface import Outcome
from verikernels.parameters import Column
from verikernels.verdicts import Status
from verisweep.store.files import Folder, backend_of, plan_of, replacing

_EVERY_S = 2.0
_MOST_HELD_BYTES = 2**27
_UNREADABLE = (OSError, BadZipFile, KeyError, ValueError, EOFError, NotImplementedError, RuntimeError)


def n_journaled(folder: Folder, shard: str) -> int:
    """How far the shard's job has got."""
    return max((int(piece.stem.split("-")[1]) for piece in _pieces(folder.journals / shard)), default=0)


def _pieces(directory: Path) -> list[Path]:
    return sorted(directory.glob("[0-9]*-*.npz"))


class Journal:
    def __init__(self, folder: Folder, shard: str, ids: Column, wanted: list[str]) -> None:
        self._folder, self._shard, self._ids, self._wanted = folder, shard, ids, wanted
        self._held: list[tuple[slice, Outcome]] = []
        self._held_bytes, self._written = 0, time.monotonic()

    def add(self, rows: slice, outcome: Outcome) -> None:
        """Writes a piece every few seconds, but none for the last rows, which the shard is about to hold."""
        self._held.append((rows, outcome))
        self._held_bytes += sum(array.nbytes for array in outcome.outputs.values())
        is_due = time.monotonic() - self._written > _EVERY_S or self._held_bytes > _MOST_HELD_BYTES
        if is_due and rows.stop < len(self._ids):
            self.flush()

    def flush(self) -> None:
        if not self._held:
            return
        arrays: dict[str, Any] = {}
        for k, (rows, outcome) in enumerate(self._held):
            arrays |= {
                f"{k}/ids": self._ids[rows].view("S32"),
                f"{k}/states": [outcome.status, outcome.verdict],
            }
            arrays[f"{k}/messages"] = json.dumps(
                [(int(row), text) for row, text in outcome.messages.items()]
            ).encode()
            arrays |= {f"{k}/outputs/{name}": array for name, array in outcome.outputs.items()}
            arrays |= {f"{k}/lengths/{name}": array for name, array in outcome.lengths.items()}
        path = self._folder.journals / self._shard / f"{self._held[0][0].start}-{self._held[-1][0].stop}.npz"
        with replacing(path, sync=False) as temporary, temporary.open("wb") as file:
            np.savez(file, n_batches=len(self._held), wanted=np.array(self._wanted, str), **arrays)
        self._held, self._held_bytes, self._written = [], 0, time.monotonic()

    def discard(self) -> None:
        shutil.rmtree(self._folder.journals / self._shard, ignore_errors=True)

    def stretches(self) -> Iterator[tuple[slice, Outcome | None]]:
        """All the shard's rows in order, each stretch with its outcome if a piece has it."""
        batches, source, row = self._search()
        breaks = np.flatnonzero((np.diff(source) != 0) | ((np.diff(row) != 1) & (source[1:] >= 0))) + 1
        loaded, outcome = -1, None
        for start, stop in pairwise([0, *breaks.tolist(), len(source)]):
            if source[start] >= 0 and source[start] != loaded:
                loaded, outcome = source[start], self._load(*batches[source[start]])
            is_kept = source[start] >= 0 and outcome
            yield (
                slice(start, stop),
                _part(outcome, row[start], stop - start) if is_kept and outcome else None,
            )

    def _search(self) -> tuple[list[tuple[Path, int]], Column, Column]:
        """The batches of this job's earlier attempts and of earlier plans; and each point's batch and row."""
        batches: list[tuple[Path, int]] = []
        source, row = np.full((2, len(self._ids)), -1)
        pieces = [
            piece
            for directory in self._folder.journals.glob("[0-9]*-*-*")
            if self._may_help(directory.name)
            for piece in _pieces(directory)
        ]
        places = dict(zip(self._ids.tolist(), range(len(self._ids)), strict=True)) if pieces else {}
        for piece in pieces:
            try:
                with np.load(piece) as arrays:
                    for k in range(arrays["n_batches"] if {*arrays["wanted"]} >= {*self._wanted} else 0):
                        mine = np.array([places.get(key, -1) for key in arrays[f"{k}/ids"].tolist()])
                        (rows,) = np.nonzero((mine >= 0) & (arrays[f"{k}/states"][0] != Status.ERROR))
                        source[mine[rows]], row[mine[rows]] = len(batches), rows
                        batches.append((piece, k))
            except _UNREADABLE:
                continue
        return batches, source, row

    def _may_help(self, other: str) -> bool:
        mine = self._shard
        return other == mine or (plan_of(other) != plan_of(mine) and backend_of(other) == backend_of(mine))

    def _load(self, piece: Path, k: int) -> Outcome | None:
        try:
            with np.load(piece) as arrays:
                status, verdict = arrays[f"{k}/states"]
                return Outcome(
                    {name: arrays[f"{k}/outputs/{name}"] for name in self._wanted},
                    status,
                    verdict,
                    dict(json.loads(arrays[f"{k}/messages"].item())),
                    {name: arrays[key] for name in self._wanted if (key := f"{k}/lengths/{name}") in arrays},
                )
        except _UNREADABLE:
            return None


def _part(outcome: Outcome, start: int, size: int) -> Outcome:
    rows = slice(start, start + size)
    return Outcome(
        {name: array[rows] for name, array in outcome.outputs.items()},
        outcome.status[rows],
        outcome.verdict[rows],
        {row: outcome.messages[start + row] for row in range(size) if start + row in outcome.messages},
        {name: array[rows] for name, array in outcome.lengths.items()},
    )

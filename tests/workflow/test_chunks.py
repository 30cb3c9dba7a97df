"""Chunks that our own threads compress, and arrays that pass between processes beside their pickle."""

from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock

import h5py
import numpy as np
import pytest

from verisweep.engine.workers.processes import ForkedProcess
from verisweep.store import chunks
from verisweep.store.shards import compression


@pytest.mark.parametrize("dtype", ["i1", "i4", "u8", "f8"])
@pytest.mark.parametrize("spread", [1, 2, 100])
def test_appended_chunks_are_those_that_hdf5_reads(tmp_path, monkeypatch, dtype, spread):
    monkeypatch.setattr(chunks, "_LEAST_SHARE_BYTES", 1)
    monkeypatch.setattr(chunks, "usable_cores", lambda: 3)
    monkeypatch.setattr(chunks, "_encoded", Mock(wraps=chunks._encoded))
    sizes = (1, 63, 640, 1, 7000, 0, 127, 128)
    parts = [np.random.default_rng(size).integers(spread, size=size).astype(dtype) for size in sizes]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        layout = {"maxshape": (None,), "chunks": (64,), "fletcher32": True, **compression(dtype)}
        dataset = file.create_dataset("data", (0,), dtype, **layout)
        for part in parts:
            chunks.append(dataset, part)
    with h5py.File(tmp_path / "a.h5") as file:
        assert np.array_equal(file["data"][()], np.concatenate(parts))
    assert chunks._encoded.called == (dtype != "f8")


@pytest.mark.parametrize("data", [b"\xff\xff", b"\xff" * 2001, b"\x01", bytes(range(256)) * 999])
def test_the_checksum_is_that_of_hdf5(tmp_path, data):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        values = np.frombuffer(data, np.uint8)
        dataset = file.create_dataset("data", data=values, chunks=values.shape, fletcher32=True)
        file.flush()
        assert dataset.id.read_direct_chunk((0,))[1][-4:] == chunks._fletcher32(data).to_bytes(4, "little")


def test_large_arrays_arrive_whole_and_in_order():
    numbers = np.arange(3 * 2**18.0).reshape(3, -1)
    arrays = [numbers, numbers[0, :5], numbers.T, numbers[:, ::2], numbers.astype(np.int8), np.empty((0, 2))]
    with closing(ForkedProcess(lambda: SimpleNamespace(get=lambda: arrays))) as process:
        for _ in range(2):
            for got, sent in zip(process.call("get"), arrays, strict=True):
                assert np.array_equal(got, sent) and got.dtype == sent.dtype and got.flags.writeable

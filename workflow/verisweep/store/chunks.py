"""Compressing a dataset's chunks on several threads. HDF5 would compress them one at a time.

A chunk is encoded as HDF5's own filters do it, so any reader can decode it.
"""

import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np

from verikernels._runtime.allowance import usable_cores
from verikernels.parameters import Column

_FILTERS = [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_FLETCHER32]
_MOST_THREADS = 8
_LEAST_SHARE_BYTES = 2**19
_MODULUS = 2**16 - 1


def append(dataset: h5py.Dataset, values: Column) -> None:
    """Add values at the end of a dataset that has one axis."""
    start, (step,) = len(dataset), dataset.chunks
    dataset.resize((start + len(values),))
    n_threads = min(usable_cores(), _MOST_THREADS, values.nbytes // _LEAST_SHARE_BYTES)
    first = -start % step
    n_whole = (len(values) - first) // step
    if min(n_threads, n_whole) < 2 or values.dtype != dataset.dtype or _filters(dataset) != _FILTERS:
        dataset[start:] = values
        return
    last, level = first + n_whole * step, dataset.compression_opts
    shares = np.array_split(np.ascontiguousarray(values[first:last]).reshape(-1, step), n_threads)
    with ThreadPoolExecutor(n_threads) as threads:
        encoded = threads.map(lambda chunks: _encoded(chunks, level), shares)
        dataset[start : start + first] = values[:first]
        for k, chunk in enumerate(chunk for share in encoded for chunk in share):
            dataset.id.write_direct_chunk((start + first + k * step,), chunk)
    dataset[start + last :] = values[last:]


def _filters(dataset: h5py.Dataset) -> list[int]:
    settings = dataset.id.get_create_plist()
    return [settings.get_filter(k)[0] for k in range(settings.get_nfilters())]


def _encoded(chunks: Column, level: int) -> list[bytes]:
    """Shuffle, deflate and checksum each row."""
    octets = chunks.view(np.uint8).reshape(*chunks.shape, chunks.itemsize)
    deflated = [zlib.compress(row, level) for row in np.ascontiguousarray(octets.swapaxes(1, 2))]
    return [data + struct.pack("<I", _fletcher32(data)) for data in deflated]


def _fletcher32(data: bytes) -> int:
    """HDF5's checksum of bytes that are not all zero. Its two sums run from 1 to the modulus."""
    running = np.frombuffer(data + bytes(len(data) % 2), ">u2").cumsum(dtype=np.int64)
    low, high = ((int(total) - 1) % _MODULUS + 1 for total in (running[-1], running.sum()))
    return high << 16 | low

"""Lüscher's RANLUX in many streams, bit for bit as the programs that physicists already use."""

from verikernels.ranlux.api import cuda_header, solve, verify
from verikernels.ranlux.bit_generator import BitGenerator
from verikernels.ranlux.buffer import Buffer
from verikernels.ranlux.generator import Generator
from verikernels.ranlux.records import Certificate, Solution

__all__ = ["BitGenerator", "Buffer", "Certificate", "Generator", "Solution", "cuda_header", "solve", "verify"]

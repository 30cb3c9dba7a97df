"""Lüscher's RANLUX in many streams, bit for bit as the programs that physicists already use."""

from verikernels.ranlux.api import cuda_header, solve, verify
from verikernels.ranlux.buffer import Buffer
from verikernels.ranlux.generator import Generator
from verikernels.ranlux.records import Certificate, Solution

__all__ = ["Buffer", "Certificate", "Generator", "Solution", "cuda_header", "solve", "verify"]

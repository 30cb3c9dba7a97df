"""0/1 knapsack: an exact solver that shows its answers to be optimal, and a random walk."""

from verikernels.knapsack.api import generate, solve, verify
from verikernels.knapsack.formats.files import read_instances
from verikernels.knapsack.records import Certificate, Instance, Solution

__all__ = ["Certificate", "Instance", "Solution", "generate", "read_instances", "solve", "verify"]

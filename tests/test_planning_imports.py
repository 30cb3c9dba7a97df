"""A process that only plans a study imports a kernel, and should not wait for its solver's libraries."""

import subprocess
import sys
from pathlib import Path

import pytest

import verikernels


@pytest.mark.parametrize("name", ["knapsack", "lap", "ranlux"])
def test_importing_a_kernel_loads_neither_numba_nor_scipy(name):
    code = f"import sys, verikernels.{name}.kernel; assert not {{'numba', 'scipy'}} & {{*sys.modules}}"
    subprocess.run([sys.executable, "-c", code], cwd=Path(verikernels.__file__).parents[1], check=True)

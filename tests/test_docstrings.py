import doctest
import importlib
import inspect

import pytest

from verikernels.interface import kernel_names


@pytest.mark.parametrize("kernel", kernel_names())
def test_public_examples_run(kernel):
    package = importlib.import_module(f"verikernels.{kernel}")
    modules = {inspect.getmodule(getattr(package, name)).__name__ for name in package.__all__}
    results = [doctest.testmod(importlib.import_module(module)) for module in modules]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0

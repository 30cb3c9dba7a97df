import gc
from pathlib import Path

import pytest

from verikernels._runtime.backends import gpu_obstacle, namespace

REFERENCE_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption(
        "--reference-data", type=Path, default=REFERENCE_DATA, help="folder of third-party results"
    )
    parser.addoption("--install", action="store_true", help="also run the tests that download packages")
    parser.addoption("--slow", action="store_true", help="also run the tests that take minutes on a CPU")


def pytest_collection_finish():
    """Each of the tests' many forks would otherwise search all of pytest's objects for garbage."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("install") and not item.config.getoption("--install"):
        pytest.skip("downloads packages; see --install")
    if item.get_closest_marker("slow") and not (
        item.get_closest_marker("gpu") or item.config.getoption("--slow")
    ):
        pytest.skip("takes minutes on a CPU; see --slow")
    if item.get_closest_marker("gpu") and gpu_obstacle():
        pytest.skip(f"needs a GPU: {gpu_obstacle()}")


@pytest.fixture(autouse=True)
def _free_device_memory(request):
    """The workers share one GPU, and each one's pool would keep all that its largest test took."""
    yield
    if request.node.get_closest_marker("gpu"):
        namespace("cuda").get_default_memory_pool().free_all_blocks()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


@pytest.fixture
def reference_file(request):
    def find(name):
        path = request.config.getoption("--reference-data") / name
        if not path.exists():
            pytest.skip("needs third-party reference data; see --reference-data")
        return path

    return find

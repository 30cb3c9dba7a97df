"""CuPy and the back end are chosen by the GPU as well as by the driver."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from verikernels._runtime import backends
from verikernels._runtime.capabilities import ask_driver, rated_slowdown
from verikernels.errors import BackendError
from verisweep.gpu_check import remedy

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(
    ("driver", "capabilities", "pins"),
    [
        ("13.0", "9.0", "cuda13"),
        ("13.0", "7.5", "cuda13"),
        ("13.0", "7.0", "cuda12"),
        ("13.0", "8.0 7.0", "cuda12"),
        ("13.0", "6.1 12.0", "cuda13"),
        ("12.4", "9.0", "cuda12"),
        ("13.0", "6.1", "cpu"),
        ("11.8", "8.0", "cpu"),
    ],
)
def test_make_chooses_the_pins(tmp_path, driver, capabilities, pins):
    header = f"| NVIDIA-SMI 580.65.06    Driver Version: 580.65.06    CUDA Version: {driver} |"
    script = f"#!/bin/sh\nif [ $# = 0 ]; then echo '{header}'; else printf '%s\\n' {capabilities}; fi\n"
    (tmp_path / "nvidia-smi").write_text(script)
    (tmp_path / "nvidia-smi").chmod(0o755)
    done = subprocess.run(
        ["make", "--dry-run", "--always-make", "install", f"PYTHON={sys.executable}"],
        cwd=ROOT,
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert f"-r envs/{pins}.txt" in done.stdout and ("the CPU is used" in done.stderr) == (pins == "cpu")


@pytest.mark.parametrize(
    ("capability", "nvrtc", "obstacle"),
    [
        ((7, 0), 12, ""),
        ((7, 5), 13, ""),
        ((7, 0), 13, "CUDA 13 cannot compile; it needs cupy-cuda12x"),
        ((6, 1), 12, "compute capability 6.1, and the kernels need 7.0"),
    ],
)
def test_auto_leaves_a_gpu_that_cannot_be_compiled_for(monkeypatch, capability, nvrtc, obstacle):
    runtime = SimpleNamespace(
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda device: {"name": b"Card"},
        deviceGetAttribute=lambda attribute, device: capability[attribute - 75],
    )
    cuda = SimpleNamespace(runtime=runtime, nvrtc=SimpleNamespace(getVersion=lambda: (nvrtc, 0)))
    monkeypatch.setattr(backends, "namespace", lambda backend: SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(backends, "gpu_obstacle", backends.gpu_obstacle.__wrapped__)
    assert backends.choose("auto") == ("cpu" if obstacle else "cuda")
    if obstacle:
        with pytest.raises(BackendError, match=rf"GPU 0 \(Card\) .*{obstacle}"):
            backends.choose("cuda")


def test_doctors_remedies(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "extra [cuda12]" in remedy(12, [(9, 0)], []) and "extra [cuda13]" in remedy(13, [(9, 0)], [])
    for driver, capability in ((12, (9, 0)), (13, (7, 0))):
        said = remedy(driver, [capability], ["cupy-cuda13x"])
        assert said.startswith("Uninstall cupy-cuda13x") and "extra [cuda12]" in said
    assert "on the CPU" in remedy(13, [(6, 1)], ["cupy-cuda12x"])
    assert "only the newer" in remedy(13, [(6, 1), (8, 6)], ["cupy-cuda13x"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "unset it" in remedy(13, [(9, 0)], ["cupy-cuda12x"])


def test_rated_slowdowns_are_near_the_ratios_of_published_float64_rates():
    """An A100 has 9.7 TFLOPS, a V100 7.8, an RTX 3060 0.2 and a T4 0.25."""
    for multiprocessors, ratio, tflops in ((108, 2, 9.7), (80, 2, 7.8), (28, 64, 0.2), (40, 32, 0.25)):
        assert 1 / 3 < rated_slowdown(multiprocessors, ratio) / (9.7 / tflops) < 3
    assert rated_slowdown(132, 2) == 1


@pytest.mark.gpu
def test_the_driver_and_cupy_agree_on_this_gpu():
    capability = backends.namespace("cuda").cuda.Device().compute_capability
    assert (int(capability[:-1]), int(capability[-1])) in ask_driver()[1]
    assert 1 <= backends.gpus()[0].slowdown < 1000

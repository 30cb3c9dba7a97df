"""Squares a number, and misbehaves on request."""

import os
import time
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from pydantic import BaseModel, Field

from verikernels import Status, Verdict
from verikernels._runtime.backends import namespace
from verikernels.interface import Estimate, Kernel, Outcome, Output


class Parameters(BaseModel):
    x: float = 1.0
    length: int = Field(2, ge=0)
    fault: Literal["none", "raise", "limit", "failed", "lie", "crash", "hog", "wait"] = "none"
    skip: int = Field(0, ge=0, lt=2**96)
    seed: int = 0
    replicate: int = 0
    flag: bool = False
    cap: int | None = None
    file: Path | None = None
    instance: int = 0
    sleep_s: float = 0


def crash(backend):
    if backend == "cpu":
        os.abort()
    cupy = namespace(backend)
    cupy.RawKernel('extern "C" __global__ void bad() { *(volatile int *)16 = 1; }', "bad")((1,), (1,), ())
    cupy.cuda.runtime.deviceSynchronize()


class Toy(Kernel):
    name = "toy"
    revision = 1
    parameters = Parameters
    batch_by = ("length",)
    outputs: ClassVar = {
        "square": Output("x times x"),
        "steps": Output("The length", "int64"),
        "ramp": Output("x, x + 1, ...", "int32", ("rung",), on_request=True),
    }

    def count_instances(self, points):
        files = [Path(file) for file in points["file"]]
        return np.array([len(file.read_text().splitlines()) if file.is_file() else 1 for file in files])

    def estimate(self, points, wanted):
        ones = np.ones(len(points["x"]))
        return Estimate(24 * ones, 3 * ones, recompute_s=2 * ones, memory_bytes=ones, stored_bytes=ones)

    def solve(self, points, wanted, backend):
        x, fault = points["x"], points["fault"]
        if (fault == "raise").any():
            raise ZeroDivisionError("on request")
        if log := os.environ.get("TOY_LOG"):
            with Path(log).open("a") as file:
                file.writelines(f"{value:g}\n" for value in x)
        time.sleep(points["sleep_s"].sum())
        if (fault == "crash").any():
            crash(backend)
        if (fault == "hog").any() and os.environ.get("TOY_HOG"):
            hog = np.ones(int(os.environ["TOY_HOG"]), np.uint8)
            time.sleep(4 + hog[0])
        while (fault == "wait").any() and Path(os.environ["TOY_HOLD"]).exists():
            time.sleep(0.05)
        ramp = (x[:, None] + np.arange(points["length"][0])).astype(np.int32)
        return Outcome(
            {"square": x * x + (fault == "lie"), "steps": points["length"], "ramp": ramp},
            np.where(fault == "limit", Status.LIMIT, Status.OK),
            np.where(fault == "failed", Verdict.FAILED, Verdict.CHECKED),
            dict.fromkeys(range(len(x)), "not recomputed"),
        )

    def recompute(self, point, stored):
        return "" if stored["square"] == point["x"] ** 2 else "the square is wrong"


KERNEL = Toy()

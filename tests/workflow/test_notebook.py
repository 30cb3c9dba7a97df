"""`verisweep.run` in a real Jupyter kernel, which has threads, hooks and a way of its own to interrupt."""

import os
import sys
import time

import psutil
import pytest

KERNEL = """import os, sys, time
from pydantic import BaseModel
import helper
os.chdir("..")
sys.path.insert(0, "nowhere")
sys.excepthook = print
class Parameters(BaseModel):
    x: float = 1.0
OUTPUTS = {"y": "x times the rate"}
def solve(p):
    with open(os.environ["TOY_LOG"], "a") as log:
        log.writelines(f"{x:g}\\n" for x in p.x)
    while (p.x == 39).any() and os.path.exists(os.environ["TOY_HOLD"]):
        time.sleep(0.05)
    return {"y": p.x * helper.RATE}
"""
START = """
import os, sys, threading, time, numba, numpy as np, xarray, verisweep
sys.dont_write_bytecode = False
import helper
numba.njit(parallel=True)(lambda x: (x * x).sum())(np.ones(9))
threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
def state():
    bytecode = {name: os.stat(f"__pycache__/{name}").st_ctime_ns for name in os.listdir("__pycache__")}
    return [*sys.path], sys.excepthook, sys.unraisablehook, os.getcwd(), bytecode, sys.modules["helper"]
before = state()
study = {"kernel": "k.py", "sweep": [{"grid": {"x": np.arange(40)}}]}
"""


@pytest.fixture
def notebook(project, toy):
    """Runs a cell, and returns its error's name or "ok", and all that it printed."""
    manager_module = pytest.importorskip("jupyter_client.manager")
    pytest.importorskip("ipykernel")
    project.put("k.py", KERNEL)
    project.put("helper.py", "RATE = 2")
    manager = manager_module.KernelManager(transport="ipc", ip=f"/tmp/verisweep-test-{os.getpid()}")
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=str(project.root), env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(120)

    def execute(code, while_running=None):
        printed, request = [], client.execute(code)
        if while_running:
            while_running(manager)
        while True:
            message = client.get_iopub_msg(timeout=240)
            printed += [message["content"].get("text", ""), *message["content"].get("traceback", [])]
            if (
                message["parent_header"].get("msg_id") == request
                and message["content"].get("execution_state") == "idle"
            ):
                break
        # A slow start leaves the replies to several greetings in this channel.
        while (reply := client.get_shell_msg(timeout=60))["parent_header"]["msg_id"] != request:
            pass
        return reply["content"].get("ename", "ok"), "".join(printed)

    execute.manager = manager
    assert execute(START)[0] == "ok"
    yield execute
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_an_interrupt_keeps_the_finished_points_and_the_notebook_is_left_alone(notebook, project, toy, until):
    def interrupt(manager):
        until(lambda: 39 in toy.solved())
        manager.interrupt_kernel()

    # The notebook has imported the earlier version.
    project.put("helper.py", "RATE = 3")
    toy.hold.touch()
    assert notebook("verisweep.run(study)", interrupt)[0] == "KeyboardInterrupt"

    def release(manager):
        """Late enough for a bar to show."""
        until(lambda: toy.solved().count(39) > 1)
        time.sleep(1.2)
        toy.hold.unlink()

    ending, printed = notebook("found = verisweep.run(study)\nassert (found.y == 3 * found.x).all()", release)
    assert ending == "ok" and "40/40" in printed and "Warning" not in printed, printed
    # Of the first batch, only the few that are checked were solved again.
    assert sum(toy.solved().count(x) == 1 for x in range(8)) >= 5
    ending, printed = notebook("assert state() == before")
    assert ending == "ok", printed
    kernel = psutil.Process(notebook.manager.provisioner.pid)
    workers = kernel.children(recursive=True)
    kernel.kill()
    until(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in workers), 30)


def test_a_compiled_function_with_a_helper_from_another_cell(notebook):
    assert notebook("import math\ndef grown(x):\n    return math.exp(x) ** 0.5")[0] == "ok"
    code = """
@verisweep.compiled
def f(x: float = 1.0):
    return grown(2 * x)
found = verisweep.run({"kernel": f, "sweep": [{"grid": {"x": [0, 1]}}]}, report=False)
assert found.value.values.tolist() == [1, math.e] and (found.verdict == "reproduced").all()
"""
    ending, printed = notebook(code)
    assert ending == "ok", printed


@pytest.mark.gpu
def test_the_gpu_after_the_notebook_has_used_it(notebook):
    code = """
import cupy
held = cupy.arange(5)
for seed in (1, 2):
    found = verisweep.run({"kernel": "lap", "fixed": {"family": "uniform", "n_rows": 9, "seed": seed}})
    assert found.verdict == "proved"
import h5py
assert set(h5py.File("results/lap/results.h5")["shards/backend"].asstr()) == {"cuda"}
assert int(held.sum()) == 10
"""
    ending, printed = notebook(code)
    assert ending == "ok", printed

"""A user's kernel whose answers depend on their batch never earns a good verdict."""

import pytest

HEAD = """import time, numpy as np, verisweep
from pydantic import BaseModel
class Parameters(BaseModel):
    steps: int = 10
    x: float = 1.0
    replicate: int = 0
OUTPUTS = {"y": "An answer"}
SHARED = np.random.default_rng(1)
def check(p, out):
    return np.isfinite(out.y)
def solve(p, xp):
    return {"y": %s}
"""
STUDY = "kernel: k.py\nsweep: [grid: {steps: [2, 10], x: {start: 0, stop: 3, num: 100}}]\nreplicates: 2"


@pytest.mark.parametrize(
    "answer",
    [
        "p.x / p.steps[0]",
        "p.x / p.steps.max()",
        "1e-30 * (p.x + p.replicate[0])",
        "p.x - p.x.mean()",
        "xp.random.default_rng(42).random(len(p.x))",
        "xp.random.default_rng(int(p.replicate[0])).random(len(p.x))",
        "np.random.default_rng(42).random(len(p.x)) < 0.01",
        "1e7 + np.random.default_rng(42).normal(size=len(p.x))",
        "SHARED.random(len(p.x))",
        "np.random.default_rng().random(len(p.x))",
        "xp.squeeze(p.x[:, None])",
    ],
)
def test_it_fails_with_the_cause(project, backend, answer):
    project.put("k.py", HEAD % answer)
    project.run(STUDY, backend=backend)
    assert set(project["verdict"]) == {"failed"} and "solved alone" in project["message"][0]
    assert "BATCH_BY" in project["message"][0] or "squeeze" in answer


@pytest.mark.parametrize(
    ("answer", "rest"),
    [
        ("p.x / p.steps[0]", "BATCH_BY = 'steps'"),
        ("[np.random.default_rng(r).random() for r in p.replicate.tolist()]", ""),
        ("xp.sin(p.x[:, None] * xp.ones((1, 999))) @ xp.ones(999)", ""),
        ("p.x + 1e-16 * len(p.x)", ""),
        ("p.x + time.time()", "OUTPUTS = {'y': verisweep.Output('A timing', varies=True)}"),
    ],
)
def test_a_sound_kernel_passes(project, backend, answer, rest):
    project.put("k.py", HEAD % answer + rest)
    project.run(STUDY, backend=backend)
    assert set(project["verdict"]) == {"checked"}

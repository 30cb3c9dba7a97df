"""NIST's nonlinear regressions, as their files state them."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass
class Regression:
    formula: str
    """In Python, over b1, b2, ... and the columns."""
    columns: dict
    observed: np.ndarray
    box: dict
    """Each range holds both starts and the certified estimate, with a tenth of its width to spare."""
    estimates: np.ndarray
    deviations: np.ndarray


def read_regression(path: Path) -> Regression:
    text = path.read_text()
    rows = np.array(re.findall(r"(?m)^\s*b\d+ =\s+(\S+)\s+(\S+)\s+(\S+)\s+(\S+)", text), float)
    header, *lines = text[text.rindex("Data:") + 5 :].strip().splitlines()
    columns = dict(zip(header.split(), np.loadtxt(lines).T, strict=True))
    left, formula = re.search(r"(?ms)^\s+(y|log\[y\])\s+=(.*?)\+\s+e\s*$", text).groups()
    formula = " ".join(formula.replace("[", "(").replace("]", ")").split())
    observed = columns.pop("y") if left == "y" else np.log(columns.pop("y"))
    box = {}
    for at, (low, high) in enumerate(zip(rows[:, :3].min(axis=1), rows[:, :3].max(axis=1), strict=True)):
        spare = (high - low) / 10
        low, high = (
            max(low - spare, low / 2 if low > 0 else -np.inf),
            min(high + spare, high / 2 if high < 0 else np.inf),
        )
        box[f"b{at + 1}"] = [float(low), float(high)]
    return Regression(formula, columns, observed, box, rows[:, 2], rows[:, 3])

"""Small studies that several test files run."""

LIFE = "kernel: lifecycle\nfixed: {n_assets: 20, n_ages: 3, n_income: 2, a_max: 30}\nverify_budget_s: 0\n"


def toys(values):
    return f"kernel: toy\nsweep: [grid: {{x: {[*values]}}}]\n"

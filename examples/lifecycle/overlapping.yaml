# Your own life-cycle model: a general equilibrium with a government and a pension.
kernel: lifecycle
fixed: {model: overlapping.py}
solve_for:
  over: {r: [0.15, 0.35], income_tax: [0.1, 0.3], labour: [0.4, 0.8]}
  equations: [population_asset_gap == 0, population_labour_gap == 0, population_budget_gap == 0]

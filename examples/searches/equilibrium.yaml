# The interest rate at which households' wealth equals the capital that firms want, for each pension.
# alpha and delta are the study's own names: capital's share of output, and its depreciation.
kernel: lifecycle
fixed:
  n_ages: 60
  retirement_age: 44
  w: 1
  beta: 0.98
  n_income: 3
  rho: 0.9
  sigma_persistent: 0.2
  normalize_income: true
  alpha: 0.33
  delta: 0.06
sweep:
  - grid:
      replacement_rate: [0.2, 0.4, 0.6]
outputs:
  gap: "wealth_to_income - alpha / (1 - alpha) / (r + delta)"
solve_for:
  over: {r: [0, 0.1]}
  equations: ["gap == 0"]
verify_budget_s: 1

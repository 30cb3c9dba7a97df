# Which preferences give this path of wealth? data/wealth_by_age.csv comes from this very model at beta 0.96
# and sigma 3, rounded to three decimals, so the fit should find them.
kernel: lifecycle
fixed:
  n_ages: 80
  retirement_age: 44
  age_profile: data/life_table.csv
  survival: data/life_table.csv
  r: 0.03
  w: 1
  replacement_rate: 0.4
  n_income: 3
  rho: 0.9
  sigma_persistent: 0.25
  normalize_income: true
  a_min: 0
fit:
  over: {beta: [0.9, 1], sigma: [1, 8]}
targets:
  mean_assets: {value: data/wealth_by_age.csv, origin: 21}
verify_budget_s: 1

# Ages 21 to 100, with retirement at 65. How does a more generous pension change saving and inequality?
# Money is in units of mean earnings.
kernel: lifecycle
fixed:
  n_ages: 80
  retirement_age: 44
  age_profile: data/life_table.csv
  survival: data/life_table.csv
  sigma: 2.5
  beta: 0.97
  r: 0.03
  w: 1
  tax: 0.2
  bequest_weight: 20
  bequest_shift: 3
  cash_floor: 0.1
  n_income: 7
  rho: 0.97
  sigma_persistent: 0.13
  n_transitory: 3
  sigma_transitory: 0.2
  normalize_income: true
  a_min: 0
sweep:
  - grid: {replacement_rate: [0.2, 0.4, 0.6]}
keep: [moments, savings]
verify_budget_s: 1

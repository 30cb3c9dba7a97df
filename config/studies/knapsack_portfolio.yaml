# Which projects come and go as the money grows, with limited staff, alternatives and several copies.
kernel: knapsack
fixed:
  file: {path: data/portfolio.csv, columns: {profit: NPV}}
  budgets: cost, staff
  capacity_staff: 12
sweep:
  - grid:
      capacity_cost: [25, 50, 100, 150, 200, 300]
outputs: {npv_per_cost: "profit / used_cost"}

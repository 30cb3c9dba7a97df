# Which kinds of items are hard? `n_states` counts the exact method's work.
kernel: knapsack
fixed: {n_items: 200}
sweep:
  - grid:
      family: [uncorrelated, strongly_correlated, subset_sum, circle, spanner]
      capacity_ratio: [0.1, 0.5]
      instance_seed: [0, 1, 2]

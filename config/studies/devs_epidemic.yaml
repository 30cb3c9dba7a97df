# An epidemic spreads from a town in a Cadmium scenario. `infected_series` is its curve, and the final states a map.
kernel: devs
fixed: {model: sir, scenario: data/town.json, until: 60, sample_interval: 5}
sweep:
  - grid:
      vir: [0.3, 0.5, 0.7]
keep: [final_states]
verify_budget_s: 2

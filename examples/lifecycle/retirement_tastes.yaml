# Your own life-cycle model: taste shocks spread retirement over the ages.
kernel: lifecycle
fixed: {model: retirement_tastes.py}
sweep:
  - grid: {taste_scale: [0.02, 0.05, 0.2]}
keep: [policy, options]

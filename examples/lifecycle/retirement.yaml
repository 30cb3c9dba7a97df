# Your own life-cycle model: how does the dislike of work move retirement?
kernel: lifecycle
fixed: {model: retirement.py}
sweep:
  - grid: {disutility: [0.8, 1, 1.5]}
keep: [policy]

# Your own life-cycle model: how does the pension change saving and inequality?
kernel: lifecycle
fixed: {model: saving.py}
sweep:
  - grid: {pension: [0.2, 0.4, 0.6]}
keep: [moments, policy]

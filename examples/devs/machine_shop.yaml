# What a fourth lathe, or quicker repairs, would do for the time from order to shipping.
kernel: devs
fixed: {model: machine_shop.py, warmup: 2000, until: 12000}
sweep:
  - grid: {lathes: [3, 4], repair: [15, 30]}
replicates: 20
verify_budget_s: 2

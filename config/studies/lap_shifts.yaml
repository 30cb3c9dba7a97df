# Crews to machines. Each file has the hours that a crew needs on a machine, or inf if it is not trained.
# Under a cost limit of 4, work of 4 hours or more is left for the next shift.
kernel: lap
sweep:
  - grid:
      file: {glob: "data/shift_*.csv"}
      cost_limit: [null, 4]

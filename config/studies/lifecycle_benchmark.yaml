# The benchmark of Fernández-Villaverde and Zarruk (2018): one model, with its value and policy.
kernel: lifecycle
# These are its numerical settings. For a model of your own, leave them all out.
fixed: {choice: grid, n_assets: 1500, a_min: 0.1, a_max: 4, grid_curvature: 1, tauchen_width: 1.5}
keep: [value, policy]

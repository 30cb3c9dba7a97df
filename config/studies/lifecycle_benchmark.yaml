# The benchmark of Fernández-Villaverde and Zarruk (2018): one model, with its value and policy.
kernel: lifecycle
fixed: {n_assets: 1500}
keep: [value, policy]

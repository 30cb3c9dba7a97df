# Your own life-cycle model: saving and hours of work under wage risk.
kernel: lifecycle
fixed: {model: hours.py}

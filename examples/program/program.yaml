# A program with an input file: how far a ball flies.
# First: cc -O2 -o throw throw.c -lm
kernel:
  command: [./throw, input.txt, "{angle}"]
  templates: {input.txt: throw.template}
fixed: {speed: 30}
sweep:
  - grid:
      drag: [0, 0.005, 0.02]
      angle: {start: 20, stop: 60, num: 9}

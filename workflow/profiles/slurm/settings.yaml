# A login node has no GPU, so `auto` would choose the CPU.
backend: cuda
# Long enough to be worth a wait in the queue.
shard_s: 900

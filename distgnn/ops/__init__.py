"""The few operations that all the work reduces to.

`functional` is what layers call, and picks between `reference` (plain torch, any device) and `cpu`
(Numba). Nothing is imported here, because the partitioner uses `jit` and `threads` without torch.
"""

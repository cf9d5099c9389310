"""The few operations that all the work reduces to.

`functional` is what layers call, and `backends` picks among `reference` (plain torch, any device),
`cpu` (Numba) and `gpu` (Triton). Nothing is imported here, because the partitioner uses `jit` and
`threads` without torch.
"""

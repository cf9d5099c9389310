"""The Numba kernels, and the code that splits their work among threads."""

"""The ops as Triton kernels. None of them makes the host wait, unless it says so."""

"""The call to METIS. It belongs in a child process: METIS holds the GIL, and prints to stdout."""

import numpy as np
import pymetis
from numpy.typing import NDArray

Integers = NDArray[np.integer]


def part_graph(
    indptr: Integers,
    indices: Integers,
    weights: Integers,
    sizes: Integers,
    shares: Integers,
    seed: int,
) -> NDArray[np.int32]:
    """Each node's part, where part `p` should hold `shares[p]` of the `sizes`.

    METIS checks nothing: the graph must be symmetric, with no self-loops. Parts may come back
    empty or overfull.
    """
    result = pymetis.part_graph(
        len(shares),
        pymetis.CSRAdjacency(indptr.astype(np.int64), indices.astype(np.int64)),
        vweights=sizes.astype(np.int64),
        eweights=weights.astype(np.int64) if len(weights) else None,
        tpwgts=(shares / shares.sum()).tolist() if np.ptp(shares) else None,
        recursive=False,
        options=pymetis.Options(seed=seed % (2**31 - 1) + 1),  # Its seeds 0 and 1 are the same.
    )
    return np.array(result.vertex_part, np.int32)

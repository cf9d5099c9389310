"""Scores of a whole split. One that is not defined there is None."""

import numpy as np
from numpy.typing import NDArray

HITS = (1, 10, 50)


def roc_auc(positive: NDArray, negative: NDArray) -> float | None:
    """The chance that a positive's score is above a negative's. A tie counts half."""
    if not len(positive) or not len(negative):
        return None
    negative, positive = np.sort(negative), np.sort(positive)
    twice = negative.searchsorted(positive).sum() + negative.searchsorted(positive, "right").sum()
    return float(twice / (2 * len(positive) * len(negative)))


def mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def f1(right: NDArray, predicted: NDArray, true: NDArray) -> float | None:
    """The mean over the classes that occur, from those counts for each."""
    occurs = predicted + true > 0
    return mean((2 * right[occurs] / (predicted + true)[occurs]).tolist())


def ranking(positive: NDArray, rivals: NDArray) -> dict[str, float | None]:
    """MRR and Hits@K of each score among its row of `rivals`, where NaN stands for none.

    As in OGB, a tie puts it halfway.
    """
    ahead, level = ((test(rivals, positive[:, None])).sum(1) for test in (np.greater, np.equal))
    ranks = 1 + ahead + level / 2
    hits = {f"hits@{count}": float((ranks <= count).mean()) for count in HITS}
    return {"mrr": float((1 / ranks).mean()), **hits}


def errors(found: NDArray, true: NDArray) -> dict[str, float | None]:
    """Of [examples, outputs], where NaN is unknown. `r2` is the mean over the outputs."""
    wrong = np.ma.masked_array(found.astype(np.float64) - true, np.isnan(true))
    spread = np.ma.masked_invalid(true).var(0)
    return {
        "rmse": float((wrong**2).mean() ** 0.5),
        "mae": float(abs(wrong).mean()),
        "r2": mean((1 - (wrong**2).mean(0) / np.ma.masked_equal(spread, 0)).tolist()),
    }

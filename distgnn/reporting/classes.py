"""The section on how each class, label or amount does in the test."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from distgnn.reporting.content import Missing, Part, Table
from distgnn.reporting.source import Source
from distgnn.training import run

ROWS, CONFUSED = 100, 20
"""The most classes in the table, and in a confusion matrix."""


def results(source: Source) -> Iterator[Part]:
    table = _recorded(source)
    noun = {"class": "class", "set": "label", "flags": "label"}.get(
        source.record.recipe.goal.target or "", "output"
    )
    if (count := len(table)) > ROWS:
        table = table.sort_by([("support", "descending")]).slice(0, ROWS)
        yield (
            f"These are the {ROWS} of {count:,} with the most test examples. "
            f"The run's {run.BREAKDOWN} has them all."
        )
    rows = table.to_pylist()
    if noun == "output":
        yield Table("Errors, in your units", table.column_names, [[*x.values()] for x in rows])
        return
    more = ["roc_auc"] * ("roc_auc" in table.column_names)
    scores = [
        [
            _ratio(row["right"], row["predicted"]),
            _ratio(row["right"], row["support"]),
            _ratio(2 * row["right"], row["predicted"] + row["support"]),
            *(row[name] for name in more),
        ]
        for row in rows
    ]
    labels = [str(row["label"]) for row in rows]
    yield Table(
        f"Each {noun}",
        [noun, "support", "precision", "recall", "F1", *more],
        [
            [label, row["support"], *(None if x is None else f"{x:.3f}" for x in each)]
            for label, row, each in zip(labels, rows, scores, strict=True)
        ],
        [[0, *((x or 0) / 3 for x in each)] for each in scores],
    )
    if noun == "class" and count > CONFUSED:
        yield f"There is no confusion matrix for more than {CONFUSED} classes."
    elif noun == "class":
        counts = np.array([row["confusion"] for row in rows])
        yield Table(
            "Confusion: the true class down, the predicted one across",
            ["", *labels],
            [[label, *row] for label, row in zip(labels, counts.tolist(), strict=True)],
            (counts / counts.sum(1, keepdims=True).clip(1)).tolist(),
        )


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _recorded(source: Source) -> pa.Table:
    if source.record.recipe.goal.target is None:
        raise Missing("This task learns from the edges themselves, and has no classes.")
    if not source.result:
        raise Missing("The model is tested when the run ends.")
    if "test" not in source.result["metrics"]:
        raise Missing("The run was not tested: it has --no-eval, or nothing in the split `test`.")
    try:
        return run.read_table(source.folder / run.BREAKDOWN)
    except FileNotFoundError:
        raise Missing(
            f"The run has no {run.BREAKDOWN}, which earlier versions did not write."
        ) from None

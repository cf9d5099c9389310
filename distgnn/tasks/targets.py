"""The loss and the metrics for each kind of label, whether of nodes, edges or graphs.

A label is given by its code, a position among the `values` of `labels.coded`.
"""

import difflib
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from distgnn.errors import UserError
from distgnn.ops.jit import Ints
from distgnn.ops.ranges import spans
from distgnn.ops.streams import upload
from distgnn.tasks import metrics
from distgnn.tasks.answers import chosen
from distgnn.tasks.goal import Goal

type Scores = dict[str, float | None]
COUNTS = ("right", "predicted", "support")
"""Of a label: the examples that have it and are given it, that are given it, and that have it."""
CONFUSED = 50
"""The most classes whose confusion matrix is kept."""


class Target(Protocol):
    legend: pa.Table
    """What each output means, as `answers` reads it."""

    def loss(self, codes: Ints, out: Tensor) -> Tensor:
        """The sum over the examples, so that it adds up over workers."""

    def outcome(self, codes: Ints, out: Tensor) -> Tensor:
        """A row for each example, of all that `scores` needs of its output."""

    def scores(self, codes: Ints, outcomes: NDArray) -> Scores: ...

    def breakdown(self, codes: Ints, outcomes: NDArray) -> pa.Table:
        """A row for each of the `legend`'s, with how well that output does."""


def target_of(goal: Goal, values: pa.Array, train: Ints) -> Target:
    """`train` are the codes of the training examples."""
    if goal.target == "class":
        return Classes(values, train, goal.class_weights)
    if goal.target in ("set", "flags"):
        return Flags(values, train, goal.class_weights)
    return Amounts(values, train)


class Classes:
    """Cross-entropy over a logit for each class. Of two, the later one is the positive."""

    def __init__(self, values: pa.Array, train: Ints, weights: Any) -> None:
        self.legend, self._weights = pa.table({"label": values}), None
        if weights:
            counts = np.bincount(train, minlength=len(values))
            found = 1 / counts.clip(1) if weights == "balanced" else _named(weights, values)
            if not found @ counts:
                raise UserError("--class-weights gives every training example the weight 0.")
            self._weights = torch.from_numpy(found * len(train) / (found @ counts)).float()

    def _losses(self, codes: Ints, out: Tensor, reduction: str) -> Tensor:
        true = upload(torch.from_numpy(codes.astype(np.int64)), out.device)
        weights = None if self._weights is None else upload(self._weights, out.device)
        return functional.cross_entropy(out, true, weights, reduction=reduction)

    def loss(self, codes: Ints, out: Tensor) -> Tensor:
        return self._losses(codes, out, "sum")

    def outcome(self, codes: Ints, out: Tensor) -> Tensor:
        margin = out[:, -1] - out[:, 0]
        return torch.stack([self._losses(codes, out, "none"), out.argmax(1), margin], 1)

    def _counts(self, codes: Ints, found: NDArray) -> list[NDArray]:
        counted = codes[found == codes], found.astype(int), codes
        return [np.bincount(each, minlength=len(self.legend)) for each in counted]

    def breakdown(self, codes: Ints, outcomes: NDArray) -> pa.Table:
        found, classes = outcomes[:, 1].astype(int), len(self.legend)
        columns: dict[str, Any] = dict(zip(COUNTS, self._counts(codes, found), strict=True))
        if classes <= CONFUSED:
            cells = np.bincount(codes * classes + found, minlength=classes**2)
            columns["confusion"] = cells.reshape(classes, classes).tolist()
        return pa.table({"label": self.legend["label"], **columns})

    def scores(self, codes: Ints, outcomes: NDArray) -> Scores:
        losses, found, margin = outcomes.T
        right, classes, counts = found == codes, len(self.legend), self._counts(codes, found)
        scores: Scores = {"accuracy": float(right.mean())}
        if classes == 2:
            scores["roc_auc"] = metrics.roc_auc(margin[codes == 1], margin[codes == 0])
            counts = [each[1:] for each in counts]
        return {**scores, "f1": metrics.f1(*counts), "loss": float(losses.mean(dtype=np.float64))}


class Flags:
    """Binary cross-entropy of a logit for each label, of which an example has any number."""

    def __init__(self, values: pa.Array, train: Ints, weights: Any) -> None:
        if pa.types.is_struct(values.type):
            names, self._table = _fields(values)
            self._sets = None
        else:
            members = pc.list_flatten(values)
            names = members.unique().drop_null().sort()
            starts = np.concatenate([[0], pc.list_value_length(values).to_numpy().cumsum()])
            self._sets = starts, pc.index_in(members, names).fill_null(len(names)).to_numpy()
        self._count, has, known, always = len(names), 0, 0, True
        for piece in np.array_split(train, 1 + len(train) * len(names) // 2**24):
            true = self._true(piece)
            has, known = has + (true == 1).sum(0), known + (true == true).sum(0)
            always &= bool((true == 1).any(1).all())
        self._always, self._weights = always, None
        self.legend = pa.table({"label": names, "at_least_one": [always] * len(names)})
        if weights:
            balanced = np.maximum(known - has, 1) / np.maximum(has, 1)
            found = balanced if weights == "balanced" else _named(weights, names)
            self._weights = torch.from_numpy(found).float()

    def _true(self, codes: Ints) -> NDArray[np.float32]:
        """[examples, labels] 0, 1, or NaN for unknown."""
        if self._sets is None:
            return self._table[codes].astype(np.float32)
        starts, members = self._sets
        true = np.zeros((len(codes), self._count + 1), np.float32)
        rows = np.arange(len(codes)).repeat(starts[codes + 1] - starts[codes])
        true[rows, members[spans(starts, codes)]] = 1
        return true[:, :-1]

    def loss(self, codes: Ints, out: Tensor) -> Tensor:
        true = upload(torch.from_numpy(self._true(codes)), out.device)
        weights = None if self._weights is None else upload(self._weights, out.device)
        known = (~true.isnan()).float()
        return functional.binary_cross_entropy_with_logits(
            out, true.nan_to_num(), known, reduction="sum", pos_weight=weights
        )

    def outcome(self, codes: Ints, out: Tensor) -> Tensor:
        return out

    def _by_label(self, codes: Ints, outcomes: NDArray) -> tuple[list[NDArray], list[float | None]]:
        """The `COUNTS`, and each ROC-AUC."""
        true = self._true(codes)
        has, lacks = true == 1, true == 0
        found = chosen(outcomes, self._always) & (has | lacks)
        counts = [each.sum(0) for each in (found & has, found, has)]
        columns = zip(outcomes.T, has.T, lacks.T, strict=True)
        return counts, [metrics.roc_auc(out[yes], out[no]) for out, yes, no in columns]

    def breakdown(self, codes: Ints, outcomes: NDArray) -> pa.Table:
        counts, areas = self._by_label(codes, outcomes)
        columns = dict(zip(COUNTS, counts, strict=True), roc_auc=pa.array(areas, pa.float64()))
        return pa.table({"label": self.legend["label"], **columns})

    def scores(self, codes: Ints, outcomes: NDArray) -> Scores:
        counts, areas = self._by_label(codes, outcomes)
        return {
            "roc_auc": metrics.mean(areas),
            "f1": metrics.f1(*(each.sum(keepdims=True) for each in counts)),
            "macro_f1": metrics.f1(*counts),
            "loss": float(self.loss(codes, torch.from_numpy(outcomes))) / len(codes),
        }


class Amounts:
    """The squared error, after each output is standardised as over the training examples."""

    def __init__(self, values: pa.Array, train: Ints) -> None:
        kind = values.type
        if pa.types.is_struct(kind):
            names, self._table = _fields(values)
        elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            names = pa.array(["label"])
            self._table = values.cast(pa.float64(), safe=False).to_numpy()[:, None]
        else:
            raise UserError(
                f"--target number needs labels that are numbers, and {values[0].as_py()!r:.80} is "
                "not one. Leave it out."
            )
        known = np.ma.masked_invalid(self._table[train])
        self._mean, deviation = known.mean(0).filled(0), known.std(0).filled(0)
        self._scale = np.where(deviation > 0, deviation, 1)
        self.legend = pa.table({"label": names, "mean": self._mean, "scale": self._scale})

    def loss(self, codes: Ints, out: Tensor) -> Tensor:
        true = torch.from_numpy((self._table[codes] - self._mean) / self._scale).float()
        true = upload(true, out.device)
        return ((out - true.nan_to_num()) * ~true.isnan()).square().sum()

    def outcome(self, codes: Ints, out: Tensor) -> Tensor:
        return out

    def scores(self, codes: Ints, outcomes: NDArray) -> Scores:
        loss = float(self.loss(codes, torch.from_numpy(outcomes))) / len(codes)
        found = outcomes * self._scale + self._mean
        return {**metrics.errors(found, self._table[codes]), "loss": loss}

    def breakdown(self, codes: Ints, outcomes: NDArray) -> pa.Table:
        rows: list[dict[str, Any]] = []
        amounts = outcomes * self._scale + self._mean
        for found, true in zip(amounts.T, self._table[codes].T, strict=True):
            support = int((true == true).sum())
            errors = metrics.errors(found[:, None], true[:, None]) if support else {}
            rows.append({"support": support, **dict.fromkeys(("rmse", "mae", "r2")), **errors})
        return pa.Table.from_pylist(rows).add_column(0, "label", self.legend["label"])


def _fields(values: pa.StructArray) -> tuple[pa.Array, NDArray[np.float64]]:
    columns = [part.cast(pa.float64()).to_numpy(zero_copy_only=False) for part in values.flatten()]
    return pa.array([field.name for field in values.type]), np.stack(columns, 1)


def _named(weights: dict[str, float], labels: pa.Array) -> NDArray[np.float64]:
    """A label that is not named weighs 1."""
    names = labels.cast(pa.string()).to_pylist()
    folded = {name.casefold(): number for number, name in enumerate(names)}
    found = np.ones(len(names))
    for name, weight in weights.items():
        number = names.index(name) if name in names else folded.get(name.casefold())
        if number is None:
            close = difflib.get_close_matches(name, names, 5, 0)
            raise UserError(
                f"--class-weights names {name!r:.80}, which is not a label. The nearest are "
                f"{', '.join(map(repr, close))}."
            )
        found[number] = weight
    return found

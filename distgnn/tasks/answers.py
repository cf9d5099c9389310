"""A model's outputs as the columns of a prediction, in the user's own labels and units."""

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from distgnn.ops.jit import Flags


def columns(target: str | None, out: Tensor, legend: pa.Table) -> dict[str, pa.Array]:
    """`legend` has a row for each output. With no `target`, the output is a link's logit."""
    labels = legend["label"].combine_chunks()
    if target is None:
        logits = out[:, 0].cpu()
        return {
            "score": pa.array(logits.numpy()),
            "probability": pa.array(logits.sigmoid().numpy()),
        }
    if target == "class":
        probability, best = (each.cpu().numpy() for each in torch.softmax(out, 1).max(1))
        return {"prediction": labels.take(best), "probability": pa.array(probability)}
    values = out.numpy(force=True)
    if target in ("number", "numbers"):
        amounts = values * legend["scale"].to_numpy() + legend["mean"].to_numpy()
        single = target == "number"
        return {"prediction": pa.array(amounts[:, 0]) if single else _struct(amounts, labels)}
    found, chances = chosen(values, legend["at_least_one"][0].as_py()), out.sigmoid().cpu().numpy()
    if target == "flags":
        return {"prediction": _struct(found, labels), "probability": _struct(chances, labels)}
    starts = np.concatenate([[0], found.sum(1).cumsum()]).astype(np.int32)
    sets = pa.ListArray.from_arrays(starts, labels.take(found.nonzero()[1]))
    return {"prediction": sets, "probability": vectors(chances)}


def chosen(logits: NDArray, at_least_one: bool) -> Flags:
    """The labels that are likelier than not, and with `at_least_one` always the likeliest."""
    found = logits > 0
    found[np.arange(len(found)), logits.argmax(1)] |= at_least_one
    return found


def vectors(rows: NDArray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])


def _struct(rows: NDArray, names: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays([*map(pa.array, rows.T)], names.to_pylist())

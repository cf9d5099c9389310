"""Whether a GPU computes what the CPU does. Differences are relative, in the Euclidean norm."""

import torch
from torch import Tensor

from benchmarks.results import Record
from distgnn.ops.block import Block
from distgnn.training.inference import Inference
from distgnn.training.trainer import Trainer

STEPS = 3
TOLERANCE = 1e-3
"""Rounding flips the odd ReLU, so gradients differ by more than rounding itself."""


def _difference(found: Tensor, expected: Tensor) -> float:
    return float((found.cpu() - expected).norm() / expected.norm())


def _same_edges(found: Block, expected: Block) -> bool:
    """Where only one side has renumbered its sources, their stored degrees stand for them."""
    ids, rows = (each[each >= 0] for each in (found.dst_ids, found.indices))
    sources = rows.cpu().equal(expected.indices) or (
        found.dst_rows[: len(ids)].equal(ids) != expected.dst_rows.equal(expected.dst_ids)
        and found.src_norm[rows].cpu().equal(expected.src_norm[expected.indices])
    )
    indptr = found.indptr[: len(ids) + 1].cpu()
    return sources and ids.cpu().equal(expected.dst_ids) and indptr.equal(expected.indptr)


def _gradients(trainer: Trainer) -> Tensor:
    return torch.cat([weights.grad.flatten() for weights in trainer.model.parameters()])


def training(gpu: Trainer, cpu: Trainer) -> Record:
    """The first batches, losses and gradients. The weights stay as they are."""
    same, losses, gradients = True, [], []
    batches = (trainer.feed.batches(trainer.feed.steps(1)[:STEPS], 0) for trainer in (gpu, cpu))
    for (share, found), (_, expected) in zip(*batches, strict=True):
        same &= all(map(_same_edges, found.blocks, expected.blocks))
        loss, wanted = (
            float(gpu.gradients(share, found)[0]),
            float(cpu.gradients(share, expected)[0]),
        )
        losses.append(abs(loss / wanted - 1))
        gradients.append(_difference(_gradients(gpu), _gradients(cpu)))
    passed = same and all(each < TOLERANCE for each in losses + gradients)
    return {"same_edges": same, "loss": max(losses), "gradient": max(gradients), "passed": passed}


def inference(gpu: Trainer, cpu: Trainer) -> Record:
    """The output for the validation nodes, from all of their neighbours."""

    def output(trainer: Trainer) -> Tensor:
        nodes, layers = trainer.graph.nodes_in("valid"), len(trainer.model.layers)
        pieces = Inference(trainer.graph, nodes, layers).run(trainer.model, "Checking")
        return torch.cat([piece.output for piece in pieces])

    difference = _difference(output(gpu), output(cpu))
    return {"output": difference, "passed": difference < TOLERANCE}

"""What `predict` is asked for, checked against the task of the run."""

from typing import Any

from distgnn.errors import UserError
from distgnn.options import flag
from distgnn.store.format import Store
from distgnn.tasks.goal import Asked
from distgnn.training.options import TOP, PredictOptions
from distgnn.training.run import Run

TAKES = {
    "nodes": ("nodes", "edges", "ids"),
    "pairs": ("pairs", "all_edges"),
    "proposals": ("ids", "top", "all_edges"),
    "graphs": (),
}
MOST_WORK = 2e15
"""The multiply-adds that proposals may take: some hours of a few cores."""


def asked(record: Run, store: Store, options: PredictOptions, given: dict[str, Any]) -> Asked:
    """`given` has those of `nodes`, `edges`, `ids` and `pairs` that are."""
    shape, task = record.recipe.architecture, record.recipe.goal.task
    about = {"graph": "graphs", "edge": "pairs", "link": "proposals"}.get(task, "nodes")
    if task in ("link", "edge") and (options.embeddings or "pairs" in given):
        about = "nodes" if options.embeddings else "pairs"
    flags = {name for name in ("top", "all_edges") if getattr(options, name)}
    if options.all_edges and task != "link":
        raise UserError(f"--all-edges is for a run of --task link, and this one is of {task}.")
    if unused := (given.keys() | flags) - {*TAKES[about], "all_edges"}:
        way = "Add --embeddings" if task in ("link", "edge") and unused <= {*TAKES["nodes"]} else ""
        raise UserError(
            f"This run is of --task {task}, and here predicts {about}, "
            f"for which {flag(min(unused))} has no meaning. {way or 'Leave it out'}."
        )
    level = "graph" if about == "graphs" else "edge" * (about == "pairs" and not given)
    if level and level not in store.manifest.examples:
        way = "Give them with --pairs" if level == "edge" else "Partition them with --graph"
        raise UserError(f"{store.folder} has no table of {level}s to predict. {way}.")
    hides = task == "link" and not (options.all_edges or store.view)
    if not given and about != "proposals":
        return Asked(about, hides)
    from distgnn.partitioner.lookup import Lookup

    named = {name: getattr(options, name) for name in ("id", "src", "dst", "weight")}
    lookup = Lookup(store, record, {name: column for name, column in named.items() if column})
    if about == "nodes":
        if shape.kind == "mpnn" and shape.edge_inputs:
            raise UserError(
                "This model reads the features of edges, so it predicts whole stores only. "
                "Partition the new graph, and name it with --store."
            )
        return Asked(about, around={"lookup": lookup, **given})
    if about == "pairs":
        own = record.edge_features if shape.head == "edge" else None
        return Asked(about, hides, pairs=lookup.pairs(given["pairs"], own))
    nodes, count = lookup.nodes(given["ids"]) if given else None, store.manifest.nodes
    each = count * shape.outputs * (1 if shape.head == "dot" else 3 * shape.hidden)
    if each * (count if nodes is None else len(nodes)) > MOST_WORK:
        raise UserError(
            f"Each node's proposals score all {count:,} nodes, so they are limited to "
            f"{int(MOST_WORK // each):,} nodes at a time. Name those with --ids, or give --pairs."
        )
    return Asked(about, hides, nodes=nodes, top=options.top or TOP)

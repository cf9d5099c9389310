"""The sections on how training went: curves, smoothness, time and traffic."""

from collections.abc import Iterator
from typing import Any

from rich.filesize import decimal

from distgnn.reporting import charts
from distgnn.reporting.charts import COLOURS, GREY
from distgnn.reporting.content import Chart, Missing, Part, Table, spaced
from distgnn.reporting.source import Source

EPOCHS, WORKERS = 1000, 64
"""The most that are shown."""
TRAFFIC = {
    "remote_rows": "feature rows fetched",
    "remote_lists": "neighbour lists fetched",
    "remote_bytes": "fetched in training",
    "cache_hits": "other hosts' rows at hand",
    "evaluation_bytes": "fetched in evaluation",
}


def curves(source: Source) -> Iterator[Part]:
    every = source.epochs
    shown = {*spaced(len(every), EPOCHS) + 1, 1, len(every), source.kept}
    lines = [line for line in every if line["epoch"] in shown]

    def series(name: str) -> tuple[list[int], list[float], str]:
        known = [line for line in lines if name in line.get("valid", {})]
        return [x["epoch"] for x in known], [x["valid"][name] for x in known], COLOURS[1]

    names = list(dict.fromkeys(name for line in lines for name in line.get("valid", {})))
    losses = {"training": ([x["epoch"] for x in lines], [x["loss"] for x in lines], COLOURS[0])}
    losses |= {"validation": series("loss")} if names else {}
    key = [(name, colour) for name, (*_, colour) in losses.items()]
    yield Chart("Loss", charts.lines(list(losses.values()), "epoch", source.kept), key)
    for name in names:
        if name != "loss":
            yield Chart(f"Validation {name}", charts.lines([series(name)], "epoch", source.kept))
    if not names:
        yield "The run has no validation, so the last model is kept."
    if len(lines) < len(every):
        yield f"The curves show {len(lines):,} of the {len(every):,} epochs, evenly spaced."


def smoothness(source: Source) -> Iterator[Part]:
    found = {x["epoch"]: x["smoothness"] for x in source.epochs if "smoothness" in x}
    if not found and "smoothness" in source.result:
        found = {source.kept: source.result["smoothness"]}
    if not found:
        raise Missing(
            "The run did not record it. That takes a built-in model, an evaluation, and a run of "
            "format 3."
        )
    yield (
        "The mean cosine between the rows of two nodes after each layer. Near 1, a layer has made "
        "all nodes alike."
    )
    colours = {min(found): GREY, max(found): COLOURS[1], source.kept: COLOURS[0]}
    shown = sorted(colours.keys() & found.keys())
    series = [(range(1, len(found[at]) + 1), found[at], colours[at]) for at in shown]
    key = [(f"epoch {at}" + " (kept)" * (at == source.kept), colours[at]) for at in shown]
    limits = min(0, *(min(found[at]) for at in shown)) - 0.03, 1.03
    yield Chart("By layer", charts.lines(series, "layer", limits=limits), key)
    layers = enumerate(zip(*(found[at] for at in shown), strict=True), 1)
    yield Table("Values", ["layer", *(name for name, _ in key)], [[n, *row] for n, row in layers])


def _workers(source: Source) -> dict[int, dict[str, Any]]:
    workers = source.result.get("by_worker", [])
    return {int(rank): workers[rank] for rank in spaced(len(workers), WORKERS)}


def times(source: Source) -> Iterator[Part]:
    mean, workers = source.summed("time"), _workers(source)
    head = [name.replace("_", "-") for name in mean]
    if not workers:
        why = "This run did not record" if source.result else "Only a finished run gives"
        yield f"{why} each worker's times, so these are their means."
        yield Table("Seconds", ["", *head], [["mean", *mean.values()]])
        return
    seconds = [[each["time"].get(name, 0.0) for name in mean] for each in workers.values()]
    pieces = dict(zip(COLOURS, zip(*seconds, strict=True), strict=False))
    key = list(zip(head, pieces, strict=True))
    yield Chart("Where the time went", charts.stacked(list(workers), pieces), key)
    rows = [
        [n, each["steps"], *row] for (n, each), row in zip(workers.items(), seconds, strict=True)
    ]
    yield Table("Seconds", ["worker", "steps", *head], rows)
    if len(workers) > 1:
        yield (
            "All-reduce includes waiting for the slowest worker. Where hosts fetch, sampling and "
            "fetching overlap with compute, so a bar can be longer than the run."
        )
    if (count := len(source.result["by_worker"])) > len(workers):
        yield f"These are {len(workers)} of the {count:,} workers. `inspect --json` has all."
    if any(each["steps"] != source.result["steps"] for each in workers.values()):
        yield "The run was resumed with other workers, so each covers only the steps that it has."


def traffic(source: Source) -> Iterator[Part]:
    total = source.summed("traffic")
    if not any(total.values()):
        yield "No graph data went between hosts, because each held all that it needed."
        return

    def cells(sums: dict[str, Any]) -> list[Any]:
        return [decimal(sums[n]) if n in sums and "bytes" in n else sums.get(n) for n in TRAFFIC]

    rows = [[rank, *cells(each["traffic"])] for rank, each in _workers(source).items()]
    yield Table("Between hosts", ["worker", *TRAFFIC.values()], [["all", *cells(total)], *rows])
    yield "Gradients are not counted."

"""Scaling as speed-ups, tables and plots."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from benchmarks.results import Record, Results, grouped, table

SERIES = ("graph", "where", "options", "hardware")
"""Runs that agree in these are compared with each other."""


def _series(results: Results) -> Iterator[tuple[str, str, dict[str, list[Record]]]]:
    """A title, the circumstances, and each mode's runs from the fewest workers up."""
    for number, (key, records) in enumerate(results.grouped(*SERIES).items(), 1):
        graph, where, options, hardware = key
        modes = grouped(sorted(records, key=itemgetter("mode", "workers")), "mode")
        details = f"{options}\nStarted from: {hardware}"
        yield f"{number}. {graph}, {where}", details, {mode: v for (mode,), v in modes.items()}


def add_speed_ups(results: Results) -> None:
    """Of an epoch, over the fewest workers."""
    for _, _, modes in _series(results):
        for runs in modes.values():
            for run in runs:
                run["speed_up"] = runs[0]["epoch_seconds"] / run["epoch_seconds"]
                run["efficiency"] = run["speed_up"] * runs[0]["workers"] / run["workers"]


def _row(run: Record) -> dict[str, Any]:
    result = run["result"]
    peak, test = result.get("peak_bytes"), result["metrics"].get("test")
    return {
        "Workers": run["workers"],
        "Batch": f"{run['batch']:,}",
        "Epoch s": f"{run['epoch_seconds']:.2f}" + " (est.)" * run["estimated"],
        "Speed-up": f"{run['speed_up']:.2f}x",
        "Efficiency": f"{run['efficiency']:.0%}",
        "Step ms": f"{result['step_ms']:,.1f}",
        **{f"`{name}`": f"{time:,.1f}" for name, time in run["breakdown_ms"].items()},
        "Remote MB a step": f"{result['traffic']['remote_bytes'] / result['steps'] / 1e6:,.2f}",
        "Graph GB a host": f"{max(host['bytes'] for host in result['by_host']) / 1e9:.2f}",
        "Peak GB a worker": f"{peak / 1e9:.2f}" if peak else "",
        "Test accuracy": f"{test['accuracy']:.2%}" if test else "",
    }


def page(results: Results) -> Iterator[str]:
    yield "# Scaling"
    yield (
        "Strong scaling keeps the batch, and weak scaling keeps each worker's share of it. An "
        "epoch leaves out evaluation; an estimated one is the median step times the steps. The "
        "breakdown is a worker's mean milliseconds a step, and overlaps where hosts fetch."
    )
    for title, details, modes in _series(results):
        yield f"## {title}"
        yield from details.splitlines()
        for mode, runs in modes.items():
            yield f"### {mode.capitalize()} scaling"
            yield table([_row(run) for run in runs])


def plots(results: Results) -> None:
    for title, details, modes in _series(results):
        with results.figure(f"{title}\n{details}", (13, 1 + 3 * len(modes))) as figure:
            rows = figure.subplots(len(modes), 3, squeeze=False)
            for (epoch, gain, parts), (mode, runs) in zip(rows, modes.items(), strict=True):
                workers = [run["workers"] for run in runs]
                labels = [str(count) for count in workers]
                bars = epoch.bar(labels, [run["epoch_seconds"] for run in runs])
                epoch.bar_label(bars, [_row(run)["Epoch s"] for run in runs])
                epoch.set(ylabel=f"{mode.capitalize()} scaling\nSeconds an epoch", ymargin=0.12)
                gain.plot(workers, [n / workers[0] for n in workers], "--", c="grey", label="ideal")
                gain.plot(workers, [run["speed_up"] for run in runs], "o-", label="measured")
                gain.set(ylabel="Speed-up", xticks=workers, ylim=(0, None))
                gain.legend()
                breakdowns = [run["breakdown_ms"] for run in runs]
                width = 0.8 / len(breakdowns[0])
                for number, name in enumerate(breakdowns[0]):
                    places = [at - 0.4 + (number + 0.5) * width for at in range(len(runs))]
                    parts.bar(places, [each[name] for each in breakdowns], width, label=name)
                parts.set(ylabel="Mean ms a step", xticks=range(len(runs)), xticklabels=labels)
                parts.legend(loc="upper left", bbox_to_anchor=(1, 1))
                for axes in epoch, gain, parts:
                    axes.set_xlabel("Workers")

"""The comparison as tables and plots."""

from collections.abc import Iterator

from benchmarks.results import Record, Results, grouped, table
from benchmarks.workloads import OURS

NAMES = {
    OURS: "distgnn",
    "dgl": "DGL",
    "graphbolt": "GraphBolt",
    "pyg": "PyG",
    "neighbor": "distgnn, neighbor",
}
COLOURS = dict(zip(NAMES, ["#0072b2", "#e69f00", "#d55e00", "#009e73", "#56b4e9"], strict=True))


def _sections(results: Results) -> Iterator[tuple[str, str, list[Record]]]:
    for (graph, threads, hardware), all_ in results.grouped("graph", "threads", "hardware").items():
        yield f"{graph}, {threads} thread{'s' * (threads > 1)}", hardware, all_


def _time(record: Record) -> str:
    if record["status"] != "ok":
        return record["status"]
    return f"{record['step_ms']:,.{1 if record['step_ms'] < 100 else 0}f}"


def _speed_up(records: list[Record]) -> str:
    times = {each["system"]: each["step_ms"] for each in records if each["status"] == "ok"}
    ours = times.pop(OURS, None)
    return f"{min(times.values()) / ours:.2f}x" if ours and times else ""


def _details(record: Record) -> Record:
    row = {"Workload": record["workload"], "Model": record["model"]}
    row |= {"System": NAMES[record["system"]], "ms": _time(record)}
    if record["status"] != "ok":
        return row | {"Setting": record["reason"]}
    losses = record["losses"]
    return row | {
        "Steps": len(record["times_ms"]),
        "Peak GB": f"{record['peak_bytes'] / 1e9:.2f}",
        "Rows": f"{record['rows']:,}",
        "Edges": f"{record['edges']:,}",
        "Loss": f"{losses[0]:.2f} to {losses[-1]:.2f}" if losses else "",
        "Setting": ", ".join(f"{name} {value}" for name, value in record["setting"].items()),
    }


def page(results: Results) -> Iterator[str]:
    yield "# distgnn and its peers"
    for title, hardware, records in _sections(results):
        cases = grouped(records, "workload", "model")
        systems = [name for name in NAMES if any(each["system"] == name for each in records)]
        yield f"## {title}"
        yield (
            f"{hardware}. Median milliseconds a step, or a pass of inference. The speed-up is "
            "over the fastest other. Edges are the stored ones."
        )
        yield table(
            [
                {"Workload": workload, "Model": model}
                | {name.title(): f"{case[-1]['store'][name]:,}" for name in ("nodes", "edges")}
                | {NAMES[system]: "" for system in systems}
                | {NAMES[each["system"]]: _time(each) for each in case}
                | {"Speed-up": _speed_up(case)}
                for (workload, model), case in cases.items()
            ]
        )
        yield "Each system's fastest setting. Rows and edges are the first step's, over all layers."
        yield table([_details(each) for case in cases.values() for each in case])
        versions = {
            f"- {NAMES[each['system']]}: " + ", ".join(map(" ".join, each["versions"].items()))
            for each in records
            if each["status"] == "ok"
        }
        yield "\n".join(sorted(versions))


def plots(results: Results) -> None:
    for title, hardware, records in _sections(results):
        for (workload,), chosen in grouped(records, "workload").items():
            cases = grouped(chosen, "model")
            size = 10, 1.4 + 0.25 * (len(chosen) + len(cases))
            with results.figure(f"{title}: {workload}\n{hardware}", size) as figure:
                rows = figure.subplots(len(cases), 2, squeeze=False, sharey="row")
                for (time, memory), ((model,), case) in zip(rows, cases.items(), strict=True):
                    names = [NAMES[each["system"]] for each in case]
                    colours = [COLOURS[each["system"]] for each in case]
                    peaks = [each.get("peak_bytes", 0) / 1e9 for each in case]
                    bars = time.barh(names, [e.get("step_ms", 0) for e in case], color=colours)
                    time.bar_label(bars, [_time(each) for each in case], padding=3)
                    bars = memory.barh(names, peaks, color=colours)
                    memory.bar_label(bars, [f"{p:.2f}" if p else "" for p in peaks], padding=3)
                    time.set_ylabel(f"{model.upper()}\n{_speed_up(case)}")
                    time.invert_yaxis()
                    for axes in time, memory:
                        axes.margins(x=0.15)
                        axes.spines[["top", "right"]].set_visible(False)
                time.set_xlabel("Median milliseconds")
                memory.set_xlabel("Peak GB")

"""Puts the sections together, and writes the page."""

from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

import jinja2

from distgnn import progress
from distgnn.errors import UserError
from distgnn.folders import write
from distgnn.locks import sole_file
from distgnn.objects import Place
from distgnn.reporting import atlas, classes, history, partition, summary
from distgnn.reporting.content import Chart, Missing, Part
from distgnn.reporting.options import ReportOptions
from distgnn.reporting.source import Source
from distgnn.reporting.wording import text
from distgnn.training.run import REPORT

SECTIONS: dict[str, Callable[[Source], Iterator[Part]]] = {
    "result": summary.result,
    "curves": history.curves,
    "classes": classes.results,
    "embeddings": atlas.embeddings,
    "smoothness": history.smoothness,
    "time": history.times,
    "traffic": history.traffic,
    "partition": partition.quality,
    "settings": summary.settings,
}
LONGEST = 300
"""The characters of a label or a cell that are kept."""


def publish(folder: Place, out: Place | None, options: ReportOptions) -> dict[str, Any]:
    source, usual = Source(folder, options.store), folder / REPORT
    out = out or usual
    if out.is_dir() or PurePath(out.name).suffix.lower() not in (".html", ".htm"):
        raise UserError(f"The report is one HTML file. Give FILE.html as --out, not {out}.")
    with sole_file(out, options.overwrite or out.absolute() == usual.absolute()):
        sections, missing = {}, {}
        for name in progress.track("Reporting", list(SECTIONS)):
            try:
                sections[name] = list(SECTIONS[name](source))
            except (Missing, UserError, OSError) as reason:
                # A damaged store, or a model that cannot be imported, costs only its own section.
                missing[name] = str(reason)
        # A path that is not UTF-8 holds surrogates.
        write(out, data := _rendered(source, sections, missing).encode(errors="replace"))
    return {"out": str(out.absolute()), "bytes": len(data), "missing": missing}


def _cell(value: Any) -> str:
    whole = "\N{EN DASH}" if value is None else text(value)
    return whole if len(whole) <= LONGEST else whole[:LONGEST] + "…"


def _rendered(source: Source, sections: dict[str, list[Part]], missing: dict[str, str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("distgnn.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = _cell
    environment.tests["chart"] = lambda part: isinstance(part, Chart)
    return environment.get_template("page.html.j2").render(
        folder=source.folder.absolute(),
        recipe=source.record.recipe,
        finished=bool(source.result),
        headline=summary.headline(source),
        sections=sections,
        missing=missing,
    )

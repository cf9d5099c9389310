"""Draws charts as inline SVG. Only numbers and our own words come here."""

import io
import re
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib import style, ticker
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from numpy.typing import NDArray

COLOURS = (
    *("#2f6fde", "#f08a24", "#2ca46c", "#d9485f", "#8e5bd0", "#8c5a3c"),
    *("#e884c3", "#b5b92c", "#22b8cf", "#1c2f5e"),
)
GREY, INK = "#c5cad3", "#4b5565"
STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "distgnn",
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eceef2",
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
}
SMALL, WIDE = (4.6, 2.9), (9.4, 5.2)


def _chart(size: tuple[float, float]) -> Callable[[Callable[..., None]], Callable[..., Markup]]:
    """Turns a function that draws on its first argument into one that returns the SVG."""

    def decorate(draw: Callable[..., None]) -> Callable[..., Markup]:
        @wraps(draw)
        def drawn(*args: Any, **named: Any) -> Markup:
            # `default` sets aside the user's matplotlibrc, which may ask for TeX or linked images.
            with style.context(["default", STYLE]):
                figure = Figure(size, layout="constrained")
                draw(figure.add_subplot(), *args, **named)
                blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
                figure.savefig(out := io.StringIO(), format="svg", metadata=blank)
            svg = out.getvalue()
            # Every chart numbers its groups alike, and ids must be distinct in a page.
            return Markup(re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :]))

        return drawn

    return decorate


def _whole(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_locator(ticker.MaxNLocator("auto", integer=True, min_n_ticks=1))


@_chart(SMALL)
def lines(
    axes: Axes,
    series: Sequence[tuple[Sequence[float], Sequence[float], str]],
    across: str,
    mark: int | None = None,
    limits: tuple[float, float] | None = None,
) -> None:
    """Each of the `series` is its x, its y and its colour. `mark` is the kept epoch."""
    for x, y, colour in series:
        axes.plot(x, y, color=colour, linewidth=1.7, marker="o" * (len(x) < 30), markersize=3.5)
    if mark:
        axes.axvline(mark, color=INK, linestyle=(0, (3, 3)), linewidth=1)
        place = axes.get_xaxis_transform()
        axes.text(mark, 1.02, f"kept: {mark}", transform=place, horizontalalignment="center")
    axes.set(xlabel=across, ylim=limits)
    axes.grid(axis="y")
    _whole(axes.xaxis)


@_chart((9.4, 2.8))
def stacked(axes: Axes, ranks: Sequence[int], seconds: Mapping[str, Sequence[float]]) -> None:
    """A bar for each worker, with a piece in each colour."""
    left = np.zeros(len(ranks))
    for colour, values in seconds.items():
        axes.barh(np.arange(len(ranks)), values, 0.7, left, color=colour)
        left = left + values
    every = -(-len(ranks) // 10)
    axes.set_yticks(range(0, len(ranks), every), [f"worker {rank}" for rank in ranks[::every]])
    axes.set(xlabel="seconds", ylim=(len(ranks) - 0.4, -0.6))
    axes.grid(axis="x")
    axes.figure.set_figheight(min(0.9 + 0.35 * len(ranks), 5))  # type: ignore[union-attr]


@_chart(WIDE)
def points(axes: Axes, places: NDArray, shares: NDArray, colours: NDArray) -> None:
    """`colours` are names, or amounts with NaN for none. `shares` are of the variance."""
    look: dict[str, Any] = {"s": 13 if len(places) > 500 else 30, "linewidths": 0, "alpha": 0.8}
    amounts = colours.dtype.kind == "f"
    grey = np.isnan(colours) if amounts else colours == GREY
    axes.scatter(*places[grey].T, color=GREY, **look)
    if not grey.all():
        drawn = axes.scatter(places[~grey, 0], places[~grey, 1], c=colours[~grey], **look)
        if amounts:
            axes.figure.colorbar(drawn, shrink=0.7).outline.set_visible(False)
    axes.set(xticks=[], yticks=[])
    axes.set_xlabel(f"first component, {shares[0]:.0%} of the variance")
    axes.set_ylabel(f"second component, {shares[1]:.0%}")


@_chart((4.6, 3.7))
def balance(axes: Axes, loads: Sequence[tuple[NDArray, str]]) -> None:
    """Each is a value for every shard, over their mean, and a colour."""
    for number, (values, colour) in enumerate(loads):
        x, width = np.arange(len(values)), 0.8 / len(loads)
        if len(values) <= 32:
            axes.bar(x - 0.4 + width * (number + 0.5), values, width, color=colour)
        else:
            axes.plot(x, values, color=colour, linewidth=1, drawstyle="steps-mid")
    axes.axhline(1, color=INK, linestyle=(0, (3, 3)), linewidth=1)
    axes.set(xlabel="shard", ylabel="times the mean", ylim=(0, None))
    axes.grid(axis="y")
    _whole(axes.xaxis)


@_chart((4.6, 3.7))
def cuts(axes: Axes, shares: NDArray, bounds: NDArray) -> None:
    """`shares[i, j]` is of all edges, into the shards from `bounds[i]` out of those from `[j]`."""
    # The diagonal is most of a good partition, and on its scale all else would be white.
    between = np.ma.masked_array(shares, np.eye(len(shares), dtype=bool))
    axes.set_facecolor("#eceef2")
    norm = Normalize(0, between.filled(0).max() or 1)
    mesh = axes.pcolormesh(bounds - 0.5, bounds - 0.5, between, cmap="Blues", norm=norm)
    bar = axes.figure.colorbar(mesh, format=ticker.PercentFormatter(1))
    bar.outline.set_visible(False)
    for (row, column), share in np.ndenumerate(shares) if len(shares) <= 6 else ():
        colour = "white" if row != column and norm(share) > 0.6 else INK
        axes.text(column, row, f"{share:.1%}", color=colour, ha="center", va="center")
    axes.set(xlabel="from shard", ylabel="into shard")
    axes.invert_yaxis()
    _whole(axes.xaxis, axes.yaxis)

"""The page's plots, as inline SVG whose labels stay text."""

import io
import warnings
from collections.abc import Callable, Sequence
from itertools import cycle

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from tokgate.tables import Row

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
MARKERS = "os^D"

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tokgate",  # the same results give the same bytes
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#ececec",
    "axes.axisbelow": True,
    "legend.frameon": False,
}


def _svg(draw: Callable[[Axes], None], height: float) -> Markup:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.simplefilter("ignore", UserWarning)  # glyphs it lacks are the browser's to draw
        figure = Figure(figsize=(8.6, height), layout="constrained")
        draw(figure.subplots())
        text = io.StringIO()
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    svg = text.getvalue()
    return Markup(svg[svg.index("<svg") :])  # matplotlib has escaped the labels


def _legend(axes: Axes, labels: Sequence[str]) -> None:
    lines = axes.get_lines()[-len(labels) :]  # given outright, or a leading _ would hide a name
    axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1.01, 1))


def cost_against_gini(summary: Sequence[Row]) -> Markup:
    def draw(axes: Axes) -> None:
        looks = cycle([(colour, marker) for marker in MARKERS for colour in COLOURS])
        for number, (row, (colour, marker)) in enumerate(zip(summary, looks, strict=False), 1):
            point = row["tokens_per_sentence"], row["gini"]
            fill = colour if row["lossless"] else "white"
            axes.plot(*point, marker, color=colour, markerfacecolor=fill, markersize=8)
            axes.annotate(str(number), point, xytext=(6, 4), textcoords="offset points")
        lossy = {True: "", False: " (lossy)"}
        _legend(
            axes, [f"{n}  {r['tokenizer']}{lossy[r['lossless']]}" for n, r in enumerate(summary, 1)]
        )
        axes.set(
            xlabel="Tokens per sentence (left compresses more)", ylabel="Gini (lower is fairer)"
        )
        axes.margins(0.1)
        axes.set_ylim(0, 1.12 * max(row["gini"] for row in summary) or 1)

    return _svg(draw, max(3.3, 0.22 * len(summary) + 0.5))


def converging(rows: Sequence[Row]) -> Markup:
    def draw(axes: Axes) -> None:
        _draw_lengths(axes, rows, "merge")
        axes.set(xscale="log", yscale="log", xlabel="Merges")
        plain = StrMethodFormatter("{x:,.0f}")
        low, high = axes.get_ylim()
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_formatter(plain)
            axis.set_minor_formatter(NullFormatter())
        if high < 20 * low:
            axes.yaxis.set_minor_formatter(plain)

    return _svg(draw, 3.2)


def rounds(rows: Sequence[Row]) -> Markup:
    ginis = {row["round"]: row["gini"] for row in rows}

    def draw(axes: Axes) -> None:
        kept = next(row["round"] for row in rows if row["kept"])
        axes.axvspan(kept - 0.15, kept + 0.15, color="#e4e4e4", zorder=0)
        _draw_lengths(axes, rows, "round")
        axes.set_xticks(list(ginis), [f"Round {n}\nGini {gini:.3f}" for n, gini in ginis.items()])
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))

    return _svg(draw, 3.2)


def _draw_lengths(axes: Axes, rows: Sequence[Row], along: str) -> None:
    """With many languages, the most and the least expensive are named, and the rest are grey."""
    curves: dict[str, list[tuple[int, int]]] = {}
    for row in rows:
        curves.setdefault(row["language"], []).append((row[along], row["length"]))
    named = sorted(curves)  # so that a language has the same colour in each plot
    if len(named) > len(COLOURS):
        named.sort(key=lambda language: -curves[language][-1][1])
        named = named[:3] + named[-3:]
    for language in curves:
        if language not in named:
            axes.plot(*zip(*curves[language], strict=True), color="#c8c8c8", linewidth=0.5)
    dashes = cycle(["-", "--", "-."])
    for language, colour, dash in zip(named, COLOURS, dashes, strict=False):
        axes.plot(*zip(*curves[language], strict=True), dash, color=colour)
    _legend(axes, named)
    axes.set_ylabel("Length in tokens")

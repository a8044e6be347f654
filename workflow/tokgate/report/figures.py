"""Draw the plots, as inline SVG for the HTML report or as SVG and PDF files for publication.

In the SVG, labels stay text instead of becoming outlines.
"""

import io
import math
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import cycle, groupby
from typing import Any, NamedTuple

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, NullLocator, StrMethodFormatter

from tokgate.storage.tables import Row

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#8c8c8c")
MARKERS = "os^DvPX<>*h"
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))
NAMED_LANGUAGES = 6
COLUMN_INCHES = 3.0
MAX_TICKS = 10

_DATED = {"svg": ["Date", "Creator", "Format", "Type"], "pdf": ["CreationDate"]}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tokgate",  # the same results give the same bytes
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#ececec",
    "axes.axisbelow": True,
    "legend.frameon": False,
}

_FOR_A_COLUMN = {
    "font.size": 7,
    "lines.markersize": 4,
    "lines.linewidth": 1,
    "legend.handlelength": 3,
}

_STEPS = (0.01, 0.02, 0.05, 0.1, 0.25, 0.5)
MAX_RATIO_TICKS = 5


class Plot(NamedTuple):
    """A figure that is drawn on demand, with its height in inches. Templates show it as SVG."""

    draw: Callable[[Axes], None]
    height: float

    def for_a_column(self, kind: str) -> bytes:
        """Return the figure as "svg" or "pdf", at the width of a column of a two-column paper."""
        return self._saved_as(kind, (COLUMN_INCHES, min(0.85 * self.height, 8)), _FOR_A_COLUMN)

    def _saved_as(self, kind: str, size: tuple[float, float], style: dict[str, Any]) -> bytes:
        """Draw the figure and return the file's bytes, without a date so that they are stable."""
        with mpl.rc_context(_STYLE | style), warnings.catch_warnings():  # type: ignore[arg-type]
            if kind == "svg":  # the viewer draws the text, so missing glyphs do not matter
                warnings.simplefilter("ignore", UserWarning)
            figure = Figure(figsize=size, layout="constrained")
            self.draw(figure.subplots())
            file = io.BytesIO()
            figure.savefig(file, format=kind, metadata=dict.fromkeys(_DATED[kind]))
        return file.getvalue()

    def __html__(self) -> Markup:
        """Return two drawings, of which the style sheet shows the narrow one on a phone."""
        drawings = {
            "wide": self._saved_as("svg", (8.6, self.height), {}),
            "narrow": self.for_a_column("svg"),
        }
        return Markup(  # matplotlib has escaped the labels
            "".join(
                f'<div class="{name}">{svg[svg.index(b"<svg") :].decode()}</div>'
                for name, svg in drawings.items()
            )
        )


def _legend(axes: Axes, labels: Sequence[str]) -> None:
    lines = axes.get_lines()[-len(labels) :]  # explicit, or a leading _ would hide a label
    if _is_narrow(axes):
        columns = 3 if max(map(len, labels)) <= 11 else 2 if max(map(len, labels)) <= 22 else 1
        axes.figure.legend(lines, labels, loc="outside lower center", ncols=columns)
    else:
        axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1.01, 1))


def _is_narrow(axes: Axes) -> bool:
    return bool(axes.figure.bbox.width < 2 * COLUMN_INCHES * axes.figure.dpi)


def _looks() -> Iterator[dict[str, Any]]:
    """Yield styles that differ in their markers and dashes too, so that they read in grey."""
    styles = zip(cycle(COLOURS), cycle(MARKERS), cycle(DASHES))
    return ({"color": colour, "marker": mark, "linestyle": dash} for colour, mark, dash in styles)


def _families(choice: Sequence[Row]) -> Iterator[tuple[list[Row], dict[str, Any]]]:
    """Yield each family's rows, in order of size, with its colour and marker.

    Families are named in the legend instead of beside their points, so that no labels overlap.
    """
    looks = _looks()
    for _, rows in groupby(choice, lambda row: row["family"]):
        yield list(rows), next(looks)


def _height(choice: Sequence[Row]) -> float:
    return max(3.3, 0.22 * len({row["family"] for row in choice}) + 0.5)


def cost_against_gini(
    choice: Sequence[Row], lossy: Collection[str], is_weighted: bool = False
) -> Plot:
    """Plot the Gini coefficient against tokens per sentence, from the rows of `choice`.

    A line joins the sizes of a family, and a larger vocabulary has a larger marker. The `lossy`
    tokenizers have hollow markers.
    """
    sizes = sorted({row["vocab_size"] for row in choice})

    def draw(axes: Axes) -> None:
        labels = []
        for rows, look in _families(choice):
            is_lossy = rows[0]["tokenizer"] in lossy
            fill = "white" if is_lossy else look["color"]
            xs, ys = ([row[key] for row in rows] for key in ("tokens_per_sentence", "gini"))
            scale = mpl.rcParams["lines.markersize"] ** 2
            areas = [
                scale * (1 + 2 * (sizes.index(r["vocab_size"]) + 1) / len(sizes)) for r in rows
            ]
            marks = {"marker": look["marker"], "edgecolors": look["color"]}
            axes.scatter(xs, ys, areas, fill, zorder=3, **marks)
            axes.plot(xs, ys, **look, markerfacecolor=fill, linewidth=(0.8 if len(rows) > 1 else 0))
            labels.append(rows[0]["family"] + (" (lossy)" if is_lossy else ""))
        _legend(axes, labels)
        tokens = "Weighted tokens" if is_weighted else "Tokens"
        axes.set(xlabel=f"{tokens} per sentence (lower is cheaper)")
        axes.set(ylabel="Gini coefficient (lower is fairer)")
        axes.margins(0.1)
        axes.set_ylim(0, 1.12 * max(row["gini"] for row in choice) or 1)

    return Plot(draw, _height(choice))


def compute_against_size(choice: Sequence[Row]) -> Plot:
    """Plot training compute per sentence against vocabulary size, and circle the best choice."""

    def draw(axes: Axes) -> None:
        for row in choice:
            size, flops = row["vocab_size"], row["flops_per_sentence"] / 1e9
            if row["recommended"]:
                axes.scatter([size], [flops], 260, "none", edgecolors="#1c1c1c", zorder=3)
        labels = []
        for rows, look in _families(choice):
            sizes = [row["vocab_size"] for row in rows]
            axes.plot(sizes, [row["flops_per_sentence"] / 1e9 for row in rows], **look)
            for row in (row for row in rows if row["ci_low"] is not None):
                scale = row["flops_per_sentence"] / row["tokens_per_sentence"] / 1e9
                ends = row["ci_low"] * scale, row["ci_high"] * scale
                axes.vlines(row["vocab_size"], *ends, color=look["color"], alpha=0.35)
            labels.append(rows[0]["family"])
        _legend(axes, labels)
        axes.set(
            xscale="log",
            xlabel="Vocabulary size (pieces)",
            ylabel="GFLOP per sentence (lower is cheaper)",
        )
        axes.margins(0.08)
        _ticks(axes, {row["vocab_size"] for row in choice}, "{:,}")

    return Plot(draw, _height(choice))


def loss_against_compute(ranked: Sequence[Row]) -> Plot:
    """Plot bits per byte against training compute, from the `trials.summary` of one trial.

    A vertical bar shows the range over the seeds.
    """

    def draw(axes: Axes) -> None:
        for own, look in zip(ranked, _looks(), strict=False):
            flops, means = own["flops"] / 1e12, own["means"]
            axes.vlines(flops, min(means), max(means), color=look["color"], alpha=0.5)
            fill = look["color"] if own["lossless"] else "white"
            axes.plot(flops, sum(means) / len(means), **look, markerfacecolor=fill, linewidth=0)
        _legend(
            axes, [own["tokenizer"] + ("" if own["lossless"] else " (lossy)") for own in ranked]
        )
        axes.set(xlabel=f"Training TFLOP ({ranked[0]['parameters']:,} non-embedding parameters)")
        axes.set(ylabel="Bits per byte (lower is better)")
        axes.margins(0.1)

    return Plot(draw, max(3.0, 0.22 * len(ranked) + 0.5))


def _ticks(axes: Axes, values: Collection[float], form: str) -> None:
    """Put ticks at `values` on a log x axis, leaving out any that would overlap the one before."""
    most = MAX_TICKS // 2 if _is_narrow(axes) else MAX_TICKS
    ticks, room = [min(values)], (max(values) / min(values)) ** (1 / most)
    for value in sorted(values):
        if value > ticks[-1] * room:
            ticks.append(value)
    axes.set_xticks(ticks, [form.format(tick) for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())


def contrasts(rows: Sequence[Row]) -> Plot:
    """Draw a forest plot of the gate's `token_ratio` rows, with their intervals."""
    scale = RatioScale.of(rows)
    lines: list[Row | str] = []  # each contrast's heading, and then its rows
    for heading, own in groupby(rows, lambda row: f"{row['baseline']} → {row['tokenizer']}"):
        lines += [heading, *own]

    def draw(axes: Axes) -> None:
        axes.axvline(1, color="#999999", linewidth=1)
        for place, row in enumerate(lines):
            if isinstance(row, str):
                backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
                axes.text(scale.low, place, f" {row}", va="center", bbox=backing, clip_on=True)
                continue
            if row["ci_low"] is not None:
                axes.hlines(place, row["ci_low"], row["ci_high"], color=COLOURS[4], linewidth=3)
            axes.plot(row["value"], place, "o", color=COLOURS[0])
        labels = {at: row["language"] for at, row in enumerate(lines) if not isinstance(row, str)}
        axes.set_yticks(list(labels), list(labels.values()))
        axes.set(xscale="log", xlim=(scale.low, scale.high), ylim=(len(lines) - 0.5, -0.5))
        axes.set_xlabel("Baseline tokens / candidate tokens")
        _ticks(axes, scale.ticks, "{:g}")

    return Plot(draw, 0.17 * len(lines) + 0.7)


def convergence(rows: Sequence[Row]) -> Plot:
    """Plot each language's token count against the number of merges in parity-aware BPE."""

    def draw(axes: Axes) -> None:
        _draw_lengths(axes, rows, "merge")
        axes.set(xscale="log", yscale="log", xlabel="Number of merges")
        plain = StrMethodFormatter("{x:,.0f}")
        low, high = axes.get_ylim()
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_formatter(plain)
            axis.set_minor_formatter(NullFormatter())
        if high < 20 * low:
            axes.yaxis.set_minor_formatter(plain)

    return Plot(draw, 3.2)


def rounds(rows: Sequence[Row]) -> Plot:
    """Plot each language's token count in each round of parity-aware Unigram training.

    The round that was kept is shaded.
    """
    ginis = {row["round"]: row["gini"] for row in rows}

    def draw(axes: Axes) -> None:
        kept = next(row["round"] for row in rows if row["kept"])
        axes.axvspan(kept - 0.15, kept + 0.15, color="#e4e4e4", zorder=0)
        _draw_lengths(axes, rows, "round")
        label = "{}\n{:.3f}" if _is_narrow(axes) else "Round {}\nGini {:.3f}"
        axes.set_xticks(list(ginis), [label.format(*each) for each in ginis.items()])
        if _is_narrow(axes):
            axes.set_xlabel("Round, and its Gini coefficient")
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))

    return Plot(draw, 3.2)


def _draw_lengths(axes: Axes, rows: Sequence[Row], along: str) -> None:
    """Draw a line of token counts for each language, against the column `along`.

    With many languages, only the three most and three least expensive are named, and
    the rest are grey.
    """
    curves: dict[str, list[tuple[int, int]]] = {}
    for row in rows:
        curves.setdefault(row["language"], []).append((row[along], row["length"]))
    named = sorted(curves)  # so that a language has the same colour in each plot
    if len(named) > NAMED_LANGUAGES:
        named.sort(key=lambda language: -curves[language][-1][1])
        named = named[:3] + named[-3:]
    for language in curves:
        if language not in named:
            axes.plot(*zip(*curves[language], strict=True), color="#c8c8c8", linewidth=0.5)
    for language, colour, dash in zip(named, COLOURS, DASHES, strict=False):
        axes.plot(*zip(*curves[language], strict=True), linestyle=dash, color=colour)
    _legend(axes, named)
    axes.set_ylabel("Tokens in each language's text")


class RatioScale(NamedTuple):
    """A logarithmic axis for ratios, which runs from `low` to `high`."""

    low: float
    high: float

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "RatioScale":
        """Return a scale that covers 1 and the rows' values, intervals and thresholds."""
        keys = "value", "ci_low", "ci_high", "threshold"
        values = [1, *(row[key] for row in rows for key in keys if row[key])]
        margin = max((max(values) / min(values)) ** 0.05, 1.005)
        return cls(min(values) / margin, max(values) * margin)

    def percent(self, value: float) -> str:
        """Return the position of `value` along the axis, as a CSS percentage."""
        share = math.log(max(value, self.low) / self.low) / math.log(self.high / self.low)
        return f"{100 * share:.1f}%"

    @property
    def ticks(self) -> list[float]:
        """Round values for ticks: even steps from 1 on a short axis, or powers on a long one."""
        reach = range(-MAX_RATIO_TICKS, MAX_RATIO_TICKS + 1)
        steps = [[round(1 + step * n, 2) for n in reach] for step in _STEPS]
        powers = [[float(base) ** n for n in reach] for base in (2, 10)]
        for candidates in (*steps, *powers) if self.high < 4 * self.low else powers:
            ticks = [tick for tick in candidates if self.low <= tick <= self.high]
            if len(ticks) <= MAX_RATIO_TICKS:
                break
        return ticks

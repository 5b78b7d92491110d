"""Charts, as SVG that can be put inline."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_INK = "#2563a8"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.size": 9,
    "text.parse_math": False,  # Names are the user's text.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ee",
}


@matplotlib.rc_context(_STYLE)
def score_chart(label: str, scores: Mapping[int, tuple[float, float]]) -> str:
    axes = _axes(label, "Score (%)")
    means, intervals = zip(*((100 * mean, 100 * i) for mean, i in scores.values()), strict=True)
    axes.errorbar(list(scores), means, intervals, fmt="o-", color=_INK, ms=4, lw=1, capsize=2)
    low, high = axes.get_ylim()
    axes.set_ylim(max(low, min(means) - 25), min(high, 102))
    return _svg(axes)


@matplotlib.rc_context(_STYLE)
def learning_curves(curves: Mapping[str, Sequence[Mapping[str, Any]]]) -> str:
    """Filled points are checkpoints that were kept."""
    axes = _axes("Training batches", "Validation accuracy (%)")
    for name, curve in curves.items():
        points = [(point["batches"], 100 * point["accuracy"]) for point in curve]
        (line,) = axes.plot(*zip(*points, strict=True), "o-", mfc="white", lw=1, ms=5, label=name)
        kept = [point for point, facts in zip(points, curve, strict=True) if facts["kept"]]
        axes.plot(*zip(*kept, strict=True), "o", ms=5, color=line.get_color())
    axes.legend(frameon=False)
    return _svg(axes)


@matplotlib.rc_context(_STYLE)
def training_curves(curves: Mapping[str, Sequence[Mapping[str, float]]]) -> str:
    """Loss, top-1 and top-5 against epochs."""
    panels = Figure(figsize=(11, 3.2), layout="constrained").subplots(1, 3)
    measures = [
        ("loss", "Training loss", 1),
        ("top1", "Top-1 (%)", 100),
        ("top5", "Top-5 (%)", 100),
    ]
    for axes, (key, label, scale) in zip(panels, measures, strict=True):
        axes.set(xlabel="Epochs", ylabel=label)
        for name, curve in curves.items():
            axes.plot([p["epochs"] for p in curve], [scale * p[key] for p in curve], label=name)
    panels[0].legend(frameon=False)
    return _svg(panels[0])


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5, 2.9)).add_axes(
        (0.13, 0.17, 0.84, 0.79), xlabel=x_label, ylabel=y_label
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return axes


def _svg(axes: Axes) -> str:
    text = io.StringIO()
    figure = axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return text.getvalue()[text.getvalue().index("<svg") :]

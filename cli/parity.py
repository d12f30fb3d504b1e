"""One panel of a parity plot: predictions against labels, coloured by element."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from ..runtime.frames import Floats

MAX_POINTS = 50_000  # drawn; the errors are those of all
OUTLIERS = 1000  # the points with the largest errors are always drawn
FEWEST_POINTS = 200  # and so are about so many of each colour
COLOURS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9")  # Matplotlib's, but for its grey
GREY = "0.72"
FRAME_COLOUR = "0.45"  # of points that belong to no element


class Points(NamedTuple):
    label: Floats  # [n]
    prediction: Floats  # [n]
    element: NDArray[np.int64] | None = None  # [n], in `names`; -1 for padding
    names: tuple[str, ...] = ()


class _Series(NamedTuple):
    text: str
    colour: str
    members: NDArray[np.bool_]  # [n]


def draw_parity(axes: Axes, title: str, points: Points) -> None:
    errors = points.prediction - points.label
    everything = [_Series("", FRAME_COLOUR, np.ones(len(errors), dtype=bool))]
    series = everything if points.element is None else _by_element(points, errors)
    series_of_point = np.full(len(errors), -1)
    for k, each in enumerate(series):
        series_of_point[each.members] = k

    drawn = _to_draw(errors, series_of_point)
    is_coloured = np.array([each.colour != GREY for each in series])
    drawn = drawn[np.argsort(is_coloured[series_of_point[drawn]], kind="stable")]  # grey lies underneath
    colours = to_rgba_array([each.colour for each in series])[series_of_point[drawn]]
    area = 14 if len(drawn) < 2000 else 5
    axes.scatter(points.label[drawn], points.prediction[drawn], area, colours, alpha=0.7, lw=0, rasterized=True)
    axes.axline((points.label[0], points.label[0]), slope=1, color="black", lw=0.7)

    axes.set(title=f"{title}, RMSE {_rmse(errors):.3g}", xlabel="label", ylabel="prediction")
    axes.set_aspect("equal", adjustable="datalim")
    axes.locator_params(nbins=4)
    axes.ticklabel_format(useOffset=False)
    if points.element is not None:
        _add_legend(axes, series)


def _by_element(points: Points, errors: Floats) -> list[_Series]:
    """The eye tells few colours apart, so of many elements those with the largest errors get one."""
    assert points.element is not None
    present = np.unique(points.element[points.element >= 0]).tolist()
    rmse = {t: _rmse(errors[points.element == t]) for t in present}
    if len(present) > len(COLOURS):
        present.sort(key=lambda t: -rmse[t])
    series = [
        _Series(f"{points.names[t]}  {rmse[t]:.3g}", colour, points.element == t)
        for t, colour in zip(present, COLOURS, strict=False)
    ]
    if others := present[len(COLOURS) :]:
        members = np.isin(points.element, others)
        series.append(_Series(f"{len(others)} more  {_rmse(errors[members]):.3g}", GREY, members))
    return series


def _to_draw(errors: Floats, series_of_point: NDArray[np.int64]) -> NDArray[np.int64]:
    """In random order, so that no element covers the others."""
    random = np.random.default_rng(0)
    shown = np.flatnonzero(series_of_point >= 0)
    sizes = np.bincount(series_of_point[shown])[series_of_point[shown]]  # of each point's series
    is_drawn = random.random(len(shown)) < np.maximum(MAX_POINTS / len(shown), FEWEST_POINTS / sizes)
    is_drawn[np.argsort(np.abs(errors[shown]))[-OUTLIERS:]] = True
    return random.permutation(shown[is_drawn])


def _add_legend(axes: Axes, series: list[_Series]) -> None:
    """Beside the panel, where it hides no point."""
    marks = [Line2D([], [], marker="o", linestyle="", color=each.colour) for each in series]
    texts = [each.text for each in series]
    legend = axes.legend(marks, texts, title="element, RMSE", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)  # a type may have any name


def _rmse(errors: Floats) -> float:
    return float(np.sqrt(np.mean(errors**2)))

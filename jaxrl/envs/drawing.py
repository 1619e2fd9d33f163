"""Simple pictures of environments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

INK, BODY, ACCENT, GOAL, PAPER = "#30343c", "#3b76b8", "#e08a2e", "#3f9e5a", "#ffffff"
_WIDTH, _OVERSAMPLING = 360, 2


class Canvas:
    """A part of the plane, with y upwards. Sizes are in the plane's units."""

    def __init__(self, left: float, right: float, bottom: float, top: float) -> None:
        self._corner, self._scale = (left, top), _WIDTH * _OVERSAMPLING / (right - left)
        size = _WIDTH * _OVERSAMPLING, round((top - bottom) * self._scale)
        self._image = Image.new("RGB", size, PAPER)
        self._draw = ImageDraw.Draw(self._image)

    def line(self, points: Sequence[Any], width: float, colour: str) -> None:
        pixels = [self._pixel(*point) for point in points]
        self._draw.line(pixels, colour, max(round(width * self._scale), 1), joint="curve")

    def disc(self, centre: Any, radius: float, colour: str) -> None:
        x, y = centre
        self._draw.ellipse(
            [self._pixel(x - radius, y + radius), self._pixel(x + radius, y - radius)], colour
        )

    def pixels(self) -> np.ndarray:
        return np.asarray(self._image.reduce(_OVERSAMPLING))

    def _pixel(self, x: float, y: float) -> tuple[float, float]:
        return float(x - self._corner[0]) * self._scale, float(self._corner[1] - y) * self._scale


def maze(walls: np.ndarray, agent: Any, goal: Any) -> np.ndarray:
    """`agent` and `goal` are (row, column), with cell centres at whole numbers."""
    rows, columns = walls.shape
    canvas = Canvas(-0.5, columns - 0.5, 0.5 - rows, 0.5)
    for row, column in np.argwhere(walls):
        canvas.line([(column - 0.5, -row), (column + 0.5, -row)], 1.01, INK)
    canvas.disc((goal[1], -goal[0]), 0.42, GOAL)
    canvas.disc((agent[1], -agent[0]), 0.25, ACCENT)
    return canvas.pixels()


def pads(size: int, colours: np.ndarray, walls: np.ndarray, agent: np.ndarray) -> np.ndarray:
    """A square room, given the (row, column) of each thing. Colours are Matplotlib's, in order."""
    from matplotlib.colors import to_hex

    canvas = Canvas(-0.5, size - 0.5, 0.5 - size, 0.5)
    shades = {tuple(cell): to_hex(f"C{index}") for index, cell in enumerate(colours)}
    shades |= dict.fromkeys(map(tuple, walls), INK)
    for row, column in np.ndindex(size, size):
        ends = [(column - 0.47, -row), (column + 0.47, -row)]
        canvas.line(ends, 0.94, shades.get((row, column), "#eceef1"))
    canvas.disc((agent[1], -agent[0]), 0.3, INK)
    canvas.disc((agent[1], -agent[0]), 0.22, PAPER)
    return canvas.pixels()


def planes(observation: np.ndarray) -> np.ndarray:
    """A `[height, width, plane]` observation of flags, with a colour for each plane."""
    from matplotlib import colormaps

    palette = np.array([(1, 1, 1), *colormaps["tab10"].colors * 10]) * 255  # type: ignore[attr-defined]
    topmost = ((observation != 0) * np.arange(1, observation.shape[-1] + 1)).max(axis=-1)
    zoom = max(_WIDTH // observation.shape[1], 1)
    return palette[topmost].astype(np.uint8).repeat(zoom, axis=0).repeat(zoom, axis=1)

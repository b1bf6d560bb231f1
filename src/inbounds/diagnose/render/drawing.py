"""Draw a tensor's values as SVG, with a ring around the bad element."""

import html
import itertools
from collections.abc import Iterator

from inbounds.diagnose.model.bounds import printable
from inbounds.diagnose.model.findings import Picture, TensorInfo, as_matrix, flat_index

# By a cell's character in a `Picture`.
_BLUES = "eef4fb d9e7f5 c0d8ee a0c5e3 7aadd6 5693c7 3878b4 235f9e 144783 0a3064"
COLOURS = {str(level): f"#{colour}" for level, colour in enumerate(_BLUES.split())}
COLOURS |= {"n": "#1a1a1a", "i": "#f59f00"}
DARK_CELLS = "6789n"
RING = "#e6194b"

# In pixels.
WIDTH = 704
LARGEST_CELL = 22
CELL_WITH_TEXT = 44
MARGIN = 8


def figure(tensor: TensorInfo, position: tuple[int, ...] | None, value: str | None) -> str:
    """Empty if its values could not be read."""
    picture = tensor.picture
    if picture is None or not picture.rows or not picture.rows[0]:
        return ""

    rows, columns = len(picture.rows), len(picture.rows[0])
    has_text = len(picture.values) == rows * columns and columns * CELL_WITH_TEXT <= WIDTH
    width = CELL_WITH_TEXT if has_text else min(LARGEST_CELL, WIDTH // columns)
    height = min(width, LARGEST_CELL) if rows > 1 else LARGEST_CELL

    shapes = list(_cells(picture, width, height))
    if has_text:
        shapes += _numbers(picture, width, height)
    caption = _legend(tensor, picture)
    if position is not None and (cell := cell_of(position, tensor.shape, picture)):
        shapes.append(_ring(cell[1] * width, cell[0] * height, width, height))
        where = f"element {list(position)}" if position else "its value"
        caption = f"Ringed in red: {where}{f', which is {value}' if value else ''}. {caption}"

    size = columns * width + 2 * MARGIN, rows * height + 2 * MARGIN
    return (
        f'<figure><svg role="img" aria-label="The values of the tensor" width="{size[0]}" '
        f'height="{size[1]}" viewBox="{-MARGIN} {-MARGIN} {size[0]} {size[1]}">{"".join(shapes)}'
        f"</svg><figcaption>{html.escape(printable(caption))}</figcaption></figure>"
    )


def cell_of(
    position: tuple[int, ...], shape: tuple[int, ...], picture: Picture
) -> tuple[int, int] | None:
    """The row and the column of the cell that covers an element."""
    number = flat_index(position, shape)
    if number is None:
        return None
    rows, columns = as_matrix(shape)
    row, column = divmod(number, columns)
    return row * len(picture.rows) // rows, column * len(picture.rows[0]) // columns


def _cells(picture: Picture, width: int, height: int) -> Iterator[str]:
    """Neighbours of one colour share a rectangle."""
    for y, row in enumerate(picture.rows):
        x = 0
        for character, stretch in itertools.groupby(row):
            length = len(list(stretch))
            yield (
                f'<rect x="{x * width}" y="{y * height}" width="{length * width}" '
                f'height="{height}" fill="{COLOURS.get(character, "none")}" '
                'shape-rendering="crispEdges"/>'
            )
            x += length


def _numbers(picture: Picture, width: int, height: int) -> Iterator[str]:
    cells = zip(picture.values, "".join(picture.rows), strict=False)
    for number, (text, character) in enumerate(cells):
        y, x = divmod(number, len(picture.rows[0]))
        yield (
            f'<text x="{(x + 0.5) * width:g}" y="{(y + 0.5) * height + 4:g}" text-anchor="middle" '
            f'font-size="{11 if len(text) < 7 else 8}" '
            f'fill="{"#fff" if character in DARK_CELLS else "#000"}">'
            f"{html.escape(printable(text))}</text>"
        )


def _ring(x: int, y: int, width: int, height: int) -> str:
    """Red on white, so that it shows on any cell."""
    box = f'x="{x - 2}" y="{y - 2}" width="{width + 4}" height="{height + 4}" rx="3" fill="none"'
    return (
        f'<rect {box} stroke="#fff" stroke-width="6"/>'
        f'<rect class="bad" {box} stroke="{RING}" stroke-width="3"/>'
    )


def _legend(tensor: TensorInfo, picture: Picture) -> str:
    characters = set("".join(picture.rows))
    parts = []
    if characters - {"n", "i"}:
        parts.append(
            f"Light to dark blue is {picture.low:.4g} to {picture.high:.4g}."
            if picture.low != picture.high
            else f"Blue is {picture.low:.4g}."
        )
    parts += ["Black is NaN."] * ("n" in characters)
    parts += ["Orange is infinite."] * ("i" in characters)

    dimensions = [number for number, size in enumerate(tensor.shape) if size != 1]
    if len(dimensions) > 1:
        across = "the later ones" if len(dimensions) > 2 else f"dimension {dimensions[1]}"
        parts.append(f"Dimension {dimensions[0]} runs down, and {across} across.")
    if as_matrix(tensor.shape) != (len(picture.rows), len(picture.rows[0])):
        among = "a sample of its elements" if picture.sampled else "its elements"
        parts.append(f"Each cell shows the most extreme of {among}.")
    return " ".join(parts)

"""Measures a picture's text from its edges, without reading it."""

import re
import zlib

from PIL import Image, ImageChops

from bridge.media.legibility import STRIP_WIDTH, Survey

_SAMPLED_ROWS = 96
_EVEN_SHARE_OF_A_DRAWING = 0.35
_PAPER_LEVELS, _PAPER_SHARE, _PRINT_SHARE = 24, 0.4, 0.1
_EDGE_CONTRAST = 48
_SHORTEST_RULE = 64
# A strip's row has about 2 for each edge in it, and the thinnest stroke has two edges.
_BUSY_ROWS = re.compile(rb"[\x03-\xff]+")
_LEAST_INK_IN_A_LINE = 24
_FAINTEST_ROW = 1 / 12
_LINE_HEIGHTS = range(5, 200)
_FEWEST_LINES = 8
_SMALLER_TEXT = 0.25
_LEVEL_STROKES_IN_CHINESE = 0.85
_FULL_ROW, _FULL_ROWS_IN_CHINESE = 0.6, 0.82
# Latin letters read as well as Chinese characters at this share of their height.
_LATIN_HEIGHT = 0.66


def is_drawing(image: Image.Image) -> bool:
    """Screenshots and diagrams have areas of exactly one colour, where a camera leaves grain.

    In a JPEG full of print no area is that even. It still has one shade of paper, and very many sharp edges.
    """
    rows = image.resize((image.width, min(image.height, _SAMPLED_ROWS)), Image.Resampling.NEAREST).convert("L")
    pixels, levels = rows.width * rows.height, rows.histogram()
    near, far = (ImageChops.difference(rows, ImageChops.offset(rows, step, 0)) for step in (3, 11))
    even = ImageChops.lighter(near, far).histogram()[0]
    paper = max(sum(levels[darkest : darkest + _PAPER_LEVELS]) for darkest in range(256))
    edges = sum(near.histogram()[_EDGE_CONTRAST:])
    is_print = paper >= _PAPER_SHARE * pixels and edges >= _PRINT_SHARE * pixels
    return is_print or even >= _EVEN_SHARE_OF_A_DRAWING * pixels


def survey_of_drawing(image: Image.Image) -> Survey:
    grey = image.convert("L")
    level = _by_strip(_edges(grey, 0, 1))
    upright_edges = _without_rules(_edges(grey, 1, 0))
    upright = _by_strip(upright_edges)
    column_ink = upright_edges.reduce((1, 64)).point(lambda ink: 255 * bool(ink))
    column_ink = column_ink.resize((image.width, 1), Image.Resampling.BOX)
    text_size = _text_size(upright, level, image.height)
    return Survey(*image.size, True, text_size, zlib.compress(upright, 1), column_ink.tobytes())


def _edges(grey: Image.Image, right: int, down: int) -> Image.Image:
    difference = ImageChops.difference(grey, ImageChops.offset(grey, right, down))
    return difference.point(lambda step: 255 * (step >= _EDGE_CONTRAST))


def _without_rules(edges: Image.Image) -> Image.Image:
    """The borders of a table or a pane would join all the lines beside them into one."""
    rules = edges.reduce((1, _SHORTEST_RULE)).point(lambda ink: 255 * (ink > 230))
    ends = ImageChops.lighter(ImageChops.offset(rules, 0, 1), ImageChops.offset(rules, 0, -1))
    rules = ImageChops.lighter(rules, ends).resize(edges.size, Image.Resampling.NEAREST)
    return ImageChops.subtract(edges, rules)


def _by_strip(edges: Image.Image) -> bytes:
    return edges.reduce((STRIP_WIDTH, 1)).transpose(Image.Transpose.TRANSPOSE).tobytes()


def _text_size(upright: bytes, level: bytes, height: int) -> float:
    """Within a narrow strip, a line of text is a run of busy rows between quiet ones."""
    lines = []
    for top in range(0, len(upright), height):
        for run in _BUSY_ROWS.finditer(upright, top, top + height):
            peak, ink = max(run[0]), sum(run[0])
            # JPEG leaves faint echoes above and below a line.
            rows = sum(row >= _FAINTEST_ROW * peak for row in run[0])
            if rows in _LINE_HEIGHTS and peak >= _LEAST_INK_IN_A_LINE:
                is_chinese = _is_chinese(run[0], rows, sum(level[run.start() : run.end() + 1]))
                lines.append((rows / (1 if is_chinese else _LATIN_HEIGHT), ink))
    if len(lines) < _FEWEST_LINES:
        return 0
    # Weighing by ink keeps dots, accents and stray strokes from passing for small print.
    left = _SMALLER_TEXT * sum(ink for _, ink in lines)
    return next(size for size, ink in sorted(lines) if (left := left - ink) <= 0)


def _is_chinese(upright: bytes, rows: int, level_ink: int) -> bool:
    """It has as many level strokes as upright ones, and fills its line where Latin letters leave the top half empty."""
    ink = sum(upright)
    full_rows = sum(row >= _FULL_ROW * ink / rows for row in upright)
    return level_ink >= _LEVEL_STROKES_IN_CHINESE * ink and full_rows >= _FULL_ROWS_IN_CHINESE * rows

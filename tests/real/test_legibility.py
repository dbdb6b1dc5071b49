"""Tesseract reads the blocks of a turn after they are shrunk as a model shrinks them."""

import re

import pytest

from bridge.media.blocks import Room, Shows
from bridge.media.fitting import fit_turn, zoom
from bridge.media.pictures import check_picture
from bridge.settings import Limits
from tests.support.screenshots import read, screenshot

pytestmark = pytest.mark.timeout(400)

LIMITS = Limits()
ROOM = Room(LIMITS.session_picture_bytes, LIMITS.session_pictures)
# Reading costs time for each character, so the largest pictures have their lines further apart.
ONE_BLOCK = [
    (750, 1334, 24, "zh", "dark", "PNG", 1.6),
    (750, 1334, 24, "en", "light", "PNG", 1.6),
    (1170, 2532, 42, "zh", "light", "JPEG", 1.6),
    (1170, 2532, 42, "en", "dark", "PNG", 1.6),
    (1920, 1080, 14, "zh", "dark", "PNG", 4),
    (1920, 1080, 12, "en", "light", "PNG", 4),
    (3456, 2234, 26, "zh", "light", "PNG", 4),
    (3456, 2234, 26, "en", "dark", "PNG", 4),
]
SLICED = [
    (1170, 12000, 42, "zh", "light", "JPEG", 1.6),
    (1080, 24000, 40, "zh", "dark", "PNG", 2),
    (1080, 24000, 40, "en", "light", "PNG", 2),
    (3840, 2160, 14, "zh", "light", "PNG", 4),
    (3840, 2160, 14, "en", "dark", "PNG", 5),
    (5120, 1440, 14, "zh", "dark", "PNG", 4),
    (5120, 1440, 14, "en", "light", "JPEG", 5),
]


def named(case):
    return "{}x{}-{}px-{}-{}-{}".format(*case)


def made(case, folder, seed=0):
    width, height, text_size, language, theme, format, spacing = case
    options = {"language": language, "dark": theme == "dark", "format": format, "spacing": spacing, "seed": seed}
    shot = screenshot(width, height, text_size=text_size, **options)
    (folder / str(seed)).write_bytes(shot.data)
    return shot, check_picture(folder / str(seed), LIMITS.picture_pixels)


@pytest.mark.parametrize("case", ONE_BLOCK + SLICED, ids=named)
async def test_the_text_of_a_screenshot_can_be_read(case, tmp_path):
    shot, file = made(case, tmp_path)
    turn = await fit_turn({1: file}, LIMITS, ROOM)
    assert ROOM.holds(turn.used)
    assert (turn.pictures[1].is_legible, len(turn.blocks) == 1) == (True, case in ONE_BLOCK)
    share = shot.share_read_in(each.file.path.read_bytes() for each in turn.blocks if each.shows != Shows.OVERVIEW)
    print(f"{share:.1%} read in {turn.used}")
    assert share >= 0.95


@pytest.mark.parametrize("case", [SLICED[2], SLICED[3], SLICED[6]], ids=named)
async def test_without_slicing_it_cannot_and_the_turn_says_so(case, tmp_path):
    shot, file = made(case, tmp_path)
    turn = await fit_turn({1: file}, LIMITS, Room(ROOM.bytes, 1))
    share = shot.share_read_in([turn.blocks[0].file.path.read_bytes()])
    print(f"{share:.1%} read")
    assert (share < 0.6, turn.pictures[1].is_legible) == (True, False)


async def test_a_sheet_can_be_read_and_so_can_its_labels(tmp_path):
    shots = {number: made((700, 400, 24, "en", "light", "PNG", 1.6), tmp_path, number) for number in (7, 8, 12, 13)}
    turn = await fit_turn({number: file for number, (_, file) in shots.items()}, LIMITS, Room(ROOM.bytes, 1))
    [sheet] = [block.file.path.read_bytes() for block in turn.blocks]
    assert sorted(map(int, re.findall(r"#(\d+)", read(sheet)))) == list(shots)
    assert min(shot.share_read_in([sheet]) for shot, _ in shots.values()) >= 0.95


async def test_a_zoomed_pane_can_be_read(tmp_path):
    shot, file = made((3840, 600, 14, "zh", "light", "PNG", 4), tmp_path)
    zoomed = await zoom(file, (1280, 0, 1920, 600), LIMITS)
    assert shot.share_read_in([zoomed.file.path.read_bytes()]) == pytest.approx(1 / 6, abs=0.03)

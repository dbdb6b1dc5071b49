"""Slicing, sheets and the room. Whether the text can then be read is tested in tests/real."""

import io
import random
from itertools import pairwise

import pytest
from PIL import Image, ImageDraw, ImageFont

from bridge.media.blocks import Room, Shown, Shows
from bridge.media.fitting import fit_turn
from bridge.media.legibility import Survey
from bridge.media.planning import SharedSheet, plan
from bridge.media.slicing import views_of
from bridge.media.targets import Target, model_scale, size_of
from bridge.model import Problem
from bridge.settings import Limits
from tests.support.pictures import encode, noise, picture
from tests.support.screenshots import screenshot

ROOM = Room(4_000_000, 19)


def page(width, height, text_size, **options):
    return screenshot(width, height, text_size=text_size, font=ImageFont.load_default(text_size), **options).data


def fit(files, room=ROOM):
    return fit_turn(dict(enumerate(files, start=1)), Limits(), room)


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
@pytest.mark.parametrize(("text_size", "is_sliced"), [(26, False), (13, True)])
async def test_the_size_of_the_text_decides_and_not_the_pixels(store, text_size, is_sliced, format):
    turn = await fit([store(page(2880, 1800, text_size, format=format))])
    first, *parts = turn.blocks
    assert (first.shows, bool(parts)) == (Shows.OVERVIEW if is_sliced else Shows.WHOLE, is_sliced)
    assert turn.pictures == {1: Shown(2880, 1800, is_legible=True)}


async def test_the_borders_of_a_table_do_not_hide_its_small_text(store):
    table = Image.open(io.BytesIO(page(2880, 1800, 13)))
    for left in range(0, table.width, 50):
        ImageDraw.Draw(table).line((left, 0, left, table.height), "black", 2)
    assert len((await fit([store(encode(table, compress_level=1))])).blocks) > 4


async def test_a_long_screenshot_is_cut_between_lines_into_overlapping_parts_in_order(store):
    data = page(750, 9000, 24)
    turn = await fit([store(picture()), store(data), store(picture())])
    before, *parts, after = turn.blocks
    assert (before.numbers, after.numbers, len(parts) > 2) == ((1,), (3,), True)
    assert [(each.shows, each.numbers, each.part, each.parts) for each in parts] == [
        (Shows.PART, (2,), part, len(parts)) for part in range(1, len(parts) + 1)
    ]
    assert (parts[0].box[:2], parts[-1].box[2:]) == ((0, 0), (750, 9000))
    original = Image.open(io.BytesIO(data)).convert("L")
    for upper, lower in pairwise(parts):
        assert lower.box[1] < upper.box[3] - 20
        for cut in (lower.box[1], upper.box[3]):
            assert original.crop((2, cut - 1, 750, cut + 1)).getextrema() == (255, 255)


@pytest.mark.parametrize("room", [Room(4_000_000, 1), Room(30_000, 19)])
async def test_a_room_too_small_to_read_it_in_is_flagged(store, room):
    turn = await fit([store(page(750, 9000, 24))], room)
    assert room.holds(turn.used)
    assert turn.pictures == {1: Shown(750, 9000, is_legible=False)}


@pytest.mark.parametrize("room", [Room(0, 19), Room(4_000_000, 0), Room(-5, -1), Room(40, 19)])
async def test_without_room_each_picture_is_refused(store, room):
    turn = await fit([store(noise()), store(noise(seed=1))], room)
    assert (turn.blocks, [error.problem for error in turn.pictures.values()]) == ((), [Problem.TOO_MANY] * 2)


async def test_pictures_past_the_blocks_share_sheets_in_order(store):
    colours = [(10 * at, 250 - 10 * at, 90) for at in range(24)]
    turn = await fit([store(encode(Image.new("RGB", (400, 300), colour), "JPEG", quality=98)) for colour in colours])
    assert [number for block in turn.blocks for number in block.numbers] == list(range(1, 25))
    assert (len(turn.blocks), set(turn.pictures.values())) == (19, {Shown(400, 300)})
    for block in turn.blocks:
        assert block.shows == (Shows.SHEET if len(block.numbers) > 1 else Shows.WHOLE)
        with Image.open(block.file.path) as image:
            areas = [colour for count, colour in image.getcolors(1 << 20) if count > 100_000]
        assert all(pytest.approx(colours[number - 1], abs=3) in areas for number in block.numbers)


async def test_a_broken_picture_costs_its_sheet_nothing(store):
    png = noise()
    broken = png[:100] + bytes(50) + png[150:]
    turn = await fit([store(png), store(broken), store(png)], Room(9_000, 1))
    assert ([block.numbers for block in turn.blocks], turn.pictures[2].problem) == ([(1, 3)], Problem.DAMAGED)
    assert turn.used.bytes <= 9_000


@pytest.mark.parametrize("seed", range(40))
def test_a_plan_keeps_to_its_room_and_order_and_covers_every_pixel(seed):
    chance = random.Random(seed)
    sides, room = [1, 12, 300, 1080, 2532, 5120, 24000], chance.randint(1, 19)
    surveys = [
        Survey(chance.choice(sides), chance.choice(sides), True, chance.choice([0, 6, 14, 40, 270]))
        for _ in range(chance.choice([1, 3, 25]))
    ]
    groups = plan(surveys, 2000, 19, room)
    assert sum(group.blocks for group in groups) <= room
    assert [index for group in groups for index in group.indexes] == list(range(len(surveys)))
    for group in groups:
        if isinstance(group, SharedSheet):
            assert model_scale(*group.layout.size) == 1
            continue
        survey = surveys[group.index]
        views = views_of(survey, group.grid, Target(10**6, 2000, 10**5), overview=group.overview)
        boxes = [view.box for view in views if view.box] or [(0, 0, survey.width, survey.height)]
        assert len(views) == group.blocks
        assert min(model_scale(*size_of(box)) for box in boxes) >= group.grid.scale
        for x, y in ((chance.randrange(survey.width), chance.randrange(survey.height)) for _ in range(50)):
            assert any(left <= x < right and top <= y < bottom for left, top, right, bottom in boxes)

import asyncio
import errno
import itertools
import os
import struct
import subprocess
import sys

import pytest
from PIL import Image, ImageCms, ImageDraw, PngImagePlugin

from bridge.media.fitting import fit_pictures, thumbnail
from bridge.media.pictures import check_picture
from bridge.model import Problem
from bridge.settings import Limits
from tests.support.pictures import HEIC, TURNED_HEIC, encode, noise, photo, picture

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)


@pytest.fixture
def store(tmp_path):
    numbers = itertools.count()

    def store(data):
        path = tmp_path / f"{next(numbers)}.file"
        path.write_bytes(data)
        return check_picture(path, 120_000_000)

    return store


@pytest.fixture
def fit(store):
    async def fit(data, **limits):
        original = store(data)
        [copy] = await fit_pictures([original], Limits(**limits))
        assert original.path.read_bytes() == data
        with Image.open(copy.path) as image:
            assert (image.get_format_mimetype(), image.size) == (copy.mime_type, (copy.width, copy.height))
            assert copy.mime_type in ("image/png", "image/jpeg")
            assert not image.getexif()
            return image.convert("RGB")

    return fit


def halves(size=(96, 64)):
    image = Image.new("RGB", size, RED)
    image.paste(BLUE, (size[0] // 2, 0, *size))
    return image


def near(colour):
    return pytest.approx(colour, abs=12)


async def test_pictures_within_the_limits_pass_without_waiting(store):
    pictures = [store(picture(format)) for format in ("JPEG", "PNG", "WEBP")] + [store(picture("PNG", 2000, 10))]
    with pytest.raises(StopIteration) as finished:
        fit_pictures(pictures, Limits()).send(None)
    assert finished.value.value == pictures


def test_pillow_is_not_loaded_until_a_picture_needs_it():
    code = "import sys, bridge.media.fitting, bridge.media.workspace; sys.exit('PIL' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("format", ["GIF", "BMP", "TIFF", "AVIF", "HEIC"])
async def test_other_formats_are_converted(fit, format):
    image = await fit(HEIC.read_bytes() if format == "HEIC" else encode(halves(), format))
    assert (image.size, image.getpixel((9, 9)), image.getpixel((90, 9))) == ((96, 64), near(RED), near(BLUE))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIC"])
async def test_rotation_is_applied_once(fit, format):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = TURNED_HEIC.read_bytes() if format == "HEIC" else encode(halves(), format, exif=exif)
    image = await fit(data, picture_side=48)
    assert (image.size, image.getpixel((16, 5)), image.getpixel((16, 43))) == ((32, 48), near(RED), near(BLUE))


@pytest.mark.parametrize(
    ("image", "format", "colour"),
    [
        (Image.new("CMYK", (96, 64), (0, 255, 255, 0)), "JPEG", RED),
        (Image.new("I;16", (96, 64), 32768), "PNG", (128,) * 3),
        (Image.new("I;16B", (96, 64), 32768), "TIFF", (128,) * 3),
        (Image.new("F", (96, 64), 0.5), "TIFF", (128,) * 3),
        (Image.new("1", (96, 64), 1), "BMP", WHITE),
        (Image.new("LA", (96, 64)), "PNG", WHITE),
        (Image.new("LAB", (96, 64), (255, 128, 128)), "TIFF", WHITE),
    ],
)
async def test_every_colour_mode_keeps_its_look(fit, image, format, colour):
    assert (await fit(encode(image, format), picture_side=48)).getpixel((9, 9)) == near(colour)


@pytest.mark.parametrize("ink", ["black", "white"])
@pytest.mark.parametrize("format", ["PNG", "GIF"])
async def test_a_drawing_on_transparency_stays_visible(fit, ink, format):
    drawing = Image.new("RGBA", (96, 64))
    ImageDraw.Draw(drawing).rectangle((30, 20, 60, 40), ink)
    grey = (await fit(encode(drawing, format), picture_side=48)).convert("L")
    assert abs(grey.getpixel((22, 15)) - grey.getpixel((2, 2))) > 150


async def test_a_colour_profile_is_applied_and_a_broken_one_ignored(fit):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "Swap".encode("utf-16-be"))
    for profile, colour in ((swapped, BLUE), (b"junk", RED)):
        assert (await fit(encode(halves(), "JPEG", icc_profile=profile), picture_side=48)).getpixel((5, 5)) == near(
            colour
        )


async def test_an_animation_gives_its_first_frame(fit):
    image = await fit(encode(halves(), "GIF", save_all=True, append_images=[Image.new("RGB", (96, 64))]))
    assert image.getpixel((5, 5)) == RED


@pytest.mark.parametrize(
    ("size", "fitted"),
    [((1, 1), (10, 10)), ((3, 40), (12, 160)), ((4000, 12), (4000, 20)), ((1, 16000), (40, 8000))],
)
async def test_tiny_and_thin_pictures_grow_to_what_a_model_takes(fit, size, fitted):
    assert (await fit(picture("PNG", *size))).size == fitted


async def test_a_long_screenshot_shrinks_only_to_the_limit_and_stays_lossless(store):
    page = Image.new("L", (1080, 12000), "white")
    ImageDraw.Draw(page).text((20, 20), "a line of small print\n" * 200)
    [copy] = await fit_pictures([store(encode(page, compress_level=1))], Limits())
    assert (copy.mime_type, copy.width, copy.height) == ("image/png", 720, 8000)


async def test_quality_is_given_up_before_pixels(store):
    original = store(photo(600_000, dimensions=(1600, 1200)))
    [copy] = await fit_pictures([original], Limits(picture_bytes=400_000))
    assert (copy.width, copy.height) == (1600, 1200)
    assert copy.size <= 400_000


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
async def test_what_does_not_compress_shrinks_until_it_fits(store, format):
    [copy] = await fit_pictures([store(noise(format, 1200, 1000))], Limits(picture_bytes=100_000))
    assert 50_000 < copy.size <= 100_000


@pytest.mark.parametrize(("count", "width"), [(20, 2400), (21, 2000)])
async def test_many_pictures_get_shorter_sides(store, count, width):
    small = [store(picture())] * (count - 1)
    wide, *rest = await fit_pictures([store(picture("PNG", 2400, 60)), *small], Limits())
    assert (wide.width, rest) == (width, small)


async def test_the_largest_pictures_give_way_to_the_turns_budget(store):
    pictures = [store(photo(300_000)), store(picture()), store(noise("GIF", 300, 300)), store(photo(300_000, seed=1))]
    fitted = await fit_pictures(pictures, Limits(turn_picture_bytes=400_000))
    assert 200_000 < sum(copy.size for copy in fitted) <= 400_000
    assert fitted[1] is pictures[1]
    assert all(copy.path.name.startswith(each.path.name) for copy, each in zip(fitted, pictures, strict=True))


async def test_a_full_session_gets_smaller_pictures(store):
    original, limits = store(photo(300_000)), Limits(picture_bytes=400_000)
    assert await fit_pictures([original], limits) == [original]
    assert (await fit_pictures([original], limits, tight=True))[0].size <= 80_000


async def test_a_copy_is_made_once_unless_it_is_damaged(store):
    original = store(picture("BMP"))
    [first], [second] = await asyncio.gather(fit_pictures([original], Limits()), fit_pictures([original], Limits()))
    assert first == second
    assert list((original.path.parent / "fitted").iterdir()) == [first.path]
    first.path.write_bytes(first.path.read_bytes()[:50])
    assert await fit_pictures([original], Limits()) == [first]
    original.path.unlink()
    assert await fit_pictures([original], Limits()) == [first]


async def test_a_picture_that_fails_keeps_its_place(store):
    bmp = picture("BMP")
    broken, gone, good = store(bmp[:28] + struct.pack("<H", 7) + bmp[30:]), store(bmp), store(picture())
    gone.path.unlink()
    first, second, third = await fit_pictures([broken, gone, good], Limits())
    assert (first.problem, first.transient, second.problem, third) == (Problem.DAMAGED, False, Problem.NOT_FOUND, good)
    assert broken.path.name not in first.detail


async def test_a_full_disk_is_named_and_leaves_nothing(store, monkeypatch):
    def no_space(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    original = store(picture("BMP"))
    monkeypatch.setattr(os, "replace", no_space)
    [error] = await fit_pictures([original], Limits())
    assert error.problem == Problem.DISK_FULL
    assert not list((original.path.parent / "fitted").iterdir())


async def test_thumbnails_are_small_and_fit_for_a_browser(store):
    small = store(picture())
    assert await thumbnail(small, 320) is small
    copy = await thumbnail(store(photo(300_000, dimensions=(1600, 1200))), 320)
    assert (copy.mime_type, copy.width, copy.height) == ("image/jpeg", 320, 240)
    assert (await thumbnail(store(HEIC.read_bytes()), 320)).mime_type == "image/jpeg"


async def test_an_editors_long_history_does_not_cost_the_picture(fit):
    history = PngImagePlugin.PngInfo()
    history.add_itxt("XML:com.adobe.xmp", "<rdf:li/>" * 300_000, zip=True)
    assert (await fit(encode(halves(), pnginfo=history), picture_side=48)).size == (48, 32)

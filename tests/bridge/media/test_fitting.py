import asyncio
import errno
import os
import struct
import subprocess
import sys

import pytest
from PIL import Image, ImageCms, ImageDraw, PngImagePlugin
from structlog.testing import capture_logs

from bridge.media.blocks import Room, Shown
from bridge.media.fitting import fit_turn, prefit, room_wanted, thumbnail, zoom
from bridge.model import Problem
from bridge.settings import Limits
from tests.support.pictures import HEIC, TURNED_HEIC, deep_tiff, encode, noise, photo, picture

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)
RAISED = {"picture_side": 8000, "picture_bytes": 10**7, "turn_picture_bytes": 10**8, "session_picture_bytes": 10**8}


async def fitted(pictures, **limits):
    """Each picture's one block, or its error."""
    turn = await fit_turn(dict(enumerate(pictures)), Limits(**limits), Room(10**9, 1000))
    files = {block.numbers: block.file for block in turn.blocks}
    assert len(files) == len(turn.blocks)
    return [files[number,] if isinstance(each, Shown) else each for number, each in turn.pictures.items()]


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


@pytest.fixture
def fit(store):
    async def fit(data, **limits):
        original = store(data)
        [copy] = await fitted([original], session_pictures=1, **limits)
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


async def test_small_pictures_pass_byte_for_byte_and_are_not_even_decoded(store):
    upright = Image.Exif()
    upright[0x0112] = 1
    pictures = [store(picture(format, exif=upright)) for format in ("JPEG", "PNG", "WEBP")]
    data = noise("PNG", 1000, 11)
    pictures.append(store(data[:100] + bytes(50) + data[150:]))
    assert await fitted(pictures) == pictures


async def test_raised_limits_give_pictures_unchanged(store):
    pictures = [store(photo(1_600_000, dimensions=(4032, 3024))), store(picture("PNG", 1080, 8000))]
    assert await fitted(pictures, **RAISED) == pictures


async def test_a_phone_photo_goes_at_2000_pixels_and_a_fifth_of_its_bytes(store):
    [copy] = await fitted([store(photo(1_600_000, dimensions=(4032, 3024)))])
    assert (copy.mime_type, copy.width, copy.height) == ("image/jpeg", 2000, 1500)
    assert copy.size < 320_000


async def test_a_webp_above_4k_is_converted_whatever_the_limits(store):
    [copy] = await fitted([store(picture("WEBP", 3900, 40))], **RAISED)
    assert (copy.mime_type, copy.width) == ("image/png", 3900)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
async def test_a_small_picture_with_a_rotation_tag_is_turned(fit, format):
    image = await fit(encode(halves(), format, exif=turned()))
    assert (image.size, image.getpixel((32, 9)), image.getpixel((32, 90))) == ((64, 96), near(RED), near(BLUE))


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize(("colours", "order", "deflate"), [(1, "<", False), (3, ">", False), (3, "<", True)])
async def test_a_deep_tiff_keeps_its_brightness(fit, bits, colours, order, deflate):
    ramp = [x * (2**bits - 1) // 255 for x in range(256) for _ in range(colours)]
    image = await fit(deep_tiff(ramp * 16, 256, colours, order, deflate=deflate))
    assert [image.getpixel((x, 8))[1] for x in (9, 137, 250)] == pytest.approx([9, 137, 250], abs=3)


async def test_a_stuck_pixel_does_not_darken_a_deep_tiff(fit):
    assert (await fit(deep_tiff([65535] + [4000] * 4095, 64, 1, "<"))).getpixel((9, 9)) == near(WHITE)


def test_pillow_is_not_loaded_until_a_picture_needs_it():
    code = "import sys, bridge.media.fitting, bridge.media.workspace; sys.exit('PIL' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("format", ["GIF", "BMP", "TIFF", "AVIF", "HEIC"])
async def test_other_formats_are_converted(fit, format):
    image = await fit(HEIC.read_bytes() if format == "HEIC" else encode(halves(), format))
    assert (image.size, image.getpixel((9, 9)), image.getpixel((90, 9))) == ((96, 64), near(RED), near(BLUE))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIC"])
async def test_rotation_is_applied_once(fit, format):
    data = TURNED_HEIC.read_bytes() if format == "HEIC" else encode(halves(), format, exif=turned())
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
        (Image.new("LA", (96, 64)), "TIFF", WHITE),
        (Image.new("LAB", (96, 64), (255, 128, 128)), "TIFF", WHITE),
    ],
)
async def test_every_colour_mode_keeps_its_look(fit, image, format, colour):
    assert (await fit(encode(image, format))).getpixel((9, 9)) == near(colour)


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
    ("size", "grown"),
    [((1, 1), (11, 11)), ((10, 40), (20, 80)), ((4000, 12), (2000, 11)), ((1, 16000), (11, 2000))],
)
async def test_tiny_and_thin_pictures_grow_to_what_a_model_takes(fit, size, grown):
    assert (await fit(picture("PNG", *size))).size == grown


async def test_quality_is_given_up_before_pixels(store):
    original = store(photo(600_000, dimensions=(1600, 1200)))
    [copy] = await fitted([original], picture_bytes=400_000)
    assert (copy.width, copy.height) == (1600, 1200)
    assert copy.size <= 400_000


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
async def test_what_does_not_compress_shrinks_until_it_fits(store, format):
    [copy] = await fitted([store(noise(format, 1200, 1000))], picture_bytes=100_000)
    assert 50_000 < copy.size <= 100_000


async def test_the_largest_pictures_give_way_to_the_turns_budget(store):
    pictures = [store(photo(300_000)), store(picture()), store(noise("GIF", 300, 300)), store(photo(300_000, seed=1))]
    copies = await fitted(pictures, turn_picture_bytes=400_000)
    assert 200_000 < sum(copy.size for copy in copies) <= 400_000
    assert copies[1] is pictures[1]
    assert all(copy.path.name.startswith(each.path.name) for copy, each in zip(copies, pictures, strict=True))


async def test_prefit_shares_its_work_even_when_it_is_cancelled(store):
    first, second, limits = store(picture("BMP")), store(picture("BMP")), Limits()
    with capture_logs() as logs:
        await prefit(first, limits)
        first.path.unlink()
        cancelled, running = (asyncio.create_task(prefit(second, limits)) for _ in range(2))
        await asyncio.sleep(0)
        cancelled.cancel()
        wanted = await room_wanted([first, second], limits)
        turn = await fit_turn({1: first, 2: second}, limits, wanted)
        await running
    assert (turn.used, wanted.blocks) == (wanted, 2)
    assert [entry["event"] for entry in logs] == ["media.fitted"] * 2


async def test_a_copy_is_made_once_unless_it_is_damaged(store):
    original = store(picture("BMP"))
    [first], [second] = await asyncio.gather(fitted([original]), fitted([original]))
    assert first == second
    assert list((original.path.parent / "fitted").iterdir()) == [first.path]
    first.path.write_bytes(first.path.read_bytes()[:50])
    assert await fitted([original]) == [first]
    original.path.unlink()
    assert await fitted([original]) == [first]


async def test_a_picture_that_fails_keeps_its_place(store):
    bmp = picture("BMP")
    broken, gone, good = store(bmp[:28] + struct.pack("<H", 7) + bmp[30:]), store(bmp), store(picture())
    gone.path.unlink()
    first, second, third = await fitted([broken, gone, good])
    assert (first.problem, first.transient, second.problem, third) == (
        Problem.UNSUPPORTED,
        False,
        Problem.NOT_FOUND,
        good,
    )
    assert broken.path.name not in first.detail


async def test_a_full_disk_is_named_and_leaves_nothing(store, monkeypatch):
    def no_space(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    original = store(picture("BMP"))
    monkeypatch.setattr(os, "replace", no_space)
    [error] = await fitted([original])
    assert error.problem == Problem.DISK_FULL
    assert not list((original.path.parent / "fitted").iterdir())


async def test_thumbnails_are_small_and_fit_for_a_browser(store):
    small = store(picture())
    assert await thumbnail(small, 320) is small
    copy = await thumbnail(store(photo(300_000, dimensions=(1600, 1200))), 320)
    assert (copy.mime_type, copy.width, copy.height) == ("image/jpeg", 320, 240)
    assert (await thumbnail(store(HEIC.read_bytes()), 320)).mime_type == "image/png"


async def test_an_editors_long_history_does_not_cost_the_picture(fit):
    history = PngImagePlugin.PngInfo()
    history.add_itxt("XML:com.adobe.xmp", "<rdf:li/>" * 300_000, zip=True)
    assert (await fit(encode(halves(), pnginfo=history), picture_side=48)).size == (48, 32)


async def test_only_bad_data_is_called_damaged(store):
    jpeg, png = picture("JPEG"), noise("PNG", 2100, 20)
    frame = jpeg.index(b"\xff\xc0") + 4
    twelve_bit = jpeg[:frame] + bytes([12]) + jpeg[frame + 1 :]
    jpeg_2000_inside = deep_tiff([0] * 256, 16, 1, "<").replace(
        *(struct.pack("<HHII", 259, 3, 1, c) for c in (1, 34712))
    )
    errors = await fitted([store(twelve_bit), store(jpeg_2000_inside), store(png[:100] + bytes(50) + png[150:])])
    assert [error.problem for error in errors] == [Problem.UNSUPPORTED, Problem.UNSUPPORTED, Problem.DAMAGED]


async def test_zoom_gives_the_very_pixels_of_the_upright_original(store):
    original = Image.new("RGB", (3000, 400), "white")
    ImageDraw.Draw(original).text((2500, 300), "small print", "black")
    upright = original.transpose(Image.Transpose.ROTATE_270)
    zoomed = await zoom(store(encode(original, exif=turned())), (-5, 2400, 200, 9999), Limits())
    assert (zoomed.box, zoomed.scale) == ((0, 2400, 200, 3000), 1)
    with Image.open(zoomed.file.path) as image:
        assert image.getextrema()[0][0] < 100
        assert image.tobytes() == upright.crop(zoomed.box).tobytes()


async def test_zoom_says_when_detail_is_lost_and_keeps_to_its_bytes(store):
    original = store(photo(1_600_000, dimensions=(4032, 3024)))
    near_view = await zoom(original, (3000, 2000, 4000, 3000), Limits())
    assert (near_view.file.width, near_view.scale) == (1000, 1)
    far_view = await zoom(original, (0, 0, 4032, 3024), Limits(), most_bytes=100_000)
    assert (far_view.file.size <= 100_000, far_view.scale < 0.31) == (True, True)


@pytest.mark.parametrize("region", [(64, 0, 99, 9), (9, 9, 9, 20), (20, 20, 9, 9)])
async def test_zoom_refuses_a_region_without_pixels(store, region):
    with pytest.raises(ValueError, match="64 x 48"):
        await zoom(store(picture()), region, Limits())

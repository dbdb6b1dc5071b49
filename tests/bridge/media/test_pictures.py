import random
import struct
import zlib

import pytest
from PIL import Image

from bridge.media.pictures import check_picture, normal_mime_type
from bridge.model import AttachmentError, Problem, StoredFile
from tests.support.pictures import HEIC, encode, noise, photo, picture

SAMPLES = {
    "jpeg": noise("JPEG", 96, 64),
    "jpeg progressive": noise("JPEG", 96, 64, progressive=True),
    "jpeg with a thumbnail": noise("JPEG", 96, 64, exif=b"Exif\0\0" + picture("JPEG", 8, 8)),
    "png": noise("PNG", 96, 64),
    "webp": noise("WEBP", 96, 64),
    "webp lossless": noise("WEBP", 96, 64, lossless=True),
    "webp extended": encode(Image.new("RGBA", (96, 64), "#ff000080"), "WEBP"),
    "gif": picture("GIF", 96, 64, save_all=True, append_images=[Image.new("RGB", (96, 64))]),
    "bmp": noise("BMP", 96, 64),
    "tiff": noise("TIFF", 96, 64),
    "tiff compressed": noise("TIFF", 96, 64, compression="tiff_lzw"),
    "tiff big": noise("TIFF", 96, 64, big_tiff=True),
    "tiff big-endian": encode(Image.new("I;16B", (96, 64)), "TIFF"),
    "avif": picture("AVIF", 96, 64, speed=10),
    "heic": HEIC.read_bytes(),
}


@pytest.fixture
def check(tmp_path):
    def check(data, max_pixels=120_000_000):
        (tmp_path / "x.file").write_bytes(data)
        try:
            return check_picture(tmp_path / "x.file", max_pixels)
        except AttachmentError as error:
            return error.problem, error.transient

    return check


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("trailer", [b"", b"phone data" * 5000], ids=["alone", "with a trailer"])
def test_type_and_dimensions_come_from_the_bytes(check, tmp_path, name, trailer):
    data = SAMPLES[name] + trailer
    assert check(data) == StoredFile(tmp_path / "x.file", f"image/{name.split()[0]}", len(data), 96, 64)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("kept", [0.2, 0.5, 0.98])
def test_a_cut_file_is_worth_another_download(check, name, kept):
    data = SAMPLES[name]
    assert check(data[: max(20, int(len(data) * kept))]) == (Problem.DAMAGED, True)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"<html>403</html>",
        b"%PDF-1.7",
        b"BMW sales rose last quarter",
        b"\0\0\0\x18ftypmp42",
        b"<html><svg/></html>",
    ],
)
def test_other_files_are_not_pictures(check, data):
    assert check(data) == (Problem.NOT_A_PICTURE, False)


@pytest.mark.parametrize("data", [picture("JPEG2000"), picture("JPEG2000", no_jp2=True), b"8BPS\0\1" + bytes(40)])
def test_a_picture_in_another_format_is_unsupported(check, data):
    assert check(data) == (Problem.UNSUPPORTED, False)


def test_an_end_marker_is_found_across_search_steps(check):
    assert all(check(SAMPLES["png"] + bytes(length)).is_picture for length in range(16370, 16400))


def test_a_bomb_is_refused_from_its_header(check):
    png = SAMPLES["png"]
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + png[24:29]
    assert check(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])[0] == Problem.TOO_MANY_PIXELS
    assert check(png, 96 * 64).is_picture
    assert check(png, 96 * 64 - 1) == (Problem.TOO_MANY_PIXELS, False)


def test_a_gif_frame_larger_than_its_screen_counts(check):
    gif = SAMPLES["gif"]
    assert check(gif[:6] + struct.pack("<HH", 1, 1) + gif[10:], 1000)[0] == Problem.TOO_MANY_PIXELS


@pytest.mark.parametrize("name", SAMPLES)
def test_a_corrupted_header_gives_a_verdict_and_never_a_crash(check, name):
    chance, verdicts = random.Random(name), set()
    for _ in range(80):
        data = bytearray(SAMPLES[name])
        for _ in range(6):
            data[chance.randrange(min(len(data), chance.choice([40, 300])))] = chance.choice([0, 1, 127, 255])
        result = check(data)
        verdicts.add(result[0] if isinstance(result, tuple) else result.is_picture)
    assert verdicts <= {True, Problem.DAMAGED, Problem.NOT_A_PICTURE, Problem.TOO_MANY_PIXELS}


def test_generated_photos_are_distinct_and_of_the_size_asked_for(check):
    first, second = photo(300_000), photo(300_000, seed=1)
    assert first != second
    assert check(first).size == pytest.approx(300_000, rel=0.05)


@pytest.mark.parametrize(("label", "normal"), [(" Image/PNG; charset=x", "image/png"), ("image/JPG", "image/jpeg")])
def test_labels_are_normalised(label, normal):
    assert normal_mime_type(label) == normal

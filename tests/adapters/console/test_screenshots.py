import pytest
from PIL import Image, PngImagePlugin

from adapters.console.screenshots import recompress
from bridge.media.pictures import check_picture
from tests.support.pictures import encode, noise, picture


def recompressed(tmp_path, data):
    path = tmp_path / "upload"
    path.write_bytes(data)
    recompress(check_picture(path, 10**8))
    assert list(tmp_path.iterdir()) == [path]
    return path


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "I;16", "1"])
def test_pixels_depth_and_other_chunks_stay(tmp_path, mode):
    image, notes = Image.linear_gradient("L").resize((900, 700)).convert(mode), PngImagePlugin.PngInfo()
    notes.add_text("Title", "kept")
    loose = encode(image, compress_level=0, pnginfo=notes)
    path = recompressed(tmp_path, loose)
    assert check_picture(path, 10**8).size < len(loose)
    with Image.open(path) as result:
        assert (result.mode, result.tobytes(), result.info["Title"]) == (mode, image.tobytes(), "kept")


def test_a_file_that_would_not_shrink_stays_as_it_is(tmp_path):
    tight = recompressed(tmp_path, noise()).read_bytes()
    assert recompressed(tmp_path, tight).read_bytes() == tight


def test_rows_that_are_damaged_or_too_many_are_left_alone(tmp_path):
    loose = picture(width=300, height=300, compress_level=0)
    damaged = loose[:200] + b"x" * 50 + loose[250:]
    overfull = picture(width=10, height=10)[:33] + loose[33:]
    for data in (damaged, overfull):
        assert recompressed(tmp_path, data).read_bytes() == data

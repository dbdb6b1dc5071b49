"""Decodes a picture's first frame."""

from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image, PngImagePlugin

from bridge.model import AttachmentError, Problem, StoredFile

# Editors leave megabytes of history in a PNG, and Pillow refuses the whole picture for one text of over 1 MB.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


@contextmanager
def decoded(picture: StoredFile, reduction: int) -> Iterator[Image.Image]:
    """A JPEG comes up to `reduction` times smaller, at little cost."""
    pixels = picture.width * picture.height
    if picture.mime_type == "image/heic":
        yield _decode_heic(picture)
        return
    # The operator's limit has been applied, and may be above Pillow's own.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, pixels)
    with Image.open(picture.path, formats=[picture.mime_type.removeprefix("image/")]) as image:
        _check_size(image.size, picture)
        image.draft(None, (max(1, image.width // reduction), max(1, image.height // reduction)))
        image.load()
        yield image


def _decode_heic(picture: StoredFile) -> Image.Image:
    import pi_heif

    # libheif applies the rotation itself, so the EXIF data is left behind.
    heif = pi_heif.open_heif(picture.path, remove_stride=False)
    _check_size(heif.size, picture)
    image: Image.Image = heif.to_pillow()
    image.info = {"icc_profile": heif.info.get("icc_profile")}
    return image


def _check_size(size: tuple[int, int], picture: StoredFile) -> None:
    if size[0] * size[1] > picture.width * picture.height:
        raise AttachmentError(Problem.DAMAGED, "larger than its header says")

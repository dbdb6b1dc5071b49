"""Decodes a picture's first frame within a memory allowance that the whole process shares."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image, PngImagePlugin

from bridge.model import AttachmentError, Problem, StoredFile

# About 130 MB of pixels, and as much again in working copies.
_PIXELS_AT_ONCE = 32_000_000
# Editors leave megabytes of history in a PNG, and Pillow refuses the whole picture for one text of over 1 MB.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


class Allowance:
    """Admits work while the sum stays within the capacity. Work that is larger than that runs alone."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._used = 0
        self._queue = threading.Lock()
        self._freed = threading.Condition()

    @contextmanager
    def taking(self, amount: int) -> Iterator[None]:
        with self._queue, self._freed:
            self._freed.wait_for(lambda: not self._used or self._used + amount <= self._capacity)
            self._used += amount
        try:
            yield
        finally:
            with self._freed:
                self._used -= amount
                self._freed.notify_all()


_pixels = Allowance(_PIXELS_AT_ONCE)


@contextmanager
def decoded(picture: StoredFile, reduction: int) -> Iterator[Image.Image]:
    """The allowance is held until the block ends. A JPEG comes up to `reduction` times smaller, at little cost."""
    pixels = picture.width * picture.height
    if picture.mime_type == "image/heic":
        with _pixels.taking(2 * pixels):
            yield _decode_heic(picture)
        return
    # The operator's limit has been applied, and may be above Pillow's own.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, pixels)
    with Image.open(picture.path, formats=[picture.mime_type.removeprefix("image/")]) as image:
        _check_size(image.size, picture)
        image.draft(None, (max(1, image.width // reduction), max(1, image.height // reduction)))
        # A progressive JPEG is held whole while it is decoded, whatever size is asked for.
        with _pixels.taking(pixels if image.info.get("progressive") else image.width * image.height):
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

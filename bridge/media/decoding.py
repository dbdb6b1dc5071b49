"""Decodes a picture's first frame, upright and opaque."""

from contextlib import suppress
from dataclasses import dataclass

from PIL import ExifTags, Image, ImageChops, PngImagePlugin

from bridge.media.colours import opaque
from bridge.model import AttachmentError, Problem, StoredFile

# Editors leave megabytes of history in a PNG, and Pillow refuses the whole picture for one text of over 1 MB.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY

# Our decoders read every variant of the first kind, and of the second every variant that they agree to open.
# Only there does a failure prove damage.
_WITHOUT_VARIANTS = ("image/png", "image/gif", "image/webp")
_VARIANT_IN_HEADER = ("image/jpeg", "image/bmp")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)


@dataclass(frozen=True, slots=True)
class Decoded:
    """`width` and `height` are the upright original's, which the image may be smaller than."""

    image: Image.Image
    width: int
    height: int
    profile: bytes | None


def decode(picture: StoredFile, reduction: int) -> Decoded:
    """A JPEG comes up to `reduction` times smaller, at little cost. Raises `AttachmentError` or `MemoryError`."""
    # The operator's limit has been applied, and may be above Pillow's own.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, picture.width * picture.height)
    is_damaged = picture.mime_type in _WITHOUT_VARIANTS
    try:
        if picture.mime_type == "image/heic":
            return _decode_heic(picture)
        with picture.path.open("rb") as file:
            image = Image.open(file, formats=[picture.mime_type.removeprefix("image/")])
            is_damaged |= picture.mime_type in _VARIANT_IN_HEADER
            return _loaded(image, picture, reduction)
    except (AttachmentError, MemoryError):
        raise
    except FileNotFoundError:
        raise AttachmentError(Problem.NOT_FOUND) from None
    except Exception as error:  # Decoders raise all sorts, and their texts name the file.
        problem = Problem.DAMAGED if is_damaged else Problem.UNSUPPORTED
        raise AttachmentError(problem, f"{picture.mime_type}: {type(error).__name__}") from None


def _loaded(original: Image.Image, picture: StoredFile, reduction: int) -> Decoded:
    width, height = original.size
    _check_size(original.size, picture)
    original.draft(None, (max(1, width // reduction), max(1, height // reduction)))
    original.load()
    orientation, profile = _orientation_of(original), original.info.get("icc_profile")
    image = opaque(_brightened(original, picture) if original.format == "TIFF" else original)
    if image is not original:
        original.close()
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    return Decoded(image, *((height, width) if orientation in _SIDEWAYS else (width, height)), profile)


def _orientation_of(image: Image.Image) -> int:
    with suppress(Exception):  # Broken EXIF data is no reason to lose the picture.
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _brightened(high: Image.Image, picture: StoredFile) -> Image.Image:
    """Cameras store 10 to 14 bits in a colour TIFF's 16, of which Pillow keeps the high byte: nearly black."""
    if high.mode != "RGB":
        return high
    brightest = max(level % 256 for level, count in enumerate(high.histogram()) if count)
    with Image.open(picture.path, formats=["TIFF"]) as low:
        tiles = [(tile, tile.args) for tile in low.tile if isinstance(tile.args, tuple) and ";16" in tile.args[0]]
        if not tiles or brightest >= 64:
            return high
        # Reading the samples in the other byte order gives their low bytes.
        low.tile = [
            tile._replace(args=(mode[:-1] + ("L" if mode.endswith("B") else "B"), *rest))
            for tile, (mode, *rest) in tiles
        ]
        gain = 256 >> brightest.bit_length()
        return ImageChops.add(high.point(lambda level: level * gain), low.point(lambda level: level * gain // 256))


def _decode_heic(picture: StoredFile) -> Decoded:
    import pi_heif

    # libheif applies the rotation itself.
    heif = pi_heif.open_heif(picture.path, remove_stride=False)
    _check_size(heif.size, picture)
    image = opaque(heif.to_pillow())
    return Decoded(image, image.width, image.height, heif.info.get("icc_profile"))


def _check_size(size: tuple[int, int], picture: StoredFile) -> None:
    if size[0] * size[1] > picture.width * picture.height:
        raise AttachmentError(Problem.DAMAGED, "larger than its header says")

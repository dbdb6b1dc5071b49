"""Brings any picture to opaque 8-bit grey or sRGB, which is how a model reads one."""

import io
import math
from array import array
from contextlib import suppress

from PIL import Image, ImageCms, ImageFilter, ImageStat

_LIGHT = 200
_DARK_BACKDROP = "#303030"


def opaque(image: Image.Image) -> Image.Image:
    """Gives mode L, RGB or CMYK, all of which can be resampled."""
    if image.mode.startswith(("I", "F")):
        return _eight_bit(image)
    if image.has_transparency_data:
        return _flattened(image if image.mode == "RGBA" else image.convert("RGBA"))
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("L" if image.mode == "1" else "RGB")


def in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile and image.mode != "L":
        # A broken profile costs some accuracy of colour, not the picture.
        with suppress(OSError, ImageCms.PyCMSError):
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if not ImageCms.getProfileDescription(source).startswith("sRGB"):
                transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), image.mode, "RGB")
                return transform.apply(image)
    return image.convert("RGB") if image.mode == "CMYK" else image


def _eight_bit(image: Image.Image) -> Image.Image:
    """A plain conversion clips at 255. Files do not say how many of their bits are in use, so the pixels must."""
    wide = image.convert("F")
    sample = wide.resize((min(wide.width, 256), min(wide.height, 256)), Image.Resampling.NEAREST)
    levels = sorted(level for level in array("f", sample.tobytes()) if math.isfinite(level)) or [0.0]
    bright = levels[-1 - len(levels) // 1000] or levels[-1]  # A few stuck pixels must not darken all the others.
    is_fraction = image.mode == "F" and bright <= 1
    white = 1 if is_fraction else max(255, 2 ** int(bright).bit_length() - 1)
    return wide.point(lambda value: value * (255 / white)).convert("L")


def _flattened(image: Image.Image) -> Image.Image:
    """A drawing with light outlines would vanish on white, so it gets a dark backdrop."""
    sample = image.resize((min(image.width, 512), min(image.height, 512)), Image.Resampling.NEAREST)
    outline = ImageStat.Stat(sample.convert("L"), sample.getchannel("A").filter(ImageFilter.FIND_EDGES))
    is_light = outline.sum[0] > _LIGHT * outline.count[0]
    backdrop = Image.new("RGB", image.size, _DARK_BACKDROP if is_light else "white")
    backdrop.paste(image, mask=image)
    return backdrop

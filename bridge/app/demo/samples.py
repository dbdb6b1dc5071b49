"""Five numbered pictures, each in its own colour so that their order can be checked by eye, and a long screenshot."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

_SAMPLES = (
    ("red.png", (640, 400), "#d93a3a"),
    ("orange.jpg", (800, 600), "#f28c1e"),
    ("green.webp", (480, 480), "#2e9e55"),
    ("blue.png", (400, 640), "#2f6fde"),
    ("purple.jpg", (960, 540), "#8a46c9"),
)


def draw_samples(folder: Path) -> list[Path]:
    for number, (name, (width, height), colour) in enumerate(_SAMPLES, 1):
        image = Image.new("RGB", (width, height), colour)
        pen, centre, radius = ImageDraw.Draw(image), (width / 2, height / 2), min(width, height) * 0.3
        pen.circle(centre, radius, fill="white")
        pen.text(centre, str(number), fill=colour, anchor="mm", font_size=radius * 1.3)
        image.save(folder / name)
    return [*(folder / name for name, _, _ in _SAMPLES), _draw_long_screenshot(folder / "long-screenshot.png")]


def _draw_long_screenshot(path: Path) -> Path:
    """A model would shrink it until its text is illegible, so the bridge slices it."""
    image = Image.new("L", (750, 4400), "white")
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(24)
    for line, top in enumerate(range(20, image.height - 40, 40), 1):
        pen.text((24, top), f"Step {line}: the build compiled {line * 7} files and found no error", "black", font)
    image.save(path)
    return path

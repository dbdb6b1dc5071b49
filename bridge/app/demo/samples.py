"""Five numbered pictures, each in its own colour, so that their order can be checked by eye."""

from pathlib import Path

from PIL import Image, ImageDraw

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
    return [folder / name for name, _, _ in _SAMPLES]

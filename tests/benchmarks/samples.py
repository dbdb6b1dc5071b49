"""The pictures that are sent, and the projects. No two pictures in a message are alike, so their order is checked."""

import random
import shutil
import subprocess
from functools import cache
from pathlib import Path

from PIL import Image, ImageChops

from tests.support.pictures import encode, noise, photo

# For what takes minutes to make.
KEPT = Path(__file__).parents[2] / "build/bench"


@cache
def screenshots(count=5, size=300_000):
    return [noise("PNG", 400, size // 1200, seed=seed) for seed in range(count)]


@cache
def photos(count=5, size=2_300_000):
    return [photo(size, seed=seed) for seed in range(count)]


@cache
def phone_photos(count=5, size=1_600_000):
    """4032 x 3024. As in real scenes there is detail at every scale, so a smaller copy takes no fewer bytes a pixel."""
    scene = _scene(4032, 3024)
    sizes = {quality: len(encode(scene, "JPEG", quality=quality)) for quality in range(76, 96, 2)}
    quality = min(sizes, key=lambda each: abs(sizes[each] - size))
    return [encode(ImageChops.offset(scene, 700 * number), "JPEG", quality=quality) for number in range(count)]


def _scene(width, height):
    chance = random.Random(0)
    scene = Image.frombytes("RGB", (4, 3), chance.randbytes(36))
    for cell in (256, 128, 64, 32, 16, 8, 4, 2):
        size = width // cell, height // cell
        detail = Image.frombytes("L", size, chance.randbytes(size[0] * size[1])).convert("RGB")
        scene = Image.blend(scene.resize(size, Image.Resampling.BICUBIC), detail, 0.1 if cell > 2 else 0.04)
    return scene.resize((width, height), Image.Resampling.BICUBIC)


def make_project(folder, files):
    """A repository with one commit, of files of 1 kB that are named from 0.txt on, a hundred to a folder."""
    chance, stream = random.Random(0), [b"commit refs/heads/main\ncommitter A <a@example.com> 0 +0000\ndata 0\n"]
    for number in range(files):
        content = chance.randbytes(500).hex().encode()
        stream.append(b"M 644 inline src/%d/%d.txt\ndata %d\n%b\n" % (number // 100, number, len(content), content))
    subprocess.run(["git", "init", "-q", "-b", "main"], cwd=folder, check=True)
    subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, input=b"".join(stream), check=True)
    subprocess.run(["git", "reset", "-q", "--hard"], cwd=folder, check=True)


def heic(dimensions):
    """None without libheif's `heif-enc`, since our own library only decodes."""
    path = KEPT / "{}x{}.heic".format(*dimensions)
    if not path.exists() and shutil.which("heif-enc"):
        KEPT.mkdir(parents=True, exist_ok=True)
        source = path.with_suffix(".jpg")
        source.write_bytes(photo(dimensions[0] * dimensions[1] // 4, dimensions=dimensions))
        command = ["heif-enc", "--quality", "42", "-p", "preset=ultrafast", "--output", path, source]
        subprocess.run(command, check=True, capture_output=True)
        source.unlink()
    return path.read_bytes() if path.exists() else None

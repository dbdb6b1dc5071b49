"""The pictures that are sent. No two in a message are alike, so that their order is checked too."""

import shutil
import subprocess
from functools import cache
from pathlib import Path

from tests.support.pictures import noise, photo

# For what takes minutes to make.
KEPT = Path(__file__).parents[2] / "build/bench"


@cache
def screenshots(count=5, size=300_000):
    return [noise("PNG", 400, size // 1200, seed=seed) for seed in range(count)]


@cache
def photos(count=5, size=2_300_000):
    return [photo(size, seed=seed) for seed in range(count)]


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

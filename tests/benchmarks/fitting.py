"""Times checking and fitting one picture under the default limits: python -m tests.benchmarks.fitting FILE"""

import asyncio
import resource
import shutil
import sys
import tempfile
import time
import timeit
from pathlib import Path

import bridge.media.redrawing  # noqa: F401 (a running bridge pays for this import once)
from bridge.media.fitting import fit_pictures
from bridge.media.pictures import check_picture
from bridge.settings import Limits

CHECKS = 200


def main(file):
    limits = Limits()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(shutil.copy(file, folder))
        checking = timeit.timeit(
            lambda: check_picture(path, limits.picture_pixels), timer=time.process_time, number=CHECKS
        )
        started = time.process_time()
        asyncio.run(fit_pictures([check_picture(path, limits.picture_pixels)], limits))
        fitting = time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    print(f"CPU to check {checking / CHECKS * 1000:.3f} ms, to fit {fitting:.2f} s; peak memory {peak} MiB")


if __name__ == "__main__":
    main(sys.argv[1])

import itertools

import pytest

from bridge.media.pictures import check_picture


@pytest.fixture
def store(tmp_path):
    numbers = itertools.count()

    def store(data):
        path = tmp_path / f"{next(numbers)}.file"
        path.write_bytes(data)
        return check_picture(path, 120_000_000)

    return store

from contextlib import closing

import pytest


@pytest.fixture(scope="module")
def postgres():
    """Tests here crash the server, and one that hundreds of other tests have written to is slow to recover."""
    from tests.support.postgres import Postgres

    with closing(Postgres()) as server:
        yield server

import pytest

from tests.support.console import Console


@pytest.fixture
def console(shared_bridge):
    return Console(shared_bridge)

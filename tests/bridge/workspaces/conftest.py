import pytest

from tests.support.projects import POEM, Site


@pytest.fixture
def empty_site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def site(empty_site):
    empty_site.commit({"poem.txt": POEM, "src/app.py": "print(1)\n", ".gitignore": ".env\nbuild/\n"})
    return empty_site

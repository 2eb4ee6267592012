import shutil

import pytest

from tests.support.rescue import make_source


@pytest.fixture(scope="session")
def pristine(tmp_path_factory):
    """A closed store that no test may change."""
    root = tmp_path_factory.mktemp("pristine") / "store"
    make_source(root)
    return root


@pytest.fixture
def source(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "source")


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "copy"

import shutil

import pytest

import trainability as tr
from tests.paper_checks.study.tiny import TINY


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """The tiny experiment, run in one go in this process. Tests must not change it."""
    return tr.bench("scr", out=tmp_path_factory.mktemp("reference"), workers=1, figures=False, **TINY)


@pytest.fixture
def finished(reference, tmp_path):
    return shutil.copytree(reference.folder, tmp_path / "results")

import shutil
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture
def enter_copy(tmp_path, monkeypatch):
    """Return a function that copies a stored fixture and makes the copy the working directory.

    Opening a study or an export upgrades it, so no test may open the original. The paths in a fixture are relative.
    """
    shutil.copytree(FIXTURES / "format-1/encoder", tmp_path / "format-1/encoder")  # other fixtures name it too

    def enter(name):
        monkeypatch.chdir(tmp_path)
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        monkeypatch.chdir(shutil.copytree(FIXTURES / name, tmp_path / "copy"))

    return enter

import pytest


@pytest.fixture(autouse=True)
def _temporary_working_directory(tmp_path, monkeypatch):
    """The manual's examples save files."""
    monkeypatch.chdir(tmp_path)

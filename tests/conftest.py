import pytest
from hypothesis import settings

from support.offline import check_exports_in_process, drop_default_judge

drop_default_judge()
check_exports_in_process()

# The same examples on every run, and no verdict that depends on the clock.
settings.register_profile("urma", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("urma")


@pytest.fixture
def cwd(tmp_path, monkeypatch):
    """An empty current folder, for whatever reads urma.toml or writes runs/."""
    monkeypatch.chdir(tmp_path)
    return tmp_path

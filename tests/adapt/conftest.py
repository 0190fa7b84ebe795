import pytest
import torch

from support import tiny
from urma.adapt import adapt
from urma.adapt.compute.devices import Compute
from urma.adapt.data.frames import FrameStore
from urma.data.images import read_frame


@pytest.fixture
def model_file(tmp_path):
    return tiny.write_model(tmp_path / "tiny")


@pytest.fixture
def city(tmp_path):
    """The arguments that name a small labelled city."""
    tiny.write_city(tmp_path / "data", "tinytown")
    return {"data": tmp_path / "data", "city": "tinytown"}


@pytest.fixture
def frames(city):
    paths = sorted(city["data"].glob("tinytown/images/train/*"))
    return FrameStore.of(map(read_frame, paths), Compute(torch.device("cpu")))


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    return tiny.write_reference(tmp_path_factory.mktemp("reference"))


@pytest.fixture
def run_plus(model_file, city, tmp_path):
    """A few steps of the default method, with nothing to download."""

    def run(out="run", **options):
        usual = {"steps": 3, "reference": "none", "device": "cpu", **({} if "images" in options else city)}
        return adapt(model_file, **usual | options, out=tmp_path / out)

    return run


@pytest.fixture
def edit():
    def replace_in(path, old, new):
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    return replace_in

"""On generated streets, against their true labels: training gains, and the guard catches a collapse."""

import shutil

import pytest

from urma.adapt import adapt, train
from urma.adapt.models.model import load_model
from urma.benchmarks.demo import network as demo_network
from urma.benchmarks.demo.streets import CLASSES, SOURCE, TARGET, write_streets
from urma.data.datasets import find_city
from urma.errors import UnavailableError
from urma.metrics.scores import confusion, mean_iou

SIZE = "128x64"
MODEL = """build = "network.py:DemoNet"
head = "head"
classes = "classes.csv"

[input]
scale = 255
mean = [0.5, 0.5, 0.5]
std = [0.25, 0.25, 0.25]
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_streets(tmp_path_factory.mktemp("streets"), train=42, test=12, size=SIZE)


@pytest.fixture(scope="module")
def source(data, tmp_path_factory):
    shutil.copy(demo_network.__file__, data / "network.py")
    (data / "model.toml").write_text(MODEL)
    options = {"size": SIZE, "steps": 200, "lr": 0.003, "batch": 4, "out": tmp_path_factory.mktemp("source")}
    return train(model=data / "model.toml", data=data, city=SOURCE.name, **options)


@pytest.fixture
def adapted(source, data, tmp_path):
    """A run's verdict, and the true mIoU that it gains on the source model."""

    def miou(run):
        model = load_model(run)
        pairs = (pair.read(CLASSES) for pair in find_city(data, TARGET.name).labelled("test").pairs)
        return mean_iou(
            sum(
                confusion(truth.labels, model.segment(frame, run.size), len(CLASSES))
                for frame, truth in pairs
            )
        )

    def run(out="run", **options):
        run = adapt(source, data=data, city=TARGET.name, out=tmp_path / out, **options)
        return run.record["verdict"], miou(run) - miou(source)

    return run


def test_training_beats_the_best_model_that_batch_norm_alone_gives(adapted):
    _, all_the_way = adapted("bn", method="bn")
    _, chosen = adapted("untrained", reference="none", steps=0, guard=False)
    # With so few frames the anchor would hold training back, and so small, refinement would erase the poles.
    verdict, gain = adapted(reference="none", steps=100, anchor=0, edge_passes=0, guard=False, checks=2)
    assert gain > max(all_the_way, chosen, 0) + 2
    assert verdict["outcome"] == "better"


def test_the_default_with_dinov2_beats_the_source_model(adapted):
    try:
        verdict, gain = adapted(steps=30)
    except UnavailableError as error:
        pytest.skip(str(error))
    assert gain > 10
    assert verdict["outcome"] == "better"


def test_a_run_made_to_collapse_is_caught(adapted):
    verdict, gain = adapted("unguarded", reference="none", steps=10, lr=1.0, guard=False)
    assert gain < -10
    assert verdict["outcome"] == "worse"
    assert verdict["vanishing"]

    verdict, gain = adapted("guarded", reference="none", steps=10, lr=1.0)
    assert gain > -0.5
    assert verdict["step"] in (None, 0)

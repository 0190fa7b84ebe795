"""Every kind of model goes the whole way: adapt, export, engines and predict."""

import importlib.util
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from support import kinds, published, tiny
from support.runs import changed
from urma.adapt import adapt
from urma.adapt.models.model import as_pixels, load_model
from urma.data.images import Size
from urma.errors import InputError
from urma.export import check_exportable, export
from urma.runtime import predict

SIZE = Size(64, 64)
OWN = {
    "dict-with-extra-head": "WithExtraHead",
    "tuple-with-no-batch-norm": "UNet",
    "head-of-several-maps": "SeveralMaps",
    "fixed-size-transformer": "FixedTransformer",
}
THIRD_PARTY = "segformer", "upernet", "mobilenet_v2", "beit"
# Those that a few steps teach too little, or that take none, are held to torch's labels alone.
UNSKILLED = "mobilenet_v2", "published"


def owners_logits(network, frame):
    return F.interpolate(kinds.scores_of(network(kinds.normalised([frame]))), SIZE, mode="bilinear")


@pytest.fixture(scope="module", params=[*OWN, *THIRD_PARTY, "published"])
def brought(request, tmp_path_factory):
    """The kind, a folder, `adapt` for this model, and its logits as its owner computes them."""
    kind, folder, family = request.param, tmp_path_factory.mktemp(request.param), None
    tiny.write_city(folder / "data", "town", size=SIZE, labels=False)
    with pytest.MonkeyPatch.context() as patch:
        if kind == "published":
            published.make_shallow(patch)
            (model := folder / "model" / "source.pth").parent.mkdir()
            family = "maxsquare"
            logits = partial(published.forward, published.write_checkpoint(model, family), family)
        else:
            write = kinds.write_own if kind in OWN else kinds.write_hugging_face
            model, network = write(folder / "model", OWN.get(kind, kind), 20)
            logits = partial(owners_logits, network)
        yield (
            kind,
            folder,
            partial(adapt, model, family=family, data=folder / "data", city="town", size=SIZE),
            logits,
        )


def test_the_default_method_trains_the_features_and_the_head(brought):
    _, folder, run_adapt, _ = brought
    run = run_adapt(steps=2, reference="none", guard=False, checks=1, out=folder / "default")
    head = load_model(run).file.head + "."
    assert {key.startswith(head) for key in changed(run) if key.endswith("weight")} == {True, False}


def test_the_papers_method_gives_a_run_that_exports_and_predicts_anywhere(brought):
    kind, folder, run_adapt, owners = brought
    run = run_adapt(steps=2, method="urma", decoders=2, checks=1, out=folder / "paper")
    head = load_model(run).file.head + "."
    assert {key.startswith(head) for key in changed(run)} == {False}

    moved = shutil.move(run.folder, folder / "moved")
    shutil.move(folder / "model", folder / "hidden")
    try:
        frame, _ = tiny.scene(np.random.default_rng(50), SIZE)
        logits = load_model(moved, "source")(as_pixels([frame]))
        torch.testing.assert_close(logits, owners(frame), rtol=1e-3, atol=1e-3)
        exported = export(moved, fp16=True, int8=True)
    finally:
        shutil.move(folder / "hidden", folder / "model")
    if importlib.util.find_spec("tensorrt_rtx"):
        assert {"model.fp16.engine", "model.int8-trt.engine"} <= {file.name for file in exported.files}

    frame, truth = tiny.scene(np.random.default_rng(51), (101, 75))
    Image.fromarray(frame).save(folder / "frame.png")
    expected = load_model(moved).segment(frame, SIZE)
    assert len(np.unique(expected)) > 1
    for name, least in ("model.onnx", 0.999), ("model.fp16.onnx", 0.98), ("model.int8.onnx", 0.9):
        predict(exported.folder / name, folder / "frame.png", folder / name, backend="onnxruntime")
        labels = np.asarray(Image.open(next((folder / name).rglob("*.png"))))
        assert (labels == expected).mean() >= least
        assert kind in UNSKILLED or (labels == truth).mean() > 0.7


def test_a_layer_that_cannot_be_exported_is_named_before_a_run_starts(tmp_path):
    model, _ = kinds.write_own(tmp_path / "model", "with_running_maximum")
    tiny.write_city(tmp_path / "data", "town")
    with pytest.raises(InputError, match=r"layer '1' \(RunningMaximum\) uses the operator .*cummax"):
        adapt(model, data=tmp_path / "data", city="town", out=tmp_path / "run", preflight=check_exportable)
    assert not (tmp_path / "run").exists()

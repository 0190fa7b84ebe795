from dataclasses import replace
from pathlib import Path

import pytest
from safetensors.torch import save_file

from urma.adapt.models import hub
from urma.adapt.models.model import Model, load_model
from urma.adapt.models.model_file import IMAGENET, Input, ModelFile
from urma.adapt.models.students import build_student, candidates, operations
from urma.data.images import Size
from urma.errors import InputError


@pytest.fixture(scope="module")
def resnet():
    return Model(ModelFile(Path("x"), "deeplabv2-resnet18", ["road", "sky"], input=Input("bgr", 1)))


def test_a_student_starts_from_a_teacher_that_fits_and_sees_frames_as_it_does(resnet, monkeypatch):
    monkeypatch.delattr(hub, "fetch")
    student = build_student("resnet18-121", resnet.classes, resnet, pretrained=True)
    theirs = resnet.network.backbone.state_dict()
    assert all(value.equal(theirs[key]) for key, value in student.network.backbone.state_dict().items())
    assert student.file.input == resnet.file.input


def test_any_other_starts_from_imagenet_and_never_silently_from_nothing(
    resnet, model_file, tmp_path, monkeypatch
):
    teacher, weights = load_model(model_file), resnet.network.backbone.state_dict()
    teacher.resize = "bicubic"
    monkeypatch.setattr(hub, "fetch", lambda *_: tmp_path / "imagenet")
    save_file(weights, tmp_path / "imagenet")
    student = build_student("resnet18-011", teacher.classes, teacher, pretrained=True)
    assert student.network.backbone.layer3[0].conv2.weight.equal(weights["layer3.0.conv2.weight"])
    assert student.file.input == replace(IMAGENET, resize="bicubic")
    save_file({"conv1.weight": weights["conv1.weight"]}, tmp_path / "imagenet")
    with pytest.raises(InputError, match="does not fit"):
        build_student("resnet18-011", teacher.classes, teacher, pretrained=True)


def test_each_rung_of_the_ladder_needs_fewer_operations_than_the_one_before(resnet):
    ladder = [each for each in candidates(Size(896, 272)) if not each.is_dinov2]
    names = {rung.name for rung in ladder}
    students = {name: build_student(name, resnet.classes, None, False).to("meta") for name in names}
    costs = [operations(students[rung.name], rung.size) for rung in ladder]
    assert costs == sorted(set(costs), reverse=True)
    assert costs[0] > 30 * costs[-1]

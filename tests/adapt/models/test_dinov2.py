import pytest
import torch

from urma.adapt.models import dinov2
from urma.adapt.models.students import Candidate, build_student, operations
from urma.data.classes import load_classes
from urma.data.images import Size


@pytest.mark.parametrize("gated", [False, True], ids=["plain", "swiglu"])
@torch.no_grad()
def test_its_features_equal_those_of_transformers(gated, tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(
        hidden_size=24, num_hidden_layers=2, num_attention_heads=3, image_size=56, use_swiglu_ffn=gated
    )
    theirs = Dinov2Model(config).eval()
    for weight in theirs.parameters():
        weight.normal_(std=0.3)
    theirs.save_pretrained(tmp_path)
    for rows, columns in (4, 4), (3, 7):
        image = torch.randn(2, 3, 14 * rows, 14 * columns)
        [features] = dinov2.load_dinov2(tmp_path)(image, zoom=1)
        expected = theirs(image).last_hidden_state[:, 1:]
        torch.testing.assert_close(features.flatten(2).mT, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [Size(128, 128), Size(2048, 1024)], ids=str)
def test_the_estimate_of_its_operations_has_the_zoom_and_the_attention(size):
    classes = load_classes("cross-city-13")
    with torch.device("meta"):
        student = build_student("dinov2-small", classes, None, False, size)
    assert Candidate("dinov2-small", size).operations(classes) == pytest.approx(
        operations(student, size), rel=0.1
    )

"""Frames and labels in other libraries' tensors."""

import weakref

import numpy as np
import pytest
import torch

from support.cuda import needs_cuda
from support.fake_gpu import Tensor
from support.graphs import brightest, random_frame
from urma import InputError
from urma.data.images import Size
from urma.runtime import Segmenter
from urma.runtime.cuda.arrays import from_dlpack

FRAME = random_frame(size=Size(50, 31))
VIEWS = {
    "packed": ((31, 50, 3), lambda array: array),
    "planar": ((3, 31, 50), lambda array: array.transpose(1, 2, 0)),
    "a crop of BGRA": ((40, 64, 4), lambda array: array[5:36, 3:53, 2::-1]),
}
on_tensorrt = pytest.mark.parametrize("machine", ["tensorrt"], indirect=True)


@pytest.mark.parametrize("machine", ["onnxruntime", "tensorrt on pycuda"], indirect=True)
@pytest.mark.parametrize("fast", [True, False])
def test_a_tensor_on_the_gpu_gets_the_labels_of_its_array_on_either_path(machine, fast):
    segmenter, expected = machine.load(fast=fast), machine.on_cpu()(FRAME)
    for shape, view in VIEWS.values():
        frame, labels = (
            Tensor(machine.gpu, shape, view=view).fill(FRAME),
            Tensor(machine.gpu, (31, 50)).fill(7),
        )
        np.testing.assert_array_equal(segmenter(frame), expected, strict=True)
        np.testing.assert_array_equal(list(segmenter.stream([frame])), [expected])
        machine.gpu.calls.clear()
        segmenter.segment_into(frame, labels)
        np.testing.assert_array_equal(labels.array, expected)
        assert ("cuMemcpyDtoHAsync" in machine.gpu.calls) != fast
    segmenter.segment_into(FRAME, labels.fill(7))
    np.testing.assert_array_equal(labels.array, expected)


def test_a_decoder_may_reuse_its_tensor_and_the_copies_take_bounded_memory(machine):
    segmenter, frames = machine.load(), np.stack([random_frame(seed) for seed in range(40)])
    tensor = Tensor(machine.gpu, frames.shape[1:])
    machine.gpu.calls.clear()
    np.testing.assert_array_equal(list(segmenter.stream(map(tensor.fill, frames))), brightest(frames))
    assert machine.gpu.calls.count("cuMemAlloc") < 12


@on_tensorrt
def test_a_tensor_on_another_device_goes_through_the_host(machine):
    machine.gpu.count = 2
    frame = Tensor(machine.gpu, FRAME.shape, device=1).fill(FRAME)
    with machine.on_cpu() as on_cpu:
        for segmenter in (machine.load(), on_cpu):
            np.testing.assert_array_equal(segmenter(frame), on_cpu(FRAME))


@on_tensorrt
def test_wrong_tensors_are_explained(machine):
    segmenter, gpu = machine.load(), machine.gpu
    for frame, message in [
        (Tensor(gpu, (3, 8, 8)), "channels last"),
        (Tensor(gpu, (8, 8, 3), "f2"), "float16"),
    ]:
        with pytest.raises(InputError, match=message):
            segmenter(frame)
    for labels in (
        Tensor(gpu, (31, 49)),
        Tensor(gpu, (31, 50), "i8"),
        Tensor(gpu, (50, 31), view=np.transpose),
    ):
        with pytest.raises(InputError, match=r"contiguous one of uint8, of the frame's shape \(31, 50\)"):
            segmenter.segment_into(FRAME, labels)
    with pytest.raises(InputError, match="not on a GPU"):
        segmenter.segment_into(FRAME, np.zeros((31, 50), np.uint8))


def test_torchs_own_capsule_is_read_and_keeps_its_tensor_only_while_it_is_held():
    memory = np.zeros((3, 20, 30), np.int16)
    tensor, alive = torch.from_numpy(memory).permute(1, 2, 0)[2:], weakref.ref(memory)
    view = from_dlpack(tensor, None)
    assert (view.address, view.shape, view.strides) == (tensor.data_ptr(), (18, 30, 3), (60, 2, 1200))
    assert view.dtype == np.int16
    del memory, tensor
    assert alive() is not None
    del view
    assert alive() is None


def test_a_torch_tensor_on_the_cpu_is_a_frame(model):
    with Segmenter(model, device="cpu") as segmenter:
        np.testing.assert_array_equal(segmenter(torch.from_numpy(FRAME)), segmenter(FRAME))
        with pytest.raises(InputError, match="cannot be read"):
            segmenter(torch.zeros(8, 8, 3, requires_grad=True))


@needs_cuda
def test_a_real_gpu_takes_the_fast_path_and_torchs_tensors(model):
    frame, labels = torch.from_numpy(FRAME).cuda(), torch.empty(31, 50, dtype=torch.uint8, device="cuda")
    with Segmenter(model) as segmenter, Segmenter(model, device="cpu") as on_cpu:
        segmenter.segment_into(frame, labels)
        np.testing.assert_array_equal(labels.cpu().numpy(), on_cpu(FRAME))
        assert segmenter.device == "cpu" or "CUDA graphs" in segmenter.fast_path

"""A second device for torch, which computes on the CPU and is as strict as a GPU about where tensors lie."""

from contextlib import ExitStack, contextmanager, nullcontext

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from urma.adapt.compute.devices import Compute

DEVICE, CPU = torch.device("meta", 1), torch.device("cpu")
_TAKE_HOST_INDICES = "index", "index_put", "index_put_", "_index_put_impl_"


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _compute(func, args, kwargs or {})

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def tolist(self):
        return self.cpu().tolist()


def _compute(func, args, kwargs):
    name, target = func.overloadpacket.__name__, kwargs.get("device")
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    wrappers = {id(each.held): each for each in tensors if isinstance(each, OnDevice)}
    if not wrappers and target != DEVICE:
        return func(*args, **kwargs)
    others = [args[0]] if name in _TAKE_HOST_INDICES else [] if name == "copy_" else tensors
    if wrappers and any(each.is_cpu and each.ndim for each in others):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
    args, kwargs = tree_map_only(OnDevice, lambda each: each.held, (args, kwargs))
    result = func(*args, **kwargs | ({"device": CPU} if target else {}))
    if target == CPU or (name == "copy_" and id(result) not in wrappers):
        return result
    if torch.Tag.inplace_view in func.tags:
        return OnDevice(result)
    return tree_map_only(torch.Tensor, lambda each: wrappers.get(id(each), OnDevice(each)), result)


class _Factories(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _compute(func, args, kwargs or {})


class _Uploads(TorchFunctionMode):
    """torch would drop the values, as it does for any meta tensor."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in (torch.tensor, torch.as_tensor) and (kwargs or {}).get("device") == DEVICE:
            return func(*args, **kwargs | {"device": CPU}).to(DEVICE)
        if func is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            return args[0].held.new_tensor(*args[1:], **kwargs or {}).to(DEVICE)
        return func(*args, **kwargs or {})


@contextmanager
def pretending():
    """In this block every command takes the device. It has no autocast, but fp16 scales the loss."""
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr("urma.adapt.state.resume.pick_device", lambda _: DEVICE)
        patch.setattr("urma.system.hardware.features", list)
        patch.setattr(Compute, "autocast", lambda _: nullcontext())
        patch.setattr(OnDevice, "is_meta", False)
        stack.enter_context(_Factories())
        stack.enter_context(_Uploads())
        yield

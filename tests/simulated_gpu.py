"""A "cuda:0" on any CPU, so that the CUDA branches run in CI.

Tensors stay on the CPU, and their storages carry a mark. To Python a marked tensor is on the GPU:
it cannot meet an unmarked one, or become an array. Each place where the host would wait for the
device is noted, and a copy to the host that does not wait holds NaN until something does.

It knows nothing of speed, NCCL, CUDA's kernels or its memory, and autocast follows the CPU's lists.
"""

import traceback
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CUDA = torch.device("cuda:0")
# Their result's value or shape is needed on the host.
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__", "equal"}
READS |= {"nonzero", "unique", "masked_select", "bincount", "nms", "__contains__"}
INDEXING = {"__getitem__", "__setitem__", "index_put_"}
# These may be given tensors of both devices.
MIXING = {"copy_", "expand_as", "view_as", "_has_compatible_shallow_copy_type", "__set__"}
MIXING |= {"new_tensor", "tensor_split", "_pack_padded_sequence", "_pad_packed_sequence"}
CUDA_ONLY = {
    "cudnn_convolution_relu": lambda *convolution: torch.conv2d(*convolution).relu(),
    "cudnn_convolution_add_relu": lambda x, weight, z, alpha, *rest: torch.relu(
        torch.conv2d(x, weight, *rest) + alpha * z
    ),
}


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return (
        [one for part in value for one in tensors_in(part)]
        if isinstance(value, list | tuple)
        else []
    )


def place_of(tensor):
    return "cpu" if tensor.is_mkldnn else getattr(tensor.untyped_storage(), "place", "cpu")


def on_gpu(tensor):
    return place_of(tensor) == "cuda"


def put(tensor, place):
    tensor.untyped_storage().place = place
    return tensor


class SimulatedGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits, self.operations, self._in_flight = [], 0, []

    def wait(self, why="synchronize"):
        with torch._C.DisableTorchFunction():
            for destination, values in self._in_flight:
                destination.detach().copy_(values)
        self._in_flight.clear()
        callers = [one for one in traceback.extract_stack(limit=12) if one.filename != __file__]
        self.waits.append(f"{why} at {callers[-1].filename}:{callers[-1].lineno}")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)
        if name == "pin_memory":
            return args[0] if place_of(args[0]) == "pinned" else put(args[0].clone(), "pinned")
        given = tensors_in([args, kwargs])
        is_on_gpu = any(map(on_gpu, given))
        if is_on_gpu:
            self._check(function, name, args, given)
        if kwargs.get("device") is not None and name != "_parse_to":
            was_on_gpu, is_on_gpu = is_on_gpu, torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = "cpu" if is_on_gpu else kwargs["device"]
            if name in ("tensor", "as_tensor") and was_on_gpu != is_on_gpu:
                self.wait(name)
                args = (args[0].clone() if isinstance(args[0], Tensor) else args[0], *args[1:])
        if is_on_gpu and name.startswith("_fused_"):
            args = _as_they_lie_in_memory(args)
        result = (CUDA_ONLY.get(name, function) if is_on_gpu else function)(*args, **kwargs)
        if is_on_gpu:
            self.operations += 1
            old = {id(one.untyped_storage()) for one in given}
            for one in tensors_in(result):
                if id(one.untyped_storage()) not in old:
                    put(one, "cuda")
        return result

    def _attribute(self, getter, tensor):
        value, name = getter(tensor), getattr(getter.__self__, "__name__", "")
        if not on_gpu(tensor):
            return value
        if name in ("grad", "_grad") and value is not None:
            put(value, "cuda")
        return {"device": CUDA, "is_cuda": True, "is_cpu": False}.get(name, value)

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], Tensor):
            args = (CUDA if on_gpu(args[0]) else "cpu", args[0].dtype)
        args = (name,) if name in ("cpu", "cuda") else args
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        if device is not None and device.type == "meta":
            return tensor.to(device)
        was_on_gpu = on_gpu(tensor)
        is_on_gpu = was_on_gpu if device is None else device.type == "cuda"
        crosses = was_on_gpu != is_on_gpu
        moved = tensor.to(
            dtype=dtype, copy=copy or crosses, memory_format=layout or torch.preserve_format
        )
        if crosses and non_blocking and was_on_gpu:
            late = torch.full_like(moved, float("nan") if moved.is_floating_point() else -1)
            self._in_flight.append((late, moved))
            return late
        if crosses and not (non_blocking and place_of(tensor) == "pinned"):
            self.wait("a copy")
        return put(moved, "cuda") if is_on_gpu else moved

    def _check(self, function, name, args, given):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if "mkldnn." in str(function) or "onednn." in str(function):
            raise NotImplementedError(f"{function} has no CUDA kernel")
        if name in INDEXING:
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            if not on_gpu(args[0]) and any(map(on_gpu, tensors_in(parts))):
                raise RuntimeError("indices should be on the CPU or on the indexed tensor's device")
            if any(isinstance(one, list) for one in parts) or any(
                one.dtype == torch.bool or not on_gpu(one) for one in tensors_in(parts)
            ):
                self.wait("an index")
        elif name in MIXING:
            if name == "new_tensor" or (name == "copy_" and not all(map(on_gpu, given))):
                self.wait(name)
        elif any(one.dim() and not on_gpu(one) for one in given if not _are_lengths(name, one)):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        if name in READS:
            self.wait(name)


def _are_lengths(name, tensor):
    return name in ("lstm", "gru") and tensor.dtype == torch.int64


def _as_they_lie_in_memory(args):
    """CUDA's fused optimizers walk the memory, and so need one layout for each weight's tensors."""
    lists = [one for one in args if isinstance(one, list) and one and one[0].dim()]
    for together in zip(*lists, strict=True):
        if (
            len(
                {
                    tuple(s for n, s in zip(t.shape, t.stride(), strict=True) if n > 1)
                    for t in together
                }
            )
            > 1
        ):
            raise RuntimeError("params, grads and moments must have the same layout")
    return [
        [t.as_strided([t.numel()], [1]) for t in one] if any(one is own for own in lists) else one
        for one in args
    ]


@contextmanager
def simulated_gpu(capability=(9, 0), free_bytes=80 << 30):
    gpu = SimulatedGpu()
    event = SimpleNamespace(synchronize=lambda: gpu.wait("an event"))
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "set_device": None,
        "get_device_capability": capability,
        "mem_get_info": (free_bytes, free_bytes),
        "max_memory_allocated": 0,
        "is_current_stream_capturing": False,
        "current_stream": SimpleNamespace(record_event=lambda: event),
    }

    def on_cpu(function, place):
        """Autocast is the CPU's, whichever device asks."""

        def call(*args, **kwargs):
            args = ["cpu" if at == place else one for at, one in enumerate(args)]
            named = {"device_type": "cpu"} if "device_type" in kwargs else {}
            return function(*args, **kwargs | named)

        return call

    with pytest.MonkeyPatch.context() as patch, gpu:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        patch.setattr(torch.cuda, "synchronize", lambda *_: gpu.wait())
        patch.setattr(torch.autocast, "__init__", on_cpu(torch.autocast.__init__, 1))
        for name in ("is_autocast_enabled", "get_autocast_dtype"):
            patch.setattr(torch, name, on_cpu(getattr(torch, name), 0))
        # The loader pins in a thread of its own, which needs a real device.
        loader = torch.utils.data.DataLoader
        begin = loader.__init__
        patch.setattr(loader, "__init__", lambda *a, **k: begin(*a, **k | {"pin_memory": False}))
        yield gpu

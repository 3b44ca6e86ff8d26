"""A GPU for machines without one. Values stay in main memory, and each storage remembers whether it is "on the device".

It raises what a real one would: on mixed devices, on .numpy(), on a CPU generator, and for MPS on float64.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "view_as", "expand_as", "__deepcopy__"}
_INDEXING = {"__getitem__", "__setitem__"}


def is_on_device(tensor):
    return not tensor.is_sparse and getattr(tensor.untyped_storage(), "pretends", False)


class PretendGpu(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind, 0)

    def __torch_function__(self, function, _, arguments=(), options=None):
        options, name = dict(options or {}), getattr(function, "__name__", "")
        tensors = [part for part in tree_leaves((arguments, options)) if isinstance(part, Tensor)]
        if name == "__get__" and (asked := function.__self__.__name__) in ("device", "is_cpu", "is_cuda", "is_mps"):
            place = self.device if is_on_device(tensors[0]) else tensors[0].device
            return place if asked == "device" else asked == f"is_{place.type}"
        if name in ("to", "cpu") and isinstance(arguments[0], Tensor):
            return self._moved(*(arguments if name == "to" else (arguments[0], CPU)), **options)
        if name in ("_parse_to", "device"):
            return function(*arguments, **options)
        there = self._checked(name, tensors, arguments)
        if options.get("device") is not None:
            there = torch.device(options["device"]).type == self.device.type
            options["device"] = CPU if there else options["device"]
        if there and options.get("generator") is not None:
            raise RuntimeError(f"{name} on the device was given a CPU generator")
        result = function(*arguments, **options)
        if name in ("as_tensor", "asarray") and tensors and there != is_on_device(tensors[0]):
            result = result.clone()
        self._mark(result, there and name not in ("copy_", "__set__"))
        return result

    def _checked(self, name, tensors, arguments):
        """Whether the result is on the device. A CPU tensor may join in as a single number, or as an index."""
        if not any(map(is_on_device, tensors)):
            return False
        if name in ("numpy", "__array__"):
            raise TypeError("A tensor on the device cannot become a NumPy array")
        if name in _INDEXING:
            tensors = [part for part in (arguments[0], *arguments[2:]) if isinstance(part, Tensor)]
            if not is_on_device(tensors[0]):
                raise RuntimeError("A CPU tensor was indexed, or filled, from the device")
        if name in _MAY_MIX:
            return is_on_device(tensors[0])
        if any(part.ndim and not is_on_device(part) for part in tensors):
            raise RuntimeError(f"{name} was given tensors on both devices")
        return True

    def _moved(self, tensor, *arguments, **options):
        copy = options.pop("copy", False)
        device, dtype, _, layout = torch._C._nn._parse_to(*arguments, **options)
        like = next((part for part in arguments if isinstance(part, Tensor)), tensor if device is None else None)
        there = device.type == self.device.type if like is None else is_on_device(like)
        moves = copy or there != is_on_device(tensor)
        return self._mark(tensor.to(dtype=dtype, copy=moves, memory_format=layout or torch.preserve_format), there)

    def _mark(self, result, there):
        for part in tree_leaves(result) if there else ():
            if isinstance(part, Tensor):
                if part.dtype == torch.float64 and self.device.type == "mps":
                    raise TypeError("MPS has no float64")
                part.untyped_storage().pretends = True
        return result

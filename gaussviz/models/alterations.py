"""Whether a layer still computes what its type says."""

from torch import Tensor, nn
from torch.nn.modules import module as torch_module


def is_altered(module: nn.Module) -> bool:
    """Whether a hook, a replaced method or a special tensor can make the module compute what its type does not say."""
    hooks = (
        module._forward_hooks,
        module._forward_pre_hooks,
        torch_module._global_forward_hooks,
        torch_module._global_forward_pre_hooks,
    )
    replaced = any(callable(getattr(type(module), name, None)) for name in vars(module))
    tensors = (*module.parameters(recurse=False), *module.buffers(recurse=False))
    special = any(type(tensor) not in (Tensor, nn.Parameter) for tensor in tensors)
    return any(hooks) or replaced or special or _is_patched(type(module))


def _is_patched(kind: type[nn.Module]) -> bool:
    """Whether a class of torch's or ours has been given a `forward` from elsewhere."""
    packages = ("torch.", "gaussviz.")
    home = getattr(kind.forward, "__globals__", {}).get("__name__", "")
    return kind.__module__.startswith(packages) and not home.startswith(packages)

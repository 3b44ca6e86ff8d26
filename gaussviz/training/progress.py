"""A run's state after each epoch, so that a killed run goes on where it stopped."""

from collections import defaultdict
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.optim import Optimizer

from gaussviz.storage import write_atomically
from gaussviz.training.recipes import Recipe


class Progress:
    """Kept in `path`, or nowhere if that is None. A file from another recipe counts as no progress."""

    def __init__(self, path: Path | None, recipe: Recipe) -> None:
        self._path, self._recipe = path, recipe.model_dump_json()
        self.epochs_done = 0
        if path and path.is_file():
            try:
                with safe_open(path, "pt") as file:
                    metadata = file.metadata() or {}
            except SafetensorError:
                return
            if metadata.get("recipe") == self._recipe:
                self.epochs_done = int(metadata["epochs_done"])

    def record(self, model: nn.Module, optimisers: list[Optimizer]) -> None:
        self.epochs_done += 1
        if not self._path:
            return
        tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
        for number, optimiser in enumerate(optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{number}.{index}/{name}": value for name, value in state.items()}
        metadata = {"recipe": self._recipe, "epochs_done": str(self.epochs_done)}
        plain = {name: value.cpu().contiguous() for name, value in tensors.items()}
        write_atomically(self._path, safetensors.torch.save(plain, metadata))

    def restore(self, model: nn.Module, optimisers: list[Optimizer]) -> None:
        assert self._path
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in safetensors.torch.load(self._path.read_bytes()).items():
            owner, name = key.split("/")
            parts[owner][name] = value
        model.load_state_dict(parts.pop("model"))
        for number, optimiser in enumerate(optimisers):
            own = {owner: values for owner, values in parts.items() if owner.startswith(f"{number}.")}
            state = {int(owner.split(".")[1]): values for owner, values in own.items()}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})

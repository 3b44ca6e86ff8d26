"""A run's state after each epoch, so that a killed run goes on where it stopped."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import safetensors.torch
from pydantic import ValidationError
from torch import Tensor, nn
from torch.optim import Optimizer

from gaussviz.errors import Setting, StaleProgressError
from gaussviz.store.runs import discard_progress, progress_metadata, read_progress, write_progress
from gaussviz.training import distributed
from gaussviz.training.recipes import Recipe


def _saved_recipe(path: Path | None) -> Recipe | None:
    """Read as today's, so that a field that has been added since makes no difference."""
    with suppress(KeyError, ValidationError):
        return Recipe.model_validate_json(progress_metadata(path)["recipe"])
    return None


def _same(saved: Recipe | None, recipe: Recipe) -> bool:
    return saved is not None and saved.model_dump_json() == recipe.model_dump_json()


def check_progress(path: Path, recipe: Recipe, restart: bool) -> None:
    """Before a run that cannot go on from the saved progress, and so would discard it."""
    if restart:
        discard_progress(path)
    elif (saved := _saved_recipe(path)) and not _same(saved, recipe):
        raise StaleProgressError(
            f"The {'images' if saved.data != recipe.data else 'options'} have changed since this run was stopped after "
            f"epoch {progress_metadata(path)['epochs_done']}: put them back to go on, or use ",
            Setting("restart"),
            " to start again.",
        )


class Progress:
    """Kept in `path`, or nowhere if that is None. A file from another recipe counts as no progress."""

    def __init__(self, path: Path | None, recipe: Recipe) -> None:
        self._path, self.recipe = path, recipe
        self.epochs_done, self._content = distributed.broadcast(self._read() if distributed.is_main() else None)

    def _read(self) -> tuple[int, bytes]:
        if self._path and _same(_saved_recipe(self._path), self.recipe):
            return int(progress_metadata(self._path)["epochs_done"]), read_progress(self._path)
        return 0, b""

    def record(self, model: nn.Module, optimisers: list[Optimizer]) -> None:
        self.epochs_done += 1
        if not (self._path and distributed.is_main()):
            return
        tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
        for number, optimiser in enumerate(optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{number}.{index}/{name}": value for name, value in state.items()}
        metadata = {"recipe": self.recipe.model_dump_json(), "epochs_done": str(self.epochs_done)}
        plain = {name: value.cpu().contiguous().clone() for name, value in tensors.items()}
        write_progress(self._path, plain, metadata)

    def restore(self, model: nn.Module, optimisers: list[Optimizer]) -> None:
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in safetensors.torch.load(self._content).items():
            owner, name = key.split("/", 1)
            parts[owner][name] = value
        model.load_state_dict(parts.pop("model"))
        for number, optimiser in enumerate(optimisers):
            own = {owner: values for owner, values in parts.items() if owner.startswith(f"{number}.")}
            state = {int(owner.split(".")[1]): values for owner, values in own.items()}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})

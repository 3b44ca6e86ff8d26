"""Training checkpoints hold much besides weights. The weights are read, and nothing else is built or run."""

import argparse
import datetime
import pathlib
from collections import defaultdict, deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from gaussviz import InputError
from gaussviz.adoption.weights import load_weights
from gaussviz.listener import QUIET
from tests.adoption.test_adoption_inputs import Notes, renamed


@dataclass
class Settings:
    rate: float


class Bag(dict):
    pass


def mark(path):
    pathlib.Path(path).touch()


BESIDE = {
    "array": np.eye(3),
    "class names": np.unique(["cat", "dog"]),
    "names as keys": {name: k for k, name in enumerate(np.unique(["cat", "dog"]))},
    "objects": np.array(["a", None], dtype=object),
    "random state": np.random.RandomState(0).get_state(),
    "version": torch.__version__,
    "datetime": [datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC), datetime.timedelta(1)],
    "range": [range(3), slice(2), frozenset("a"), b""],
    "namespaces": [SimpleNamespace(rate=1), argparse.Namespace(rate=1)],
    "defaultdict": [defaultdict(list, loss=[1.0, 0.5], accuracy=[]), defaultdict(int, a=1)],
    "deque": deque([1.0, 2.0], maxlen=5),
    "paths": {pathlib.Path("runs"): pathlib.PureWindowsPath("C:/runs")},
    "own classes": [Settings(0.1), Bag(a=1, b=2)],
    "criterion": nn.CrossEntropyLoss(torch.ones(3)),
}


def loaded(path, listener=QUIET, network=None):
    load_weights(network := network or nn.Linear(2, 2), path, listener)
    return network.weight


@pytest.mark.parametrize(("name", "zipped"), [*((name, True) for name in BESIDE), ("array", False), ("range", False)])
def test_the_weights_are_read_whatever_lies_beside_them(name, zipped, tmp_path):
    state = nn.Linear(2, 2).state_dict()
    torch.save(Bag(model=state, other=BESIDE[name]), tmp_path / "w.pth", _use_new_zipfile_serialization=zipped)
    assert torch.equal(loaded(tmp_path / "w.pth"), state["weight"])


@pytest.mark.parametrize("written", [b"pathlib\nWindowsPath", b"pathlib._local\nPosixPath", b"not_installed\nConfig"])
def test_a_class_from_another_system_need_not_exist_here(written, tmp_path):
    state, path = nn.Linear(2, 2).state_dict(), tmp_path / "w.pth"
    torch.save({"model": state, "other": Settings(1)}, path, _use_new_zipfile_serialization=False)
    ours = f"{__name__}\nSettings".encode()
    assert ours in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(ours, written))
    assert torch.equal(loaded(path), state["weight"])


def test_a_function_that_the_file_names_is_not_called(tmp_path):
    class Calling:
        def __reduce__(self):
            return mark, (str(tmp_path / "ran"),)

    state = nn.Linear(2, 2).state_dict()
    torch.save({"model": state, "other": Calling()}, tmp_path / "w.pth")
    assert (torch.equal(loaded(tmp_path / "w.pth"), state["weight"]), (tmp_path / "ran").exists()) == (True, False)


def test_a_whole_model_beside_other_tensors_is_named_as_the_cause(tmp_path):
    torch.save({"model": nn.Linear(2, 2), "best": torch.ones(())}, tmp_path / "w.pth")
    with pytest.raises(InputError, match="whole model"):
        loaded(tmp_path / "w.pth")


@pytest.mark.parametrize(
    ("used", "other", "of_timm"),
    [
        ("state_dict_ema", "state_dict", False),
        ("model_ema", "model", True),
        ("model", "model_ema", False),
        ("state_dict", "ema_state_dict", True),
        ("state_dict", "current_model_state", False),
        ("cinema", "swa_model", False),
    ],
)
def test_of_two_sets_of_weights_the_librarys_own_choice_is_taken_and_named(used, other, of_timm, tmp_path):
    wanted, network = nn.Linear(2, 2).state_dict(), nn.Linear(2, 2)
    if of_timm:
        network.pretrained_cfg = {}
    torch.save({other: renamed(nn.Linear(2, 2).state_dict(), "module."), used: wanted}, tmp_path / "w.pth")
    assert torch.equal(loaded(tmp_path / "w.pth", notes := Notes(), network), wanted["weight"])
    assert f"under {used} in w.pth were used" in notes.text

"""A network that was saved as a program is refused by its format's name."""

import sys
from types import ModuleType

import pytest
import torch

import gaussviz
from tests.helpers.trees import colour_means, plant


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_each_format_is_named_with_what_to_give(tmp_path, monkeypatch):
    network, data = colour_means(), plant(tmp_path / "d")
    torch.jit.script(network).save(tmp_path / "scripted.pt")
    torch.export.save(torch.export.export(network, (torch.rand(2, 3, 8, 8),)), tmp_path / "exported.pt2")
    (tmp_path / "net.onnx").write_bytes(b"\x08\x07")
    tasks = ModuleType("ultralytics.nn.tasks")
    tasks.Model = type("Model", (torch.nn.Module,), {"__module__": tasks.__name__})
    for name in ("ultralytics", tasks.__name__):
        monkeypatch.setitem(sys.modules, name, tasks)
    torch.save({"model": tasks.Model()}, tmp_path / "best.pt")
    named = {"scripted.pt": "TorchScript", "exported.pt2": "torch.export", "net.onnx": "ONNX", "best.pt": "Ultralytics"}
    for file, kind in named.items():
        for given, weights in ((tmp_path / file, None), (network, tmp_path / file)):
            with pytest.raises(gaussviz.InputError, match=f"{file} is an? {kind}.*module:function"):
                gaussviz.adopt(given, data, weights=weights)
    with pytest.raises(gaussviz.InputError, match="TorchScript"):
        gaussviz.adopt(torch.jit.load(tmp_path / "scripted.pt"), data)

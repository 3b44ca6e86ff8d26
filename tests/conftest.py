import json
import sys

import pytest
import torch
from hypothesis import settings

import gaussviz
from gaussviz import cli, filesystem
from gaussviz.data.sets import evaluation_split

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_user(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GAUSSVIZ_DEVICE", "cpu")
        patch.setenv("GAUSSVIZ_MODELS", str(tmp_path_factory.mktemp("no_models")))
        patch.setenv("GAUSSVIZ_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def run(monkeypatch, capsys):
    """The `gaussviz` command: its exit status, and what it printed."""

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["gaussviz", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        printed = capsys.readouterr()
        return stop.value.code, json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return command


@pytest.fixture
def models_folder(tmp_path, monkeypatch):
    folder = tmp_path / "models"
    folder.mkdir()
    monkeypatch.setenv("GAUSSVIZ_MODELS", str(folder))
    return folder


@pytest.fixture(scope="session")
def digits():
    return evaluation_split("mnist")


@pytest.fixture(scope="session")
def gauss(_apart_from_the_user):
    return gaussviz.load("mnist-gauss")


@pytest.fixture(scope="session")
def certified(_apart_from_the_user):
    return gaussviz.load("mnist-certified")


@pytest.fixture
def data_folder():
    folder = filesystem.data_folder()
    needed = ("MNIST", "FashionMNIST", "cifar-10-batches-py", "cifar100", "svhn-recropped")
    if not all((folder / name).is_dir() for name in needed):
        pytest.skip("GAUSSVIZ_DATA does not hold MNIST, Fashion-MNIST, CIFAR-10, CIFAR-100 and the SVHN subset")
    return folder


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.path.parent.name == "browser":
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.xdist_group("browser"))  # so that they share one server
    if not torch.cuda.is_available():
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("cuda")])
        items[:] = [item for item in items if not item.get_closest_marker("cuda")]

import pytest
import torch
from hypothesis import settings

import gaussviz
from gaussviz import storage
from gaussviz.data.sets import evaluation_split

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_user(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GAUSSVIZ_DEVICE", "cpu")
        patch.setenv("GAUSSVIZ_MODELS", str(tmp_path_factory.mktemp("no_models")))
        yield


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
    folder = storage.data_folder()
    if not all((folder / name / "raw").is_dir() for name in ("MNIST", "FashionMNIST")):
        pytest.skip("GAUSSVIZ_DATA does not hold MNIST and Fashion-MNIST")
    return folder


def pytest_collection_modifyitems(config, items):
    if not torch.cuda.is_available():
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("cuda")])
        items[:] = [item for item in items if not item.get_closest_marker("cuda")]

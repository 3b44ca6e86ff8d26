"""A failed download says its real cause. Every request goes to a server of the test's own."""

import hashlib
import io
import pickle
import socket
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import URLError

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from torchvision.datasets import CIFAR10, MNIST

from gaussviz import InputError
from gaussviz.data import sets
from gaussviz.data.downloads import download_cause

PIXELS = np.random.default_rng(0).integers(256, size=(4, 3072), dtype=np.uint8)
FILES = {
    "batch": pickle.dumps({"data": PIXELS, "labels": [0, 1, 1, 0]}),
    "batches.meta": pickle.dumps({"label_names": ["airplane", "automobile"]}),
}


def archive():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as packed:
        for name, content in FILES.items():
            entry = tarfile.TarInfo(f"{CIFAR10.base_folder}/{name}")
            entry.size = len(content)
            packed.addfile(entry, io.BytesIO(content))
    return file.getvalue()


ARCHIVE = archive()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(ARCHIVE[: self.server.sent])

    def do_HEAD(self):
        self.send_response(self.server.status)
        self.send_header("Content-Length", len(ARCHIVE))
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """It serves a CIFAR-10 of four images, with the `status` that it is given, and cuts off after `sent` bytes."""
    with HTTPServer(("127.0.0.1", 0), Handler) as own:
        own.status, own.sent, own.url = 200, None, f"http://127.0.0.1:{own.server_port}"
        own.handle_error = lambda *_: None  # a client that wants only the headers hangs up
        sums = {name: hashlib.md5(content).hexdigest() for name, content in (FILES | {"archive": ARCHIVE}).items()}
        fields = {"url": f"{own.url}/cifar.tar.gz", "tgz_md5": sums["archive"]}
        fields |= dict.fromkeys(("train_list", "test_list"), (("batch", sums["batch"]),))
        for name, value in (fields | {"meta": CIFAR10.meta | {"md5": sums["batches.meta"]}}).items():
            monkeypatch.setattr(CIFAR10, name, value)
        monkeypatch.setattr(MNIST, "mirrors", [f"{own.url}/"])
        monkeypatch.setenv("GAUSSVIZ_DATA", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=own.serve_forever, args=(0.01,), daemon=True).start()
        yield own
        own.shutdown()


def assert_download_works():
    sets.download("cifar10")
    classes, images = sets.official_test("cifar10")
    assert (sets.is_here("cifar10"), classes) == (True, ("airplane", "automobile"))
    assert np.array_equal(images.pixels.flatten(1), PIXELS)


@pytest.mark.usefixtures("server")
def test_cifar_is_downloaded():
    assert not sets.is_here("cifar10")
    assert_download_works()


@pytest.mark.parametrize(
    ("status", "sent", "cause"),
    [(403, None, "refused the request"), (404, None, "no such file"), (503, None, "busy"), (200, 999, "corrupted")],
)
def test_a_failure_is_named_and_the_next_try_works(status, sent, cause, server):
    server.status, server.sent = status, sent
    for name in ("cifar10", "mnist"):  # for MNIST, torchvision passes on only its own words
        with pytest.raises(InputError, match=f"could not be downloaded, because .*({cause}|HTTP Error {status})"):
            sets.download(name)
    assert not sets.is_here("cifar10")
    server.status, server.sent = 200, None
    assert_download_works()


def test_a_server_that_has_stopped_refuses_the_connection(server):
    server.shutdown()
    server.server_close()
    for name in ("cifar10", "mnist"):
        with pytest.raises(InputError, match=r"refused the connection|Connection refused"):
            sets.download(name)


@pytest.mark.parametrize(("status", "cause"), [(403, "refused the request"), (404, "no such file")])
def test_the_hubs_client_is_understood(status, cause, server, tmp_path):
    server.status = status
    with pytest.raises(Exception, match=r".") as failure:
        hf_hub_download("some/model", "model.safetensors", endpoint=server.url, cache_dir=tmp_path, token=False)
    assert cause in download_cause(failure.value)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (URLError(socket.gaierror(-3, "Temporary failure in name resolution")), "offline"),
        (URLError(TimeoutError()), "in time"),
        (OSError(28, "No space left on device"), "no space left"),
        (
            RuntimeError("No pretrained weights exist for test_net. Use `pretrained=False`."),
            "No pretrained weights exist",
        ),
        (ValueError("Something new.\nAnd more."), "'Something new. And more'"),
    ],
)
def test_other_causes(error, cause):
    assert cause in download_cause(error)

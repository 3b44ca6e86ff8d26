"""A server on loopback that offers forty images in CIFAR-10's format, or fails to."""

import hashlib
import io
import pickle
import tarfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

IMAGES = 40
_BATCH = {"data": np.random.default_rng(0).integers(256, size=(IMAGES, 3072), dtype=np.uint8)}
_FILES = {
    "test_batch": pickle.dumps(_BATCH | {"labels": [number % 10 for number in range(IMAGES)]}),
    "batches.meta": pickle.dumps({"label_names": list("abcdefghij")}),
}


def _archive():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name, content in _FILES.items():
            member = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def _md5(content):
    return hashlib.md5(content).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(403 if self.server.behaviour == "refuse" else 200)
        self.send_header("Content-Length", str(len(self.server.archive)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.archive[: None if self.server.behaviour == "serve" else 5000])

    def log_message(self, *_):
        pass


class Mirror(ThreadingHTTPServer):
    behaviour = "serve"  # or "refuse", or "cut"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.archive = _archive()

    def description(self):
        """The attributes of torchvision's CIFAR10 that make it download from here."""
        return {
            "url": f"http://127.0.0.1:{self.server_port}/cifar-10-python.tar.gz",
            "tgz_md5": _md5(self.archive),
            "train_list": [],
            "test_list": [["test_batch", _md5(_FILES["test_batch"])]],
            "meta": {"filename": "batches.meta", "key": "label_names", "md5": _md5(_FILES["batches.meta"])},
        }

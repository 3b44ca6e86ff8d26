"""The flower model's photos, from a server of the test's own."""

import io
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

from gaussviz.store import checkpoint, downloadable, hub, samples

CARD = checkpoint.read_card(hub.fitted_path(hub.HARDENED))[0]


@pytest.fixture
def archive(tmp_path, monkeypatch, models_folder):
    """Each photo is as grey as its class's number, times 50."""
    with tarfile.open(path := tmp_path / "flower_photos.tgz", "w:gz") as packed:
        for line in downloadable.FLOWERS_LIST.read_text(encoding="utf-8").splitlines():
            name = line.partition(",")[2]
            Image.new("L", (8, 8), 50 * CARD.classes.index(name.partition("/")[0])).save(file := io.BytesIO(), "png")
            member = tarfile.TarInfo(f"flower_photos/{name}")
            member.size = file.tell()
            packed.addfile(member, io.BytesIO(file.getvalue()))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("GAUSSVIZ_DATA", str(tmp_path / "data"))
        monkeypatch.setattr(downloadable, "FLOWERS_URL", f"http://127.0.0.1:{server.server_port}/{path.name}")
        yield path
        server.shutdown()


def test_a_cut_or_missing_archive_leaves_nothing_and_a_whole_one_gives_the_test_images(archive, run):
    whole = archive.read_bytes()
    archive.write_bytes(whole[: len(whole) // 2])
    assert "the file arrived damaged" in run("download", "flowers")[1]
    archive.unlink()
    assert "no such file (HTTP 404)" in run("download", "flowers")[1]
    assert samples.image_set(CARD.data, CARD.shape) is None
    assert "`gaussviz download flowers`" in downloadable.remedy(CARD)

    archive.write_bytes(whole)
    assert run("download", "flowers")[0] == 0
    images, labels = samples.image_set(CARD.data, CARD.shape).images.take()
    assert labels.bincount().tolist() == [60] * 5
    assert (255 * images.mean(dim=(1, 2, 3)) / 50).round().long().tolist() == labels.tolist()
    assert len(samples.training_thumbnails(CARD.data).images) == CARD.recipe["fitted_images"]

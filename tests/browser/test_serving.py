"""A class at once, behind a proxy, with a model hub that is down; and what is left when a visitor has gone."""

import io
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import connect

from gaussviz.data.prepare import to_png
from tests.browser.actions import choose, downloaded, field, painted, settled, to_the_end, upload
from tests.browser.conftest import serving
from tests.helpers.trees import plant
from tests.project.test_docs import blocks


class Hub(BaseHTTPRequestHandler):
    """It hangs until it is `released`, and then refuses."""

    asked, released = threading.Event(), threading.Event()

    def do_HEAD(self):
        self.asked.set()
        self.released.wait(120)
        self.send_error(403)

    do_GET = do_HEAD


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    (folder / "tmp").mkdir()
    return folder


@pytest.fixture(scope="module")
def server(place):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "127.0.0.1"}
        variables |= {"HF_HUB_CACHE": str(place / "hub"), "TMPDIR": str(place / "tmp")}
        with serving(["--server.disconnectedSessionTTL=5"], place, **variables) as address:
            yield address
        hub.shutdown()


@pytest.fixture(scope="module")
def proxy(server, tmp_path_factory):
    """nginx, set up as docs/serving.md says."""
    if not (program := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        pytest.skip("nginx is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port, folder = probe.getsockname()[1], tmp_path_factory.mktemp("nginx")
    location = blocks("docs/serving.md", "nginx")[0].replace("8501", str(urlsplit(server).port))
    spools = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} "
        f"http {{ access_log off; {spools} server {{ listen 127.0.0.1:{port}; {location} }} }}"
    )
    with subprocess.Popen([program, "-e", "stderr", "-c", folder / "conf"]) as process:
        eventually((folder / "pid").exists)
        yield f"http://localhost:{port}"
        process.kill()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_behind_a_proxy_visitors_can_upload_and_attack_but_not_read_folders(proxy, visit, digits):
    page = visit("/inspect", proxy)
    upload(page, {"two.png": to_png(digits.images[1])})
    expect(field(page, "answer")).to_contain_text("2")
    expect(page.get_by_text("Or read one on this computer")).to_have_count(0)
    page.get_by_role("link", name="Attack").click()
    painted(page)
    page.get_by_role("link", name="Train").click()
    expect(page.get_by_text("it starts no training and changes no model")).to_be_visible()


def test_thirty_visitors_at_once_each_get_their_own_answer(server, digits):
    def page_of(number):
        request, elements = BackMsg(), []
        request.rerun_script.page_name, request.rerun_script.query_string = "inspect", f"image=mnist-{number % 6}"
        with connect(
            f"ws{server[4:]}/_stcore/stream",
            origin=server,
            max_size=None,
            proxy=None,
            open_timeout=120,
            ping_interval=None,
        ) as link:
            link.send(request.SerializeToString())
            while (message := ForwardMsg.FromString(link.recv(240))).WhichOneof("type") != "script_finished":
                elements.append(message.delta.new_element)
        assert [each.exception.message for each in elements if each.HasField("exception")] == []
        return next(each.html.body for each in reversed(elements) if "gv-verdict" in each.html.body)

    with ThreadPoolExecutor(30) as pool:
        for number, card in enumerate(pool.map(page_of, range(30))):
            assert f"MNIST test image {number % 6}<" in card
            assert f"</i>{digits.labels[number % 6]}</span>" in card


def test_a_download_that_hangs_stops_nobody_else_and_one_that_fails_gets_a_sentence(visit, place):
    waiting = visit("/inspect?model=imagenet-gauss")
    assert Hub.asked.wait(90)
    expect(waiting.get_by_text("Downloading the model")).to_be_visible()
    expect(field(visit("/inspect"), "answer")).to_contain_text("7")
    Hub.released.set()
    expect(waiting.locator(".gv-problem")).to_contain_text("could not be downloaded")
    assert list(place.glob("imagenet*")) == []
    choose(waiting, "Model", "mnist-certified")
    expect(field(waiting, "answer")).to_contain_text("7")


def test_uploads_go_when_their_visitor_has_gone(window, server, place, digits):
    before, page = set((place / "tmp").glob("gaussviz-*")), window.new_page()
    page.goto(f"{server}/inspect")
    upload(page, {f"{number}.png": to_png(digits.images[number]) for number in range(3)})
    expect(page.get_by_text("Your 3 files")).to_be_visible()
    (spool,) = set((place / "tmp").glob("gaussviz-*")) - before
    page.close()
    eventually(lambda: not spool.exists())


def test_an_attack_at_side_224_gets_the_same_verdict_from_its_png(visit, run, place, tmp_path, monkeypatch):
    monkeypatch.setenv("GAUSSVIZ_MODELS", str(place))
    options = ("--backbone=lenet", "--size=224", "--epochs=1", "--name=large")
    assert run("train", "--data", plant(tmp_path / "large"), *options)[0] == 0
    page = visit("/attack?model=large&steps=3&eps=0.03")
    status = to_the_end(page).inner_text()
    saved = downloaded(page, page.get_by_role("link", name="Save PNG"))
    assert Image.open(io.BytesIO(saved)).size == (224, 224)
    page.get_by_role("link", name="Inspect").click()
    expect(page.locator(".gv-verdict")).to_be_visible()
    settled(page)
    upload(page, {"attacked.png": saved})
    expect(page.locator(".gv-origin")).to_contain_text("attacked.png: used pixel for pixel")
    expect(field(page, "confidence")).to_have_text(status.rpartition("confidence ")[2])

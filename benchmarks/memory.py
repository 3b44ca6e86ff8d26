"""The server's memory over a long visit: `python benchmarks/memory.py [INTERACTIONS]`. Needs Chromium."""

import shutil
import subprocess
import sys
import time

import psutil
from playwright.sync_api import Page, sync_playwright

PORT = 8599
ROUND = 50  # interactions on one page


def pick_a_random_image(page: Page) -> None:
    before = page.url
    page.get_by_role("button", name="Random").click()
    page.wait_for_url(lambda url: url != before)  # the address is the last thing that a page writes


def main(interactions: str = "500") -> None:
    server = psutil.Popen(
        [sys.executable, "-c", "from gaussviz.cli import main; main()", "app", f"--port={PORT}", "--no-browser"],
        stdout=subprocess.DEVNULL,
    )
    try:
        while not any(connection.status == psutil.CONN_LISTEN for connection in server.net_connections()):
            time.sleep(0.2)
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(f"http://localhost:{PORT}/?model=mnist-gauss")
            page.wait_for_selector(".gv-map[data-zoom]", timeout=120_000)
            for done in range(0, int(interactions), ROUND):
                inspecting = done % (2 * ROUND) == 0
                page.get_by_role("link", name="Inspect" if inspecting else "Attack").click()
                page.wait_for_url(f"**/{'inspect' if inspecting else 'attack'}?*")
                if inspecting:
                    page.get_by_role("tab", name="Samples").click()
                for _ in range(ROUND):
                    pick_a_random_image(page)
                print(f"{done + ROUND} interactions: {server.memory_info().rss / 1e6:,.0f} MB", flush=True)
    finally:
        server.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])

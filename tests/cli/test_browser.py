"""The service's page, the MJPEG stream and written video, in headless Chromium."""

import base64
import os
import re
import shutil
import time
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from servers import Background, free_port, network_camera, web_folder

from darknetpy.serving.streams import MjpegStream
from project import wait_until

webdriver = pytest.importorskip("selenium.webdriver")

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server"
)
NAME = "<img src=x onerror=document.title='ran'>"

pytestmark = pytest.mark.skipif(
    not (CHROMIUM and DRIVER), reason="chromium or chromedriver is not installed"
)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    options.page_load_strategy = "none"  # a stream never finishes loading
    profile = f"--user-data-dir={tmp_path_factory.mktemp('profile')}"
    no_names = (
        "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    )
    for flag in *FLAGS.split(), profile, no_names, *["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


def until(browser, expression):
    wait_until(lambda: browser.execute_script(f"return Boolean({expression})"))


def pixels_of(browser, tag):
    """Return what the first such element shows, as RGB."""
    url = browser.execute_script(
        """const shown = document.querySelector(arguments[0]);
        const canvas = Object.assign(document.createElement("canvas"), {width: 128, height: 64});
        canvas.getContext("2d").drawImage(shown, 0, 0);
        return canvas.toDataURL();""",
        tag,
    )
    png = np.frombuffer(base64.b64decode(url.partition(",")[2]), np.uint8)
    return cv2.imdecode(png, cv2.IMREAD_COLOR)[..., ::-1]


def test_the_page_shows_a_photos_boxes(browser, spots, scene):
    pytest.importorskip("aiohttp")
    Path("obj.names").write_text(f"{NAME}\nblue\n")
    scene("a.png", red=[(1, 2)])
    scene("b.png", blue=[(0, 0), (3, 3)])
    status = "document.querySelector('#status')?.textContent"
    with Background(f"serve {spots} -port 0 -token s3cret -thresh 0.3") as run:
        run.wait_for("opens it to others")
        browser.get(re.search(r"Serving at (\S+)", run.output)[1])
        until(browser, "document.ondrop")
        browser.find_element("id", "file").send_keys(str(Path("a.png").absolute()))
        until(browser, f"{status}.includes('needs its token')")
        assert browser.find_element("id", "thresh").get_property("value") == "0.3"
        browser.find_element("id", "token").send_keys("s3cre\n")
        until(browser, f"{status}.includes('token is wrong')")
        browser.find_element("id", "token").send_keys("t\t")
        until(browser, f"{status}.includes('Found') && document.images[0].width == 128")
        (box,) = browser.find_elements("class name", "box")
        photo = browser.find_element("id", "photo").rect
        place = box.rect["x"] - photo["x"], box.rect["y"] - photo["y"]
        assert (*place, box.rect["width"], box.rect["height"]) == (32, 32, 32, 16)
        assert (
            browser.find_element("class name", "caption").get_attribute("textContent")
            == f"{NAME}: 100%"
        )
        assert browser.find_element("id", "list").text.split("\n") == [NAME, "100%"]
        assert len(browser.find_elements("tag name", "img")) == 1, "the name stays text"
        assert browser.title == "darknetpy"

        drop = """const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(arguments[0])], "dropped"));
            document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));"""
        browser.execute_script(drop, list(Path("b.png").read_bytes()))
        until(browser, f"/Found: 2 . blue$/.test({status})")
        # A browser shows no TIFF, and does not turn a WebP.
        exif = Image.Exif()
        exif[0x112] = 3
        for name in "c.tif", "c.webp":
            Image.open("a.png").save(name, exif=exif, lossless=True)
            browser.execute_script(drop, list(Path(name).read_bytes()))
            until(browser, f"/Found: 1/.test({status})")
            box = browser.find_element("class name", "box").rect
            photo = browser.find_element("id", "photo").rect
            under = pixels_of(browser, "img")[int(box["y"] - photo["y"]) + 8]
            assert under[int(box["x"] - photo["x"]) + 16, 0] > 200

        browser.execute_script("window.usual = fetch; fetch = () => Promise.reject(Error('off'))")
        browser.find_element("id", "again").click()
        until(browser, f"{status}.includes('did not answer')")
        browser.execute_script("fetch = usual")
        browser.find_element("id", "again").click()
        until(browser, f"/Found: 1/.test({status})")
        browser.execute_script(drop, list(b"no image"))
        until(browser, f"{status}.includes('Refused: this is no image')")
        assert not browser.find_elements("class name", "box")


def test_the_stream_and_the_written_video_play(browser, spots, scene):
    port = free_port()
    with (
        network_camera(scene(red=[(1, 1)], blue=[(3, 2)])) as (camera, _),
        Background(f"detector demo {spots} {camera} -mjpeg_port {port} -out_filename a.mp4") as run,
    ):
        run.wait_for("AVG_FPS", 3)
        browser.get(f"http://127.0.0.1:{port}/")
        until(
            browser,
            "document.images[0]?.src.startsWith('http') && document.images[0].naturalWidth == 128",
        )
        streamed = pixels_of(browser, "img")
        run.process.terminate()
        assert run.finish() == 143
    with web_folder() as url:
        browser.get(f"{url}/a.mp4")
        until(browser, "document.querySelector('video')?.ended")
    for picture in streamed, pixels_of(browser, "video"):
        assert picture[29:33, 36:60].max(0).mean() > 80, "the box's lower edge is drawn"
        assert picture[50:, :64].mean() < 10


@pytest.mark.parametrize(("host", "width"), [("127.0.0.1", 24), ("rebound.test", 0)])
def test_a_connection_opened_ahead_shows_the_stream_to_our_own_host_only(
    browser, host, width, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with closing(MjpegStream("127.0.0.1", 0)) as stream, web_folder() as folder:
        stream.publish(np.zeros((8, 24, 3), np.uint8))
        url = f"http://{host}:{stream.port}/"
        Path("ahead.html").write_text(f"<title>{host}</title><link rel=preconnect href={url}>")
        browser.get(f"{folder}/ahead.html".replace("127.0.0.1", host))
        until(browser, f"document.title == '{host}'")
        time.sleep(1.5)  # so that the stream has begun without a request
        browser.execute_script(
            "window.shown = Object.assign(new Image(), {src: arguments[0]})", url
        )
        until(browser, "shown.complete || shown.naturalWidth")
        assert browser.execute_script("return shown.naturalWidth") == width

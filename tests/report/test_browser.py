"""Reports in headless Chromium, opened from local files."""

import shutil

import numpy as np
import pytest

from pyg_skeleton import write_report
from tests.report.support import CLASSES, FRAME_COUNT, SUBJECTS, read_content

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
READ_PIXELS = "canvas => canvas.toDataURL()"
COUNT_COLORS = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const counts = {};
  for (const pixel of new Uint32Array(data.buffer)) counts[pixel] = (counts[pixel] ?? 0) + 1;
  return counts;
}"""


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def page(browser, tmp_path):
    """A page that must log no error, and request only files below ``tmp_path``."""
    page = browser.new_page(reduced_motion="reduce", offline=True)
    errors = []
    urls = []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: urls.append(request.url))
    yield page
    page.close()
    assert errors == []
    assert [url for url in urls if not url.startswith((tmp_path.as_uri(), "data:"))] == []


def open_report(page, run, data, directory):
    path = directory / "report.html"
    write_report(run, data, path)
    page.goto(path.as_uri())
    expect(page.locator(".card").first).to_be_visible()
    assert page.locator("main :is(img, script, b, i)").count() == 0
    expect(page.locator(".matrix")).to_contain_text(CLASSES[0])
    return read_content(path)


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
def test_a_cell_plays_its_clips(page, clip_folds, task, tmp_path):
    content = open_report(page, *clip_folds[task], tmp_path)
    expect(page.locator("#metrics")).to_contain_text(SUBJECTS[0])
    cells = sorted(content["matrix"]["cells"], key=lambda cell: (cell["row"], cell["column"]))
    page.locator(".matrix button").first.click()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    cell = min(
        (cell for cell in cells if cell["row"] == 1),
        key=lambda cell: abs(cell["column"] - cells[0]["column"]),
    )
    captions = [example["caption"] for example in cell["examples"][:6]]
    expect(page.locator(".card .caption")).to_have_text(captions)

    page.locator(".card").first.press("Enter")
    expect(page.locator("dialog .time")).to_have_text("0:00.00, frame 0")
    canvas = page.locator("dialog canvas")
    first_frame = canvas.evaluate(READ_PIXELS)
    pixel_counts = canvas.evaluate(COUNT_COLORS)
    for color in content["skeleton"]["colors"]:
        assert pixel_counts[str(int.from_bytes(bytes.fromhex(f"{color[1:]}ff"), "little"))] > 50
    page.keyboard.press("End")
    expect(page.locator("dialog .time")).to_have_text("0:00.28, frame 7")
    assert canvas.evaluate(READ_PIXELS) != first_frame
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)


def test_the_timeline_the_skeleton_and_the_video_are_in_step(page, recording_folds, tmp_path):
    av = pytest.importorskip("av")
    with av.open(str(tmp_path / "a #1?.webm"), "w") as container:
        stream = container.add_stream("libvpx", 25, width=16, height=16)
        for _ in range(FRAME_COUNT):
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    content = open_report(page, *recording_folds, tmp_path)
    player = page.locator("#recordings")
    [index] = [key for key, sequence in content["sequences"].items() if sequence["video"]]
    player.get_by_label("Recording", exact=True).select_option(index)
    video = player.locator("video")
    expect(video).to_have_js_property("duration", FRAME_COUNT / 25)

    player.get_by_role("slider").fill("100")
    expect(player.locator(".time")).to_have_text("0:04.00, frame 100")
    expect(player.locator(".status")).to_contain_text(f"Labeled {CLASSES[1]}")
    assert int(25 * video.evaluate("video => video.currentTime")) == 100

    strip = player.locator(".timelines canvas")
    label_width = 84
    x = label_width + (strip.bounding_box()["width"] - label_width) * 40.5 / FRAME_COUNT
    strip.click(position={"x": x, "y": 10})
    expect(player.locator(".status")).to_contain_text(f"Labeled {CLASSES[0]}")
    assert int(25 * video.evaluate("video => video.currentTime")) == 40

    player.get_by_role("button", name="Play").click()
    expect(player.get_by_role("slider")).not_to_have_value("40")
    expect(video).to_have_js_property("paused", False)
    player.get_by_role("button", name="Pause").click()
    frame_index = int(player.get_by_role("slider").input_value())
    assert int(25 * video.evaluate("video => video.currentTime")) == frame_index

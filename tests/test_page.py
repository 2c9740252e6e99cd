"""The page, served by the real command and driven in headless Chromium."""

import io
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
from PIL import Image, ImageChops
from playwright.sync_api import expect, sync_playwright
from support import encoded, wait_until, write

from genstudio.page.panel import AT_ONCE
from genstudio.page.server import QUEUE, is_loopback

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium on PATH")
expect.set_options(timeout=40_000)
SETTLE = 700  # ms for Gradio to mount a field or take in its value; a script types sooner than a person can


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("page"), {"secret.txt": "secret", "outputs/private.png": encoded()})
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, Path(__file__).parent.parent / "ui.py", f"--port={port}", "--no-browser"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert f"http://127.0.0.1:{port}" in process.stdout.readline()
            yield SimpleNamespace(
                url=f"http://127.0.0.1:{port}", port=port, folder=folder, process=psutil.Process(process.pid)
            )
        finally:
            process.terminate()
        assert process.wait(30) == 0


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(server, browser):
    """Open the page as a new person. Nothing may be asked of any other address."""
    contexts, strays = [], []

    def visit():
        contexts.append(browser.new_context())
        contexts[-1].route(
            lambda url: not url.startswith(server.url), lambda route: strays.append(route.request.url) or route.abort()
        )
        page = contexts[-1].new_page()
        page.goto(server.url)
        expect(button(page, "Generate")).to_be_visible()
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not strays


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def fill(page, prompt, **settings):
    page.get_by_label("Prompt", exact=True).fill(prompt)
    if settings:
        page.get_by_role("button", name="Settings").click()
        page.wait_for_timeout(SETTLE)
    for label, value in settings.items():
        field = page.get_by_label(label if label == "Seed" else f"number input for {label}", exact=True)
        field.locator("visible=true").fill(str(value))
        page.wait_for_timeout(SETTLE)


def finished(page, count=4, gallery="#results"):
    """The files that the gallery shows, once they are ranked."""
    expect(page.get_by_text(re.compile(f"Kept {count} of"))).to_be_visible()
    expect(page.locator(f"{gallery} .caption-label")).to_have_count(count)
    return [httpx.get(each.get_attribute("src")).content for each in page.locator(f"{gallery} :is(img, video)").all()]


def stroke(page, editor):
    """Brush a level line through the middle of an editor."""
    canvas = page.locator(f"{editor} canvas").first
    expect(canvas).to_be_visible()
    page.wait_for_timeout(3 * SETTLE)
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x - 60, y)
    page.mouse.down()
    page.mouse.move(x + 60, y, steps=8)
    page.mouse.up()
    page.wait_for_timeout(SETTLE)


def is_idle(process):
    before = sum(process.cpu_times()[:2])
    time.sleep(0.7)
    return sum(process.cpu_times()[:2]) - before < 0.2


def test_from_a_prompt_to_a_download_and_back(visit, starter, tmp_path):
    page = visit()
    expect(page.get_by_label("Seed", exact=True).locator("visible=true")).to_have_count(0)
    button(page, "a fox").click()
    expect(page.get_by_label("Prompt", exact=True)).to_have_value("a fox")
    button(page, "Generate").click()
    pictures = finished(page)
    seed = int(re.search(r"from seed (\d+)", page.get_by_text("Kept 4 of 16").inner_text())[1])
    expected = starter.generate("a fox", seed=seed, varied=True)
    assert pictures == [result.png() for result in expected]
    expect(page.locator("#results .caption-label")).to_have_text(
        [f"score {each.score:.3f} · seed {each.seed}" for each in expected]
    )

    page.locator("#results img").nth(2).click()
    with page.expect_download() as download:
        page.locator("#results").get_by_label("Download").first.click()
    download.value.save_as(tmp_path / "kept.png")
    assert f"Seed: {expected[2].seed}," in Image.open(tmp_path / "kept.png").info["parameters"]
    page.get_by_role("button", name="Reuse").click()
    expect(page.get_by_text(f"one picture with seed {expected[2].seed}")).to_be_visible()

    page.reload()
    expect(page.locator("#history img")).to_have_count(4)
    page.locator("#restore input[type=file]").set_input_files(tmp_path / "kept.png")
    expect(page.get_by_label("Prompt", exact=True)).to_have_value("a fox")
    button(page, "Generate").click()
    assert finished(page, 1) == [pictures[2]]
    expect(page.locator("#history img")).to_have_count(5)
    expect(visit().locator("#history img")).to_have_count(0)


def test_problems_and_notes_are_shown_as_text(visit, tmp_path):
    page = visit()
    button(page, "Generate").click()
    expect(page.get_by_text("The prompt is empty")).to_be_visible()
    fill(page, '<img src=x onerror="window.broken=1"> zorblax ' + "a fox " * 40)
    page.get_by_label("Prompt", exact=True).press("Enter")
    finished(page)
    expect(page.get_by_text(re.compile("was cut.*never learned these words: .*zorblax"))).to_be_visible()
    expect(page.locator("#history .caption-label").first).to_contain_text("<img src=x")
    assert page.evaluate("window.broken") is None
    page.locator("#restore input[type=file]").set_input_files(write(tmp_path, {"bare.png": encoded()}) / "bare.png")
    expect(page.get_by_text("carries no settings")).to_be_visible()


def test_two_people_at_once_each_get_their_own_pictures(visit, starter):
    people = [(visit(), "a sticker", 11), (visit(), "an owl", 500)]
    for page, prompt, seed in people:
        fill(page, prompt, Seed=seed, Candidates=48)
    for page, _, _ in people:
        button(page, "Generate").click()
    shown = [finished(page) for page, _, _ in people]
    assert shown == [
        [result.png() for result in starter.generate(prompt, 4, 48, seed=seed, varied=True)]
        for _, prompt, seed in people
    ]


@pytest.mark.parametrize("ending", ["Stop", "a closed tab"])
def test_pictures_fill_in_and_work_ends_on(visit, server, ending):
    page, before = visit(), set(server.folder.glob("outputs/*.png"))
    fill(page, "a fox", Candidates=256)
    button(page, "Generate").click()
    expect(page.get_by_text("Drawing 256 candidates")).to_be_visible()
    expect(page.locator("#results img")).to_have_count(4)
    if ending == "Stop":
        button(page, "Stop").click()
        expect(page.get_by_text("Stopped.")).to_be_visible()
    else:
        page.close()
    wait_until(lambda: is_idle(server.process))
    assert set(server.folder.glob("outputs/*.png")) == before


def test_clips_play_and_a_task_that_the_model_cannot_do_says_why(visit, starter):
    page = visit()
    page.get_by_role("tab", name="Video").click()
    page.wait_for_timeout(SETTLE)
    page.get_by_label("Clip to draw").fill("a fox moving left")
    button(page, "Make clips").click()
    clips = finished(page, gallery="#video-results")
    seed = int(re.search(r"seed (\d+)", page.locator("#video-results .caption-label").first.inner_text())[1])
    assert clips[0] == starter.generate("a fox moving left", 1, 1, seed=seed, frames=8)[0].encoded("mp4")
    page.wait_for_function("document.querySelector('#video-results video').currentTime > 0.2")
    page.get_by_label("Recolour a clip").click()
    expect(page.get_by_text("cannot redraw or recolour")).to_be_visible()


def test_the_brush_and_the_pad(visit, starter, tmp_path):
    own = starter.generate("a fox", 1, seed=0)[0].image.resize((700, 700))
    own.save(tmp_path / "fox.png")
    page = visit()
    page.get_by_role("tab", name="Edit").click()
    page.locator("#edit-file input[type=file]").set_input_files(tmp_path / "fox.png")
    stroke(page, "#edit-brush")
    button(page, "Edit").click()
    edited = Image.open(io.BytesIO(finished(page, gallery="#edit-results")[0]))
    left, top, right, bottom = ImageChops.difference(edited, own).getbbox()
    assert edited.size == own.size and 100 < left < 350 < right < 600 and 200 < top < bottom < 500

    page = visit()
    page.get_by_role("tab", name="Edit").click()
    page.get_by_role("radio", name="From a sketch").click()
    stroke(page, "#edit-pad")
    button(page, "Edit").click()
    assert "Sketch: " in Image.open(io.BytesIO(finished(page, gallery="#edit-results")[0])).info["parameters"]


def test_the_other_tabs(visit, starter, tmp_path):
    page = visit()
    page.get_by_role("tab", name="Tokenizer").click()
    page.locator("#picture input[type=file]").set_input_files(
        starter.generate("a fox", 1)[0].save(tmp_path / "fox.png")
    )
    expect(page.get_by_text(re.compile(r"128×128 px became 16×16 codes.*PSNR [23]\d"))).to_be_visible()
    expect(page.locator("#through img")).to_have_count(5)
    page.get_by_role("tab", name="Inspect").click()
    page.locator("#inspected input[type=file]").set_input_files(tmp_path / "fox.png")
    expect(page.locator("#said")).to_have_text("Caption: a fox")
    expect(page.locator("#heat .caption-label")).to_have_text(["the picture", "fox"])
    page.get_by_label("Question").fill("<b>how many foxes are there?")
    page.wait_for_timeout(SETTLE)
    button(page, "Inspect").click()
    expect(page.locator("#said")).to_contain_text("Answer: one")
    page.get_by_role("tab", name="Attention").click()
    first = page.locator("#masks img").get_attribute("src")
    assert Image.open(io.BytesIO(httpx.get(first).content)).width > 800
    page.get_by_label("Schedule").click()
    page.get_by_role("option", name="godiva").click()
    expect(page.locator("#masks img")).not_to_have_attribute("src", first)


def test_train_stop_resume_and_draw(visit, shapes):
    page = visit()
    page.get_by_role("tab", name="Train").click()
    page.wait_for_timeout(SETTLE)
    page.get_by_label("Folder of pictures").fill("nowhere")
    page.wait_for_timeout(SETTLE)
    button(page, "Start training").click()
    expect(page.get_by_text("There is no data at")).to_be_visible()
    page.get_by_label("Folder of pictures").fill(f'"{shapes}"')
    page.get_by_label("Minutes").fill("0.25")
    page.wait_for_timeout(SETTLE)
    button(page, "Start training").click()
    expect(page.locator("svg", has_text="tokenizer: loss")).to_be_visible()
    button(page, "Stop training").click()
    expect(page.get_by_text("Start again to resume")).to_be_visible()
    button(page, "Start training").click()
    expect(page.get_by_text("Finished.")).to_be_visible(timeout=90_000)
    expect(page.locator("svg", has_text="generator: loss")).to_be_visible()
    button(page, "Draw with this model").click()
    button(page, "a red square").click()
    expect(page.get_by_label("Prompt", exact=True)).to_have_value("a red square")
    button(page, "Generate").click()
    assert Image.open(io.BytesIO(finished(page)[0])).size == (16, 16)


def test_it_listens_on_loopback_and_serves_only_its_own_files(server):
    assert {each.laddr.ip for each in server.process.net_connections() if each.status == "LISTEN"} == {"127.0.0.1"}
    assert httpx.get(f"{server.url}/config").json()["analytics_enabled"] is False
    for name in (
        "secret.txt",
        server.folder / "secret.txt",
        server.folder / "outputs/private.png",
        "outputs/manifest.jsonl",
        server.url,
    ):
        assert httpx.get(f"{server.url}/gradio_api/file={name}").status_code == 403
    assert httpx.get(server.url, headers={"Host": "elsewhere.example"}).status_code == 403
    assert [is_loopback(host) for host in ("localhost", "::1", "0.0.0.0", "")] == [True, True, False, False]


def test_a_port_in_use_gets_one_line(refused, server):
    assert "choose another --port" in refused("ui", "--port", server.port)


def test_the_queue_is_bounded(server):
    """Last, as it leaves the server busy."""
    events = httpx.get(f"{server.url}/config").json()["dependencies"]
    number = next(event["id"] for event in events if event["api_name"] == "generate")
    request = {"fn_index": number, "data": [0, "starter", "a fox", [], 4, 256, 1, 3, "", 1, 0, 1, 0]}
    with httpx.Client() as client:
        answers = [
            client.post(f"{server.url}/gradio_api/queue/join", json={**request, "session_hash": f"s{place}"})
            for place in range(QUEUE + AT_ONCE + 2)
        ]
    assert [answer.status_code for answer in (answers[0], answers[QUEUE - 1], answers[-1])] == [200, 200, 503]

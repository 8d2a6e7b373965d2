"""`matrix site`: its answers against `lock`'s, and the page in a real browser (skipped without Chromium)."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from urllib.parse import urlencode

import pytest

from lora_env.matrix.judge import Judge
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.stacks.ranking import Ranking
from lora_env.target import Target
from support.driver import A100

CARDS = ("A100", "RTX 5090", "RX 6700 XT")
FIRST = {"gpu": "A100", "platform": "linux-x86_64"}
ODD_NAME = """</script><img src=x> "$(ours)" & 'co'"""


def data_of(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text("utf-8"))[1])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a site")
    filters = ["--python=3.11", "--arch=x86_64", *(f"--gpu={card}" for card in CARDS)]
    command = [sys.executable, "-m", "lora_env", "matrix", "site", ".", *filters]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "index.html"


@pytest.fixture(scope="module")
def browser():
    found = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not found:
        pytest.skip("needs Chromium on PATH, or its path in CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def visit(browser, site):
    """Opens the page. No test may see it make a request, or report an error or a breach of its policy."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    page, trouble = context.new_page(), []
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(str(error)))

    def open_at(path=site, **choices):
        page.goto("about:blank")
        page.goto(f"{path.as_uri()}#{urlencode({**FIRST, **choices})}")
        return page

    yield open_at
    context.close()
    assert trouble == []


def test_its_answers_are_the_order_in_which_lock_tries_the_stacks(site, matrix):
    data, compared = data_of(site), 0
    for platform, by_arch in data["targets"].items():
        os, cpu = platform.split("-")
        for arch, way in ((arch, way) for arch, ways in by_arch.items() for way in ways):
            gpus = (matrix.gpus.find(arch),)
            orders = way["pythons"]["3.11"]["orders"] if way["pythons"] else {"": [None]}
            # The older card has the most stacks, and the other two cover the extras.
            for extras, numbers in list(orders.items())[: 1 if arch == "sm_80" else None]:
                asked = {
                    name: RootRequirement(required=True) for name in ("torch", "torchvision", *extras.split())
                }
                for driver, number in zip((None, *way["drivers"]), numbers, strict=True):
                    target = Target(
                        os=os, arch=cpu, python="3.11", backend=way["backend"], gpus=gpus, driver=driver
                    )
                    fitting = Ranking(Judge(matrix, target), asked).fitting()
                    stated = [] if number is None else [data["stacks"][n]["id"] for n in data["pool"][number]]
                    assert stated == [choice.stack.id for choice in fitting if choice.stack], target
                    compared += len(stated)
    assert compared > 500


def locked_by(page, project):
    """Runs the page's command, and compares the lock with what the page says of it."""
    shutil.rmtree(project.root / "lockfiles", ignore_errors=True)
    program, *arguments = shlex.split(page.text_content("#command"))
    result = project.run(*arguments, "--json")
    assert (program, result.code) == ("lora-env", 0), result.out
    (lock,) = result.json["locks"]
    assert lock["stack"] == page.locator("#stacks :checked").input_value()
    assert (
        page.text_content("#versions dt:text-is('torchvision') + dd")
        == (lock["packages"]["torchvision"].partition("+")[0])
    )
    return lock


def test_the_command_locks_the_stack_that_the_page_shows(visit, project, pypi):
    for name in ("filelock", "fsspec", "jinja2", "networkx", "pillow", "sympy", "typing-extensions"):
        pypi.wheel(name, "80.0")
    page = visit()
    assert locked_by(page, project)["stack"] == "torch2.10.0-cu128-linux-x86_64"
    page.click("#more")
    page.get_by_role("radio", name="2.6.0+cu124").check()
    assert locked_by(page, project)["packages"]["torch"] == "2.6.0"
    page.get_by_role("checkbox", name="xformers").check()
    assert "xformers" in locked_by(page, project)["packages"]
    assert (
        locked_by(visit(gpu="RTX 5090", platform="windows-x86_64", driver="570"), project)["flavour"]
        == "cu128"
    )
    page = visit(gpu="RX 6700 XT", platform="windows-x86_64")
    assert "zluda" in locked_by(page, project)["stack"]
    assert "rocBLAS" in page.text_content("#notes")


def test_a_refusal_is_locks_too_and_offers_a_way_out(visit, project):
    page = visit(gpu="RX 6700 XT", platform="windows-x86_64", extras="xformers")
    assert page.text_content("#verdict").startswith("No stack fits")
    assert not page.is_visible("#command")
    target = ("--gpu", "RX 6700 XT", "--os", "windows", "--python", "3.11")
    assert project.lock("torch", "torchvision", "xformers", *target).code == 1
    page.get_by_role("button", name="Without xformers").click()
    assert "--backend zluda" in page.text_content("#command")


def test_the_grid_shows_where_support_begins(visit):
    page = visit(gpu="RTX 5090")
    titles = [cell.get_attribute("title") for cell in page.locator("#grid .current .filled").all()]
    assert titles[0].startswith("torch 2.7.0 on sm_120: cu128")
    assert page.locator("#grid [data-arch=sm_80] td").first.get_attribute("class").startswith("filled")
    page.get_by_label("System").select_option("Windows")
    assert page.text_content("#grid-title").endswith("on Windows")


def test_it_works_by_keyboard_alone(visit):
    page = visit()

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("Tab")
    page.keyboard.type("5090")
    assert not page.is_visible("#command")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type("GeForce rtx5090")
    press("Tab")
    page.keyboard.type("W")
    press("Tab", "Tab")
    page.keyboard.type("58")
    press("Tab", "Space", "Tab", "Tab", "Enter")
    page.wait_for_selector("#copy:text-is('Copied')")
    assert page.evaluate("navigator.clipboard.readText()") == (
        'lora-env lock torch torchvision xformers --gpu "RTX 5090" --os windows --arch x86_64 '
        "--python 3.11 --driver 580"
    )
    press("Tab", "Enter")
    assert "Source: " in page.inner_text("details")
    press("Tab", "Tab", "ArrowDown", "ArrowDown")
    assert page.locator("#stacks input").nth(2).is_checked()
    assert page.locator("#stacks input:checked:focus").count() == 1
    pinned = page.text_content("#command")
    assert pinned.startswith("lora-env lock torch==")
    page.reload()
    assert page.text_content("#command") == pinned


def test_it_fits_a_phone(visit):
    visit().set_viewport_size({"width": 320, "height": 640})
    page = visit(gpu="RX 6700 XT", platform="windows-x86_64")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    for control in page.locator("#gpu, select:visible, button:visible, #extras label").all():
        box = control.bounding_box()
        assert box["height"] >= 44
        assert 0 <= box["x"] <= box["x"] + box["width"] <= 320
    row = page.locator("#grid .current > *")
    assert 0 <= row.first.bounding_box()["x"] < row.last.bounding_box()["x"] < 320


def test_a_bad_address_falls_back_to_what_there_is(visit):
    page = visit(platform="constructor", python="2.7", backend="x", driver="1", extras="y", stack="z")
    assert re.fullmatch(
        r"lora-env lock torch torchvision --gpu A100 --os \w+ --arch x86_64 --python 3.11",
        page.text_content("#command"),
    )


def test_a_matrixs_text_stays_text(visit, project):
    group = f'[[group]]\narch = "sm_89"\nsource = "ours"\ncards = [{json.dumps(ODD_NAME)}]\n'
    project.write("mine/gpus/ours.toml", f'format = 1\nvendor = "nvidia"\n{group}')
    assert project.run("matrix", "site", "out", "--matrix", "mine", "--gpu", ODD_NAME, *A100[2:]).code == 0
    page = visit(project.root / "out/index.html", gpu=ODD_NAME)
    assert ODD_NAME in page.text_content("#verdict")
    assert page.locator("img").count() == 0
    assert "--gpu sm_89 " in page.text_content("#command")
    assert "--matrix" in page.text_content("#notes")


def test_it_replaces_only_its_own_page_and_writes_the_same_bytes(project):
    small = ("--gpu", "cpu", "--os", "macos", "--python", "3.11")
    assert project.run("matrix", "site", "out", *small, "--json").json["path"] == "out/index.html"
    first = (project.root / "out/index.html").read_bytes()
    assert project.run("matrix", "site", "out", *small).code == 0
    assert (project.root / "out/index.html").read_bytes() == first
    theirs = project.write("docs/index.html", "<h1>Ours</h1>")
    assert [project.run("matrix", "site", path, *small).code for path in ("docs", theirs)] == [2, 2]
    assert theirs.read_text() == "<h1>Ours</h1>"
    assert project.run("matrix", "site", "none", *small, "--python", "3.4", "--json").ids() == {"no-stack"}

"""The page of `matrix site` in a real browser (skipped without Chromium), with every card on it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from urllib.parse import urlencode

import pytest

from lora_env.cli.summary import _driver
from lora_env.lockfile.model import Lock, LockedInputs, LockedPackage
from lora_env.machine.detect import Machine
from lora_env.machine.targets import resolve_target
from lora_env.matrix.judge import Judge
from lora_env.resolve.root_requirements import RootRequirement
from lora_env.resolve.stacks.ranking import Ranking
from lora_env.resolve.zluda import locked_zluda
from lora_env.target import TargetSpec
from support.card_names import CASUAL_NAMES, RARE_NAMES
from support.driver import A100

pytestmark = pytest.mark.slow

FIRST = {"gpu": "A100", "platform": "linux-x86_64"}
WINDOWS = "windows-x86_64"
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
ODD_NAME = """</script><img src=x> "$(ours)" & 'co'"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a site")
    command = [sys.executable, "-m", "lora_env", "matrix", "site", ".", "--python=3.12"]
    actions = {"GITHUB_SERVER_URL": "https://example.org", "GITHUB_REPOSITORY": "some/lora-env"}
    subprocess.run(command, cwd=folder, check=True, capture_output=True, env={**os.environ, **actions})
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
def visit(browser, site, request):
    """Opens the page. No test may see it make a request, or report an error or a breach of its policy."""
    device = getattr(request, "param", {})
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **device)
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
    with_xformers = locked_by(page, project)["packages"]
    assert (with_xformers["torch"], with_xformers["xformers"]) == ("2.6.0", "0.0.29.post3")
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
    target = ("--gpu", "RX 6700 XT", "--os", "windows", "--python", "3.12")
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
    page.keyboard.type("5099")
    assert not page.is_visible("#command")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type("GeForce rtx5090")
    press("Tab")
    page.keyboard.type("W")
    press("Tab", "Tab")
    page.keyboard.type("58")
    press("Tab", "Tab", "Space")
    while not page.locator("#copy:focus").count():
        press("Tab")
    press("Enter")
    page.wait_for_selector("#copy:text-is('Copied')")
    assert page.evaluate("navigator.clipboard.readText()") == (
        'lora-env lock torch torchvision bitsandbytes --gpu "RTX 5090" --os windows --arch x86_64 '
        "--python 3.12 --driver 580"
    )
    press("Tab", "Enter")
    assert "Source: " in page.inner_text("details")
    press("Tab", "Tab", "Tab", "ArrowDown", "ArrowDown")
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
    for control in page.locator("#gpu, #torch, select:visible, #copy, #more, #extras label").all():
        box = control.bounding_box()
        assert box["height"] >= 44
        assert 0 <= box["x"] <= box["x"] + box["width"] <= 320
    row = page.locator("#grid .current > *")
    assert 0 <= row.first.bounding_box()["x"] < row.last.bounding_box()["x"] < 320


def test_a_bad_address_is_named_and_falls_back_to_what_there_is(visit):
    page = visit(platform="constructor", python="2.7", backend="x", driver="1", extras="y", stack="z")
    for value in ("constructor", "2.7", "x", "1", "y", "z"):
        assert f"“{value}”" in page.text_content("#link-notice")
    assert re.fullmatch(
        r"lora-env lock torch torchvision --gpu A100 --os \w+ --arch x86_64 --python 3.12",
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


def in_view(page, selector):
    box = page.locator(selector).bounding_box()
    return box is not None and 0 <= box["y"] < box["y"] + box["height"] <= page.viewport_size["height"]


@pytest.mark.parametrize("os_name", ["linux", "windows"])
def test_page_and_command_agree_on_every_card(visit, matrix, os_name):
    cards = [gpu.name for gpu in matrix.gpus.cards if gpu.vendor != "apple"]
    shown = visit().evaluate(
        """([names, platform]) => names.map((gpu) => {
            const { card, way, chosen } = lookUp({ ...state, gpu, platform });
            return chosen ? [card.argument, way.backend, chosen.id, chosen.needs] : null;
        })""",
        [cards, f"{os_name}-x86_64"],
    )
    asked = {name: RootRequirement(required=True) for name in ("torch", "torchvision")}
    no_gpu_here, best_stacks = Machine("", "", "", (), ()), {}
    for name, answer in zip(cards, shown, strict=True):
        spec = TargetSpec(gpus=(name,), os=os_name, arch="x86_64", python="3.12")
        target = resolve_target(spec, matrix, lambda: no_gpu_here).target
        judge, (gpu,) = Judge(matrix, target), target.gpus
        if (kind := (gpu.arch, matrix.gpus.min_driver(gpu))) not in best_stacks:
            best_stacks[kind] = next((one.stack for one in Ranking(judge, asked).fitting()), None)
        if (stack := best_stacks[kind]) is None:
            assert answer is None, name
            continue
        lock = Lock(
            target=target,
            stack=stack.id,
            flavour=stack.flavour.name,
            inputs=LockedInputs(digest=""),
            packages=(LockedPackage(name="torch", version=stack.build, source=stack.index),),
            zluda=locked_zluda(matrix, target, stack) if target.backend == "zluda" else None,
        )
        assert answer == [name, target.backend, stack.id, _driver(lock, judge)]
    assert sum(map(bool, shown)) > 300


def test_page_and_command_read_every_name_alike(visit, matrix):
    texts = [text for texts in (*CASUAL_NAMES.values(), *RARE_NAMES.values()) for text in texts]
    for gpu in (*matrix.gpus.cards, *matrix.gpus.shared_names):
        last_word = gpu.name.split()[-1]
        texts += [
            gpu.name,
            gpu.arch,
            last_word,
            f"2x {gpu.vendor} {gpu.name} 16GB",
            f"Acme {gpu.name} Ti card",
        ]
    shown = visit().evaluate(
        "texts => texts.map((text) => candidatesFor(text).map(({ name }) => name))", texts
    )
    read = {text: [gpu.name for gpu in matrix.gpus.candidates(text)] for text in texts}
    assert dict(zip(texts, shown, strict=True)) == read


def test_a_radeon_on_windows_is_told_what_to_install_and_of_both_ways(visit):
    page = visit(gpu="RX 6800", platform=WINDOWS)
    assert "HIP SDK 6.2 or 6.4" in page.inner_text("#steps")
    assert all(word in page.inner_text("#backends") for word in ("two ways", "ZLUDA: ", "ROCm: "))
    page.fill("#gpu", "7900xtx")
    assert "--backend rocm" in page.text_content("#command")
    assert "no HIP SDK" in page.inner_text("#steps")
    page.fill("#torch", "2.7")
    assert "--backend zluda" in page.text_content("#command")


def test_an_old_driver_can_be_chosen_and_must_be_updated(visit):
    page = visit(gpu="RTX 5090")
    assert page.text_content("#versions dt:text-is('driver') + dd") == "570+"
    page.get_by_label("NVIDIA driver").select_option("Older than 570")
    assert page.text_content("#verdict") == "Update your NVIDIA driver: the RTX 5090 needs 570 or later"
    page.get_by_role("button", name="With driver 570 or later").click()
    assert page.text_content("#command").endswith("--driver 570")
    assert visit(gpu="RTX 5060", driver="570.86").text_content("#verdict").endswith("570.158.01 or later")


def test_a_card_that_is_unclear_is_asked_for_and_apple_means_macos(visit):
    page = visit()
    page.fill("#gpu", "Apple M2")
    assert "fits: Apple M2, macOS" in page.text_content("#verdict")
    page.fill("#gpu", "RTX 6000")
    page.get_by_role("button", name="RTX 6000 Ada (sm_89)").click()
    assert "fits: RTX 6000 Ada, Linux," in page.text_content("#verdict")
    page.fill("#gpu", "GeForce RTX 4095")
    assert page.locator("#ways-out button").first.text_content() == "RTX 4090"


def test_the_newest_torch_is_shown_with_the_reason_for_another(visit):
    page = visit(gpu="GTX 1080")
    assert re.search(r"newest torch for this card is 2\.14\.1.*2\.7\.1.*on PyPI", page.inner_text("#notes"))
    assert "driver (yours is unknown" not in page.inner_text("#notes")
    page.get_by_role("button", name="Use 2.14.1").click()
    assert "torch==2.14.1+cu126" in page.text_content("#command")


def test_a_pin_stays_while_it_fits(visit):
    page = visit()
    page.locator("#stacks input").first.click()
    assert "torch==2.10.0+cu128" in page.text_content("#command")
    page.fill("#torch", "torch==2.5.1+cu124")
    page.locator("#stacks input").press("Space")
    page.fill("#gpu", "RTX 3060")
    page.get_by_role("checkbox", name="xformers").check()
    assert "torch==2.5.1+cu124 torchvision xformers" in page.text_content("#command")
    page = visit(gpu="RTX 5090", stack="torch2.5.1-cu124-linux-x86_64")
    assert "torch 2.5.1+cu124, does not fit" in page.inner_text("#notes")
    assert "==" not in page.text_content("#command")


def test_the_long_list_keeps_its_header_and_the_focus_in_view(visit):
    page = visit()
    for _ in range(3):
        page.locator("#more").press("Enter")
        assert in_view(page, "#more:focus")
    page.locator("#stacks tbody tr").nth(40).scroll_into_view_if_needed()
    assert in_view(page, "#stacks thead")
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def test_an_untouched_page_can_be_shared_and_says_how_to_install(visit, site):
    page = visit()
    page.goto("about:blank")
    page.goto(site.as_uri())
    assert page.url.endswith("#gpu=RTX+4090&platform=linux-x86_64&python=3.12")
    assert page.text_content("#install") == "pip install git+https://example.org/some/lora-env"


def test_the_grids_builds_are_reached_by_keyboard(visit):
    page = visit(gpu="GTX 1080")
    page.locator("#stacks :checked").focus()
    page.keyboard.press("Tab")
    for key in ("ArrowLeft", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    assert 'torch==2.14.0+cu126 torchvision --gpu "GTX 1080"' in page.text_content("#command")
    assert in_view(page, "#verdict:focus")


@pytest.mark.parametrize("visit", [PHONE], indirect=True)
def test_a_phone_has_labelled_versions_the_answer_in_view_and_a_grid_to_tap(visit):
    page = visit()
    page.fill("#torch", "2.5")
    cell = page.locator("#stacks [data-label=torchvision]").last
    cell.evaluate("cell => cell.scrollIntoView()")
    assert cell.evaluate("cell => getComputedStyle(cell, '::before').content") == '"torchvision"'
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.wait_for_selector("#reminder:has-text('torch 2.5.1+cu124 fits')")
    page.locator("#grid [data-arch=sm_86] button").last.tap()
    page.locator("#builds button").first.tap()
    assert "--gpu sm_86" in page.text_content("#command")
    assert in_view(page, "#verdict")


def test_a_caution_is_shown_for_what_the_command_would_install(visit):
    assert "fp16" not in visit(gpu="RTX 5090").inner_text("#notes")
    assert "only an fp16 and bf16 operator" in visit(gpu="RTX 5090", extras="xformers").inner_text("#notes")
    assert "Turing" in visit(gpu="T4", torch="2.7.1").inner_text("#notes")

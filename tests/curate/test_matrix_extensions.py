"""`matrix add`, `verify`, `lint`, `list` and `site` for the files in `extensions/`."""

import json
import re

import pytest
from werkzeug import Response

from lora_env.curate.lint.run import lint
from lora_env.curate.site.extensions import extension_tables
from lora_env.files import shipped
from lora_env.matrix.load import load_matrix
from lora_env.tables import Table

HEADER = "format = 1\npackage = 'natten'\n"
FILE = "ours/extensions/natten.toml"
NATIVE = "py3-none-manylinux_2_28_x86_64"


def test_add_reads_pypis_wheels_and_a_builders_page_and_verify_notices_a_change(project, index):
    index.wheel("natten", "1.0", ["torch==2.9.1"], tag=NATIVE, files={"natten/_C.so": b"\0libcudart.so.12\0"})
    index.wheel("natten", "1.1", tag=NATIVE, files={"natten/version.py": "__version__ = '1.1+cu130'\n"})
    index.wheel("natten", "1.2")
    served = index.wheel("natten", "1.1+cu128torch2.10", at="built")
    index.wheel("natten", "1.1", at="built")
    index.as_json = False
    path = project.write(
        FILE, f"{HEADER}# Ours.\n[[builder]]\nname = 'shi'\nlisting = '{index.url}/built/natten/'\n"
    )

    assert project.run("matrix", "add", "natten>=1", "--matrix", "ours").code == 0
    data = Table.read(path).data
    assert [(row["versions"], row.get("torch"), row["flavour"]) for row in data["release"]] == [
        ("==1.0", "==2.9.*", "cu12"),
        ("==1.1", None, "cu130"),
    ]
    assert [(row["builder"], row["sha256"]) for row in data["wheel"]] == [("shi", served.sha256)]
    assert "# Ours." in path.read_text()
    assert "nothing changed" in project.run("matrix", "add", "natten", "--matrix", "ours").out
    assert project.run("matrix", "verify", "natten", "--matrix", "ours").code == 0

    served.sha256 = "0" * 64
    path.write_text(path.read_text().replace("cu130", "cu128"))
    result = project.run("matrix", "verify", "natten", "--matrix", "ours", "--json")
    assert (result.code, result.ids()) == (1, {"false-build", "hash-changed"})


def test_add_reads_a_list_of_releases_and_only_warns_if_it_does_not_answer(project, index):
    url = f"{index.url}/v1/natten-1.0%2Bcu128torch2.10-cp312-cp312-win_amd64.whl"
    releases = [{"assets": [{"browser_download_url": url, "digest": f"sha256:{'a' * 64}"}]}]
    path = project.write(FILE, f"{HEADER}[[builder]]\nname = 'shi'\nlisting = '{index.url}/repo/releases'\n")
    result = project.run("matrix", "add", "natten", "--matrix", "ours", "--json")
    assert (result.code, result.ids("warning")) == (0, {"network"})
    index.failures.append(Response(json.dumps(releases)))
    assert project.run("matrix", "add", "natten", "--matrix", "ours").code == 0
    assert [(row["url"], row["sha256"]) for row in Table.read(path).data["wheel"]] == [(url, "a" * 64)]


@pytest.mark.skipif("sys.platform != 'linux' or platform.machine() != 'x86_64'")
def test_an_install_is_recorded_only_if_the_import_works(project, pypi):
    pypi.wheel("natten", "1.0")
    pypi.wheel("natten", "2.0", files={"natten/__init__.py": "raise OSError('undefined symbol')"})
    path = project.write(FILE, HEADER)
    result = project.run(
        "matrix",
        "verify",
        "natten==1.0",
        "natten==2.0",
        "torch==2.10.0",
        "--pypi-only",
        "--install",
        "--matrix",
        "ours",
    )
    assert result.code == 1
    assert "undefined symbol" in result.out + result.err
    assert [(run["stack"], run["version"]) for run in Table.read(path).data["run"]] == [
        ("torch2.10.0-cu128-linux-x86_64", "1.0")
    ]


def test_lint_finds_each_kind_of_mistake(tmp_path):
    wheel = "[[wheel]]\nurl = 'https://example.org/{}-py3-none-any.whl'\nbuilder = 'x'\nsource = 'a page'\n"
    files = {
        "natten": HEADER
        + "[[release]]\ntorch = '<2,>3'\nindex = 'nowhere'\nsource = 'a page'\n"
        + "".join(
            map(wheel.format, ("other-1.0+cu128", "natten-1.0", "natten-1.0+cu128", "natten-1.0%2Bcu128"))
        ),
        "misnamed": HEADER,
        "unsourced": "format = 1\npackage = 'unsourced'\n[[release]]\ntorch = '==2.9.*'\n",
    }
    (tmp_path / "extensions").mkdir()
    for name, text in files.items():
        (tmp_path / f"extensions/{name}.toml").write_text(text)
    faults = lint([shipped("matrices"), tmp_path]).faults
    assert sorted((fault.place.path.stem, fault.key, fault.place.number) for fault in faults) == [
        ("misnamed", "package", 0),
        ("natten", "index", 1),
        ("natten", "torch", 1),
        *(("natten", "url", number) for number in (1, 2, 4)),
        ("unsourced", "source", 1),
    ]


def test_list_shows_the_stacks_that_have_a_build(project):
    target = ("--gpu", "a100", "--os", "linux", "--arch", "x86_64", "--python", "3.12", "--json")
    stacks = project.run("matrix", "list", "flash-attn", "torchcodec", *target).json["stacks"]
    offers = {stack["id"].removesuffix("-linux-x86_64"): stack["fits"]["extensions"] for stack in stacks}
    assert offers["torch2.10.0-cu128"]["flash-attn"] == "2.8.1"
    assert offers["torch2.10.0-cu128"]["torchcodec"].startswith("0.10.*")
    assert re.fullmatch(r"2\.8\.3 \(--trust \S+\)", offers["torch2.11.0-cu128"]["flash-attn"])
    assert "torch2.3.1-cu118" not in offers


def test_the_sites_tables_keep_the_files_text_as_text(tmp_path):
    (tmp_path / "extensions").mkdir()
    run = "[[run]]\nstack = '<script>'\nversion = '1'\npython = '3.12'\n"
    run += "imported = 'natten'\ndate = '2026-01-01'\n"
    (tmp_path / "extensions/natten.toml").write_text(HEADER + run)
    html = extension_tables(load_matrix([tmp_path]))
    assert "&lt;script&gt;" in html and "<script>" not in html
    assert "<td>2.8.3</td><td>win_amd64</td><td>2.9.*</td><td>CUDA 12.8</td><td>--trust kingbri1</td>" in html

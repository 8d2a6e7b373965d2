from __future__ import annotations

from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from lora_env.errors import UsageError
from lora_env.files import shipped
from lora_env.matrix.gpus import GpuTable, load_gpus
from lora_env.tables import Table
from lora_env.target import Gpu
from support.card_names import CASUAL_NAMES, RARE_NAMES

TABLE = load_gpus([shipped("matrices")])


def with_overlay(folder: Path, text: str) -> GpuTable:
    (folder / "gpus").mkdir()
    (folder / "gpus" / "mine.toml").write_text(f'format = 1\nvendor = "nvidia"\n{text}', encoding="utf-8")
    return load_gpus([shipped("matrices"), folder])


def refusal(text: str) -> str:
    assert TABLE.match(text) is None
    with pytest.raises(UsageError) as caught:
        TABLE.find(text)
    assert caught.value.findings[0].id == "unknown-gpu"
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "arch", "spellings"),
    [
        ("A100", "sm_80", ["a100", "A100-SXM4-80GB", "NVIDIA A100 80GB PCIe", "A100-SXM4-40GB MIG 1g.5gb"]),
        ("RTX 4090", "sm_89", ["4090", "NVIDIA GeForce RTX 4090", "rtx-4090", "rtx4090", " RTX_4090 "]),
        ("RTX 4090 D", "sm_89", ["4090d"]),
        ("RTX 4070 Ti SUPER", "sm_89", ["4070tisuper"]),
        ("RTX 3060 Ti", "sm_86", ["3060ti"]),
        ("RTX 3060", "sm_86", ["RTX 3060 Laptop GPU", "3060 12 GB"]),
        ("RTX 3050 A", "sm_89", ["NVIDIA GeForce RTX 3050 A Laptop GPU"]),
        ("RTX 2050", "sm_86", ["2050"]),
        ("RTX 2080 SUPER", "sm_75", ["GeForce RTX 2080 Super with Max-Q Design"]),
        ("RTX 5090", "sm_120", ["5090"]),
        ("GTX 1080", "sm_61", ["GTX 1080"]),
        ("T4", "sm_75", ["Tesla T4"]),
        ("V100", "sm_70", ["v100", "Tesla V100-SXM2-16GB"]),
        ("K80", "sm_37", ["Tesla K80"]),
        ("A10", "sm_86", ["NVIDIA A10-24Q"]),
        ("A10G", "sm_86", ["NVIDIA A10G"]),
        ("A40", "sm_86", ["a40"]),
        ("H100", "sm_90", ["NVIDIA H100 80GB HBM3"]),
        ("B300", "sm_103", ["NVIDIA B300 SXM6 AC"]),
        ("GB10", "sm_121", ["DGX Spark"]),
        ("RTX 6000 Ada", "sm_89", ["RTX 6000 Ada Generation", "6000ada"]),
        ("Quadro RTX 6000", "sm_75", ["quadro-rtx-6000"]),
        ("RTX A6000", "sm_86", ["a6000"]),
        ("RTX PRO 6000 Blackwell", "sm_120", ["RTX PRO 6000", "RTX PRO 6000 Blackwell Server Edition"]),
        ("TITAN X Pascal", "sm_61", ["NVIDIA TITAN X (Pascal)"]),
        ("sm_89", "sm_89", ["sm_89", "sm89", "SM-89"]),
        ("sm_130", "sm_130", ["sm_130"]),
        ("gfx1100", "gfx1100", ["gfx1100"]),
        ("gfx90a", "gfx90a", ["GFX90A"]),
        ("RX 7900 XTX", "gfx1100", ["7900xtx", "AMD Radeon RX 7900 XTX"]),
        ("RX 6800", "gfx1030", ["AMD Radeon(TM) RX 6800"]),
        ("RX 6800M", "gfx1031", ["6800m"]),
        ("RX 6750 GRE 10GB", "gfx1032", ["AMD Radeon RX 6750 GRE 10GB"]),
        ("RX 6750 GRE 12GB", "gfx1031", ["6750 gre 12 gb"]),
        ("RX 580", "gfx803", ["Radeon RX 580 Series"]),
        ("Radeon 780M", "gfx1103", ["AMD Radeon™ 780M Graphics"]),
        ("MI300X", "gfx942", ["mi300x", "AMD Instinct MI300X VF"]),
        ("Arc B580", "bmg", ["b580"]),
        ("Arc A770", "dg2", ["Intel(R) Arc(TM) A770 Graphics"]),
        ("Arc Pro A40", "dg2", ["Intel A40"]),
        ("Arc 140V", "lnl", ["Intel(R) Arc(TM) 140V GPU (16GB)"]),
        ("bmg", "bmg", ["bmg"]),
        ("Apple M2", "apple-silicon", ["m2"]),
        ("Apple M4", "apple-silicon", ["m4"]),
        ("Apple M3 Max", "apple-silicon", ["m3max"]),
        ("apple-silicon", "apple-silicon", ["Apple Silicon"]),
    ],
)
def test_names_as_people_and_drivers_write_them(name: str, arch: str, spellings: list[str]) -> None:
    assert {(gpu.name, gpu.arch) for gpu in map(TABLE.find, [name, *spellings])} == {(name, arch)}


def test_every_card_is_found_by_its_name_and_shares_its_architectures_vendor() -> None:
    for gpu in TABLE.cards:
        assert TABLE.find(gpu.name) == gpu
        assert TABLE.find(f"{gpu.vendor} {gpu.name}") == gpu
        assert TABLE.find(gpu.arch) == Gpu(gpu.arch, gpu.vendor, gpu.arch)


def test_no_shipped_card_replaces_another() -> None:
    listed = [
        name
        for path in (shipped("matrices") / "gpus").glob("*.toml")
        for group in Table.read(path).tables("group")
        for name in (*group.texts("cards"), *group.table("pci").data)
        if name != group.text("arch")
    ]
    assert sorted(listed) == sorted(gpu.name for gpu in TABLE.cards)


@pytest.mark.parametrize(
    "text",
    [
        *("RTX 4095", "GTX 4090", "RX 4090", "AMD RTX 4090", "RTX 4090 Ti", "A10 0", "GTX 580", "Tesla M4"),
        *("RX 6800 Mobile", "AMD Radeon(TM) Graphics", "Intel(R) Arc(TM) Graphics", "Quadro 6000"),
        *("RX 6750 GRE", "", "nvidia", "rtx", "80GB", "sm_8", "sm_890", "gfx11", "cpu", "显卡 4090"),
        *("12.8", "4090s", "MSI RTX 4090 Ti Gaming X", "Radeon RX 6800 laptop 12GB", "Ryzen 5 5600"),
        *("Samsung M.2 SSD", "Quadro M4000M", "RTX 4090 " * 50),
    ],
)
def test_nothing_is_guessed(text: str) -> None:
    assert refusal(text).startswith("unknown GPU")


def test_an_unknown_name_gets_the_closest_ones() -> None:
    assert "RTX 4090" in refusal("NVIDIA GeForce RTX 4095")
    assert "RX 7900 XTX" in refusal("7900xxt")


def test_a_name_shared_by_architectures_lists_them() -> None:
    message = refusal("RTX 6000")
    for candidate in ("Quadro RTX 6000 (sm_75)", "RTX 6000 Ada (sm_89)", "RTX PRO 6000 Blackwell (sm_120)"):
        assert candidate in message
    assert "GTX TITAN X (sm_52)" in refusal("titan x")
    assert "Radeon 840M (gfx1152), Radeon 840M (gfx1153)" in refusal("Radeon 840M")
    for text in ("840m", "AMD Radeon 820M", "Radeon 610M", "PNY RTX 6000 card", "RTX 3090 and RTX 4090"):
        assert "could be more than one GPU" in refusal(text)


@pytest.mark.parametrize(("name", "spellings"), CASUAL_NAMES.items())
def test_shorthand_counts_and_shops_titles(name, spellings):
    assert {text: TABLE.find(text).name for text in spellings} == dict.fromkeys(spellings, name)


@pytest.mark.parametrize(("arch", "names"), RARE_NAMES.items())
def test_the_names_in_the_vendors_lists(arch, names):
    assert {name: TABLE.find(name).arch for name in names} == dict.fromkeys(names, arch)


def test_late_cards_need_later_drivers_than_their_architecture():
    names = ("5090", "5060", "RTX 5050 Laptop GPU", "RTX 5090 D v2", "gb10")
    drivers = [TABLE.min_driver(TABLE.find(name)) for name in names]
    assert drivers == ["570", "570.158.01", "570.172.08", "580.82.07", "580"]


def test_a_shared_name_is_told_apart_by_its_pci_id():
    assert [TABLE.by_pci_id("amd", device).arch for device in (0x1114, 0x1902)] == ["gfx1152", "gfx1153"]
    assert TABLE.argument_for(Gpu("Radeon 840M", "amd", "gfx1152")) == "gfx1152"


def test_facts_hold_for_a_card_and_for_its_bare_architecture() -> None:
    find = TABLE.find
    drivers = [TABLE.min_driver(find(name)) for name in ("5090", "sm_120", "b300", "a100")]
    assert drivers == ["570", "570", "580", None]
    assert TABLE.hsa_override(find("RX 6700 XT")) == ("gfx1030", "10.3.0")
    assert TABLE.hsa_override(find("RX 6800")) is None
    assert TABLE.is_integrated(find("780m")) and TABLE.is_integrated(find("gfx1103"))
    assert not TABLE.is_integrated(find("7900xtx"))
    assert TABLE.by_pci_id("intel", 0xE20B) == find("Arc B580")
    assert TABLE.by_pci_id("amd", 0xE20B) is None


def test_an_overlay_adds_and_replaces_cards_and_keeps_the_facts(tmp_path: Path) -> None:
    table = with_overlay(
        tmp_path, '[[group]]\narch = "sm_120"\nsource = "mine"\ncards = ["RTX 5095", "a100"]'
    )
    assert table.find("GeForce 5095") == Gpu("RTX 5095", "nvidia", "sm_120")
    assert table.find("A100-SXM4-80GB").arch == "sm_120"
    assert table.min_driver(table.find("5095")) == "570"
    assert len(table.cards) == len(TABLE.cards) + 1


def test_a_matrix_folder_needs_no_gpus(tmp_path: Path) -> None:
    assert load_gpus([shipped("matrices"), tmp_path]).cards == TABLE.cards


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('noise = ["("]', "not a regular expression"),
        ('[[group]]\narch = "sm_89"', "`source` is missing"),
        ('[[group]]\narch = "gfx1100"\nsource = "s"', "should look like sm_89"),
        ('[[group]]\narch = "sm_89"\nsource = "s"\ncard = ["X1"]', "did you mean `cards`"),
        ('[[group]]\narch = "sm_89"\nsource = "s"\ncards = ["-"]', "not a name"),
        ('[[group]]\narch = "sm_89"\nsource = "s"\naliases.X1 = ["X2"]', "`X1` is not a card"),
        ('[[group]]\narch = "sm_89"\nsource = "s"\npci.X1 = ["xyz"]', "should look like 56a0"),
        ('[[group]]\narch = "sm_89"\nsource = "s"\nmin_driver = {version = "r5", source = "s"}', "like 570"),
    ],
)
def test_a_bad_file_is_reported_with_its_name(tmp_path: Path, text: str, problem: str) -> None:
    with pytest.raises(UsageError, match=rf"mine\.toml.*{problem}"):
        with_overlay(tmp_path, text)


WORDS = sorted({word for gpu in TABLE.cards for word in gpu.name.split()} | {"sm_", "gfx", "80GB", "(TM)"})


@seed(2)
@settings(max_examples=200, deadline=None, database=None)
@given(st.text() | st.lists(st.sampled_from(WORDS), max_size=4).map(" ".join))
def test_any_text_is_a_gpu_or_a_usage_error(text: str) -> None:
    try:
        gpu = TABLE.find(text)
    except UsageError:
        assert TABLE.match(text) is None
    else:
        assert TABLE.find(gpu.name) == gpu

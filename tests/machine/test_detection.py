"""Detection against made-up machines. The samples follow the vendors' formats; none is a capture."""

from __future__ import annotations

import json
import os
import platform
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from lora_env.files import shipped
from lora_env.machine import host
from lora_env.machine.detect import DetectedGpu, Machine, detect
from lora_env.machine.system import System
from lora_env.machine.tools import Output, run_tool
from lora_env.matrix.gpus import load_gpus
from lora_env.target import OSES, Gpu
from lora_env.values import field

TABLE = load_gpus([shipped("matrices")])
RTX_4090 = "0, GPU-aaaa1111, 550.54.14, 24564, 8.9, NVIDIA GeForce RTX 4090\n"
A100 = "1, GPU-aaaa2222, 550.54.14, 81920, 8.0, NVIDIA A100-SXM4-80GB\n"
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"


class Fake(System, dict=True):
    """Its tools are the first words of `answers`; a run gets the first answer whose words it holds."""

    answers: dict[str, str | Output] = field(default_factory=dict)
    display_class: list[dict[str, object]] = field(default_factory=list)
    ran: list[str] = field(default_factory=list)

    def tool(self, name: str, *folders: Path) -> str | None:
        return name if any(key.split()[0] == name for key in self.answers) else None

    def run(self, *command: str, unset: tuple[str, ...] = ()) -> Output:
        self.ran.append(command[0])
        answer = next(
            answer
            for key, answer in self.answers.items()
            if all(word in " ".join(command) for word in key.split())
        )
        return Output(answer) if isinstance(answer, str) else answer

    def registry(self, key: str, names: Sequence[str]) -> list[dict[str, object]]:
        return self.display_class

    def write(self, path: str, text: str = "") -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text, encoding="utf-8")

    def add_kfd_node(self, node: int, version: int, pci_id: int, *, given: bool = True) -> None:
        nodes = "sys/class/kfd/kfd/topology/nodes"
        self.write("dev/kfd")
        self.write(f"{nodes}/0/properties", "cpu_cores_count 16\nsimd_count 0\ngfx_target_version 0\n")
        self.write(
            f"{nodes}/{node}/properties",
            f"simd_count 192\ngfx_target_version {version}\nvendor_id 4098\ndevice_id {pci_id}\n"
            f"drm_render_minor {127 + node}\nunique_id {0xABC0 + node << 48}\n",
        )
        self.write(f"{nodes}/{node}/mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {16 << 30}\n")
        if given:
            self.write(f"dev/dri/renderD{127 + node}")

    def add_intel(self, minor: int, pci_id: str, slot: str) -> None:
        self.write(f"dev/dri/renderD{minor}")
        facts = f"DRIVER=xe\nPCI_CLASS=30000\nPCI_ID=8086:{pci_id}\nPCI_SLOT_NAME={slot}\n"
        self.write(f"sys/class/drm/renderD{minor}/device/uevent", facts)

    def add_adapter(self, ids: str, name: str, memory: object = None, *, present: bool = True) -> None:
        self.os = "windows"
        self.display_class.append(
            {
                "DriverDesc": name,
                "MatchingDeviceId": f"pci\\{ids.lower()}",
                "HardwareInformation.qwMemorySize": memory,
            }
        )
        line = f"PCI\\{ids}&SUBSYS_00000000&REV_C1\\6&1A2B&0&0008 {name}\r\n" if present else ""
        self.answers["powershell"] = f"{self.answers.get('powershell', '')}{line}"


@pytest.fixture
def pc(tmp_path: Path) -> Fake:
    return Fake("linux", "x86_64", {}, tmp_path)


def usable(system: System) -> list[str]:
    return [found.gpu.name for found in detect(TABLE, system).usable]


def warning(machine: Machine) -> str:
    (finding,) = machine.findings
    assert (finding.id, finding.severity) == ("detection-failed", "warning")
    assert finding.fix
    return finding.message


@pytest.mark.parametrize("os_name", OSES)
def test_a_machine_with_no_gpu_is_silent(pc: Fake, os_name: str) -> None:
    pc.os = os_name
    machine = detect(TABLE, pc)
    assert (machine.gpus, machine.usable, machine.driver, machine.findings) == ((), (), None, ())


@pytest.mark.parametrize(
    "text",
    [
        RTX_4090,
        "index, uuid, driver_version, memory.total [MiB], compute_cap, name\r\n"
        "0, GPU-aaaa1111, 550.54.14, 24564 MiB, 8.9, NVIDIA GeForce RTX 4090\r\n\r\n",
        RTX_4090.replace("8.9", "[N/A]") + "WARNING: infoROM is corrupted at gpu 0000:01:00.0\n",
    ],
)
def test_nvidia_smi_in_each_form(pc: Fake, text: str) -> None:
    pc.answers["nvidia-smi"] = text
    machine = detect(TABLE, pc)
    assert machine.gpus == (DetectedGpu(Gpu("RTX 4090", "nvidia", "sm_89"), 0, 24564, "550.54.14", False),)
    assert (machine.driver, machine.findings) == ("550.54.14", ())
    assert json.loads(json.dumps(machine.as_json()))["gpus"][0]["usable"] is True


@pytest.mark.parametrize("name", ["NVIDIA Future, Inc. 9000", "NVIDIA GeForce RTX 4090"])
def test_the_drivers_architecture_wins(pc: Fake, name: str) -> None:
    pc.answers["nvidia-smi"] = f"0, GPU-a, [N/A], [N/A], 13.0, {name}"
    assert detect(TABLE, pc).usable == (DetectedGpu(Gpu(name, "nvidia", "sm_130"), 0, None, None, False),)


def test_an_old_driver_is_asked_without_compute_cap(pc: Fake) -> None:
    pc.answers = {
        "nvidia-smi compute_cap": Output(
            'Field "compute_cap" is not a valid field to query.', "exited with code 2"
        ),
        "nvidia-smi": "0, GPU-a, 470.82.01, 16160, Tesla V100-SXM2-16GB\n1, GPU-b, 470.82.01, 2001, NVS 510",
    }
    machine = detect(TABLE, pc)
    assert [found.gpu.arch for found in machine.gpus] == ["sm_70"]
    assert warning(machine) == "found NVS 510, but not its architecture"


def test_a_lost_card_does_not_hide_the_others(pc: Fake) -> None:
    lost = "Unable to determine the device handle for GPU0000:02:00.0: Unknown Error"
    pc.answers["nvidia-smi"] = Output(RTX_4090 + lost, "exited with code 255")
    assert usable(pc) == ["RTX 4090"]
    assert lost in warning(detect(TABLE, pc))


@pytest.mark.parametrize("text", ["", "No devices were found", MISMATCH])
def test_an_error_with_exit_code_zero_is_still_a_warning(pc: Fake, text: str) -> None:
    pc.answers["nvidia-smi"] = text
    assert text in warning(detect(TABLE, pc))


@pytest.mark.parametrize(
    ("value", "indexes"),
    [
        *[("1", [1]), ("1, 0", [1, 0]), ("0,0", [0]), ("0,-1,1", [0]), ("GPU-aaaa2", [1])],
        *[("", []), ("-1", []), ("2", []), ("NoDevFiles", []), ("GPU-aaaa", [])],
        *[("MIG-cccc", [1]), ("MIG-GPU-aaaa2222/7/0", [1]), ("MIG-dddd", [])],
    ],
)
def test_cuda_visible_devices(pc: Fake, value: str, indexes: list[int]) -> None:
    pc.environ = {"CUDA_VISIBLE_DEVICES": value, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    pc.answers = {
        "nvidia-smi -L": "GPU 0: NVIDIA GeForce RTX 4090 (UUID: GPU-aaaa1111)\n"
        "GPU 1: NVIDIA A100-SXM4-80GB (UUID: GPU-aaaa2222)\n  MIG 1g.10gb Device 0: (UUID: MIG-cccc3333)\n",
        "nvidia-smi": RTX_4090 + A100,
    }
    machine = detect(TABLE, pc)
    assert [found.index for found in machine.usable] == indexes
    assert [finding.id for finding in machine.findings] == ([] if indexes else ["gpu-hidden"])
    assert all((found.memory_mib is None) == value.startswith("MIG") for found in machine.gpus)


def test_an_index_among_unlike_cards_gets_a_note(pc: Fake) -> None:
    pc.environ, pc.answers = {"CUDA_VISIBLE_DEVICES": "1"}, {"nvidia-smi": RTX_4090 + A100}
    assert [finding.id for finding in detect(TABLE, pc).findings] == ["gpu-order"]


def test_a_container_without_nvidia_smi_has_only_the_cards_it_was_given(pc: Fake) -> None:
    version = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05  Sat Aug 19 01:15:15 UTC 2023\n"
    pc.write("proc/driver/nvidia/version", version)
    for minor, model in enumerate(["NVIDIA L4", "Tesla T4"]):
        pc.write(
            f"proc/driver/nvidia/gpus/{minor}/information", f"Model: \t\t {model}\nDevice Minor: \t {minor}\n"
        )
    assert usable(pc) == []
    pc.write("dev/nvidia1")
    assert (usable(pc), detect(TABLE, pc).driver) == (["T4"], "535.104.05")


@pytest.mark.parametrize(("version", "arch"), [(90010, "gfx90a"), (100301, "gfx1031"), (130000, "gfx1300")])
def test_kfd_gives_the_architecture(pc: Fake, version: int, arch: str) -> None:
    pc.add_kfd_node(1, version, 0x1234)
    assert detect(TABLE, pc).usable == (DetectedGpu(Gpu(arch, "amd", arch), 0, 16384, None, False),)


def test_a_radeon_is_named_by_its_revision_and_beats_the_processors_gpu(pc: Fake) -> None:
    pc.add_kfd_node(1, 110003, 0x15BF)
    pc.add_kfd_node(2, 110000, 0x744C)
    pc.add_kfd_node(3, 90402, 0x74A1, given=False)
    pc.write("sys/class/drm/renderD129/device/revision", "0xcc\n")
    pc.write(
        "usr/share/libdrm/amdgpu.ids",
        "744C,\tC8,\tAMD Radeon RX 7900 XTX\n744C,\tCC,\tAMD Radeon RX 7900 XT\n",
    )
    assert [found.integrated for found in detect(TABLE, pc).gpus] == [True, False]
    assert usable(pc) == ["RX 7900 XT"]


@pytest.mark.parametrize(
    ("environ", "archs"),
    [
        ({}, ["gfx1030", "gfx1100", "gfx1201"]),
        ({"ROCR_VISIBLE_DEVICES": "2,1", "HIP_VISIBLE_DEVICES": "0"}, ["gfx1201"]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-ABC2000000000000"}, ["gfx1100"]),
        ({"HIP_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "0"}, ["gfx1100"]),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, []),
    ],
)
def test_amds_visibility_variables(pc: Fake, environ: dict[str, str], archs: list[str]) -> None:
    for node, version in ((1, 100300), (2, 110000), (10, 120001)):
        pc.add_kfd_node(node, version, 0x1234)
    pc.environ = environ
    assert usable(pc) == archs


def test_a_kfd_that_the_user_may_not_open(pc: Fake, monkeypatch: pytest.MonkeyPatch) -> None:
    pc.add_kfd_node(1, 110000, 0x744C)
    monkeypatch.setattr(pc, "may_use", lambda path: False)
    assert "/dev/kfd" in warning(detect(TABLE, pc))


ROCMINFO = """\
WSL environment detected.
==========
HSA Agents
==========
*******
Agent 1
*******
  Name:                    AMD Ryzen 7 5800X 8-Core Processor
  Device Type:             CPU
*******
Agent 2
*******
  Name:                    gfx1100
  Uuid:                    GPU-XX
  Marketing Name:          AMD Radeon RX 7900 XTX
  Device Type:             GPU
  Chip ID:                 29772(0x744c)
  Cacheline Size:          64(0x40)
  Pool Info:
    Pool 1
      Segment:                 GLOBAL; FLAGS: COARSE GRAINED
      Size:                    25165824(0x1800000) KB
    Pool 2
      Segment:                 GROUP
      Size:                    64(0x40) KB
  ISA Info:
    ISA 1
      Name:                    amdgcn-amd-amdhsa--gfx1100
*** Done ***
"""


def test_rocminfo_serves_wsl(pc: Fake) -> None:
    pc.answers["rocminfo"] = ROCMINFO
    assert detect(TABLE, pc).gpus == (
        DetectedGpu(Gpu("RX 7900 XTX", "amd", "gfx1100"), 0, 24576, None, False),
    )


def test_rocminfo_without_a_driver(pc: Fake) -> None:
    said = "ROCk module is NOT loaded, possibly no GPU devices"
    pc.answers["rocminfo"] = Output(f"\x1b[31m{said}\x1b[0m\n", "exited with code 1")
    assert warning(detect(TABLE, pc)) == f"rocminfo exited with code 1: {said}"


def test_intel_on_linux(pc: Fake) -> None:
    pc.add_intel(128, "A780", "0000:00:02.0")
    assert detect(TABLE, pc).gpus == detect(TABLE, pc).findings == ()
    pc.add_intel(128, "7D55", "0000:00:02.0")
    assert usable(pc) == ["Meteor Lake Arc"]
    pc.add_intel(129, "E20B", "0000:03:00.0")
    pc.add_intel(130, "FFF0", "0000:04:00.0")
    assert usable(pc) == ["Arc B580"]
    assert "fff0" in warning(detect(TABLE, pc))


def test_which_gpus_a_lock_serves(pc: Fake) -> None:
    pc.add_kfd_node(1, 100306, 0x164E)
    pc.answers["nvidia-smi"] = "0, GPU-a, 470.82.01, 2001, 3.5, NVIDIA GeForce GT 710"
    assert (len(detect(TABLE, pc).gpus), usable(pc), detect(TABLE, pc).driver) == (2, [], None)
    pc.add_kfd_node(1, 110501, 0x1586)
    assert usable(pc) == ["Strix Halo"]
    pc.add_intel(130, "56A0", "0000:03:00.0")
    assert usable(pc) == ["Arc A770"]
    pc.answers["nvidia-smi"] = RTX_4090 + A100
    assert usable(pc) == ["RTX 4090", "A100"]


@pytest.mark.parametrize("memory", [16 << 30, (16 << 30).to_bytes(8, "little")])
def test_windows_lists_the_cards_that_are_present(pc: Fake, memory: object) -> None:
    pc.add_adapter("VEN_1002&DEV_67DF", "Radeon RX 580 Series", 8 << 30, present=False)
    pc.add_adapter("VEN_1002&DEV_164E", "AMD Radeon(TM) Graphics")
    pc.add_adapter("VEN_1002&DEV_73BF", "AMD Radeon RX 6800", memory)
    pc.add_adapter("VEN_8086&DEV_E20B", "Intel(R) Arc(TM) B580 Graphics")
    machine = detect(TABLE, pc)
    assert [found.gpu.arch for found in machine.gpus] == ["gfx1036", "gfx1030", "bmg"]
    assert machine.usable == (DetectedGpu(Gpu("RX 6800", "amd", "gfx1030"), 1, 16384, None, False),)
    pc.environ = {"HIP_VISIBLE_DEVICES": "0"}
    assert usable(pc) == ["RX 6800"]
    pc.environ = {"HIP_VISIBLE_DEVICES": "-1"}
    assert usable(pc) == ["Arc B580"]


def test_powershell_is_not_started_for_an_office_pc(pc: Fake) -> None:
    pc.add_adapter("VEN_8086&DEV_A780", "Intel(R) UHD Graphics 770")
    assert (detect(TABLE, pc).gpus, pc.ran) == ((), [])


def test_the_registry_stands_in_when_powershell_fails(pc: Fake) -> None:
    pc.add_adapter("VEN_8086&DEV_7D55", "Intel(R) Arc(TM) Graphics")
    pc.answers["powershell"] = Output("Get-CimInstance : Access denied", "exited with code 1")
    assert usable(pc) == ["Meteor Lake Arc"]
    assert "Access denied" in warning(detect(TABLE, pc))


@pytest.mark.parametrize(
    ("brand", "name"),
    [
        ("Apple M3 Max", "Apple M3 Max"),
        ("Apple M99", "Apple M99"),
        ("VirtualApple @ 2.50GHz", "apple-silicon"),
    ],
)
def test_apple(pc: Fake, brand: str, name: str) -> None:
    pc.os, pc.arch = "macos", "arm64"
    pc.answers["sysctl"] = f"machdep.cpu.brand_string: {brand}\nhw.memsize: {36 << 30}\n"
    assert detect(TABLE, pc).usable == (
        DetectedGpu(Gpu(name, "apple", "apple-silicon"), 0, 36864, None, True),
    )


@seed(3)
@settings(max_examples=150, deadline=None, database=None)
@given(
    st.sampled_from(OSES), st.sampled_from([RTX_4090, ROCMINFO]), st.integers(0, 600), st.text(), st.text()
)
def test_no_output_makes_detection_raise(os_name: str, sample: str, cut: int, junk: str, wanted: str) -> None:
    text = sample[:cut] + junk + sample[cut:]
    answers = dict.fromkeys(("nvidia-smi", "rocminfo", "sysctl"), text)
    system = Fake(os_name, "arm64", {"CUDA_VISIBLE_DEVICES": f"0,{wanted}"}, Path(__file__), answers=answers)
    machine = detect(TABLE, system)
    assert all(finding.severity != "error" for finding in machine.findings)
    assert set(machine.usable) <= set(machine.gpus)


def with_program(root: Path, name: str, code: str, folder: str = "bin") -> System:
    """A machine on which `name` is a real program. Only `bin` is on its PATH."""
    place = root / folder
    place.mkdir(parents=True)
    script = place / "program.py"
    script.write_text(f"import os, sys, time\n{code}\n", encoding="utf-8")
    if sys.platform == "win32":
        (place / f"{name}.bat").write_text('@"%TESTS_PYTHON%" "%~dp0program.py" %*\n')
    else:
        (place / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" "{script}" "$@"\n')
        (place / name).chmod(0o755)
    environ = {name: value for name, value in os.environ.items() if "_VISIBLE_DEVICES" not in name}
    return System("linux", "x86_64", {**environ, "PATH": str(root / "bin")}, root)


@pytest.mark.parametrize("folder", ["bin", "usr/lib/wsl/lib"])
def test_a_real_program_is_found_and_run(tmp_path: Path, folder: str) -> None:
    code = f"assert sys.argv[1].startswith('--query-gpu=')\nprint({RTX_4090!r})"
    assert usable(with_program(tmp_path, "nvidia-smi", code, folder)) == ["RTX 4090"]


def test_a_real_program_that_fails(tmp_path: Path) -> None:
    code = f"print({MISMATCH!r}, file=sys.stderr)\nsys.exit(18)"
    machine = detect(TABLE, with_program(tmp_path, "nvidia-smi", code))
    assert warning(machine) == f"nvidia-smi exited with code 18: {MISMATCH}"
    assert "still loaded" in machine.findings[0].fix


def test_a_real_program_that_hangs(tmp_path: Path) -> None:
    system = with_program(tmp_path, "nvidia-smi", "time.sleep(20)")
    system.seconds = 0.5
    start = time.monotonic()
    assert warning(detect(TABLE, system)) == "nvidia-smi did not answer within 0.5 s"
    assert time.monotonic() - start < 10


def test_rocminfo_does_not_see_the_users_override(tmp_path: Path) -> None:
    code = f"assert 'HSA_OVERRIDE_GFX_VERSION' not in os.environ\nprint({ROCMINFO!r})"
    system = with_program(tmp_path, "rocminfo", code, "opt/rocm/bin")
    system.environ = {**system.environ, "HSA_OVERRIDE_GFX_VERSION": "10.3.0"}
    assert usable(system) == ["RX 7900 XTX"]


def test_a_program_that_cannot_start(tmp_path: Path) -> None:
    assert run_tool([str(tmp_path / "absent")], os.environ, 5).problem.startswith("could not be started")


@pytest.mark.parametrize(("kernel", "arch"), [("RELEASE_ARM64_T6000", "arm64"), ("RELEASE_X86_64", "x86_64")])
def test_rosetta_does_not_hide_the_cpu(monkeypatch: pytest.MonkeyPatch, kernel: str, arch: str) -> None:
    monkeypatch.setattr(host, "host_os", lambda: "macos")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(platform, "version", lambda: f"Darwin Kernel Version 23.1.0: root:xnu/{kernel}")
    assert host.host_arch() == arch


def test_this_machine() -> None:
    machine = detect(TABLE)
    assert machine.os in OSES
    assert machine.python == ".".join(platform.python_version_tuple()[:2])


def test_wsl_says_that_a_radeon_may_be_hidden(pc: Fake) -> None:
    pc.write("dev/dxg")
    (note,) = detect(TABLE, pc).findings
    assert (note.id, note.severity, "librocdxg" in note.message) == ("no-gpu", "note", True)


def test_rocminfo_is_told_to_look_behind_wsl(tmp_path: Path) -> None:
    code = f"assert os.environ['HSA_ENABLE_DXG_DETECTION'] == '1'\nprint({ROCMINFO!r})"
    system = with_program(tmp_path, "rocminfo", code)
    (system.root / "dev").mkdir()
    (system.root / "dev/dxg").touch()
    assert usable(system) == ["RX 7900 XTX"]


def test_a_name_that_two_architectures_share_is_kept(pc: Fake) -> None:
    pc.add_kfd_node(1, 110503, 0x1902)
    pc.write("sys/class/drm/renderD128/device/product_name", "AMD Radeon 840M Graphics")
    assert detect(TABLE, pc).gpus[0].gpu == Gpu("Radeon 840M", "amd", "gfx1153")

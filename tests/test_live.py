"""Against the real PyPI, or the mirror that uv is set to use. Only the LoRA test downloads large wheels."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
import tomlkit
from packaging.version import Version

from lora_env import uv
from lora_env.curate.derive.builds import read_build
from lora_env.index.cache import Cache
from lora_env.index.client import Index
from lora_env.index.http import Http
from lora_env.index.location import default_index_url
from lora_env.index.releases import releases_of
from lora_env.lockfile.folder import LockFolder
from lora_env.platforms import tag_ranks
from lora_env.target import Target
from support.driver import A100, CHECKOUT, LINUX, SHARED
from support.fake_index import metadata_text, wheel_bytes

pytestmark = pytest.mark.live

UV_PLATFORMS = {
    "linux-x86_64": "x86_64-manylinux_2_28",
    "linux-aarch64": "aarch64-manylinux_2_28",
    "windows-x86_64": "x86_64-pc-windows-msvc",
    "macos-arm64": "aarch64-apple-darwin",
}


def run_uv(folder, target, *arguments):
    platform = ("--python-platform", UV_PLATFORMS[target.platform], "--python-version", target.python)
    env = {"MACOSX_DEPLOYMENT_TARGET": "14.0", "UV_PYTHON_DOWNLOADS": "never"}
    done = uv.capture("pip", *arguments, *platform, "--python", sys.executable, cwd=folder, env=env)
    assert done.returncode == 0, done.stderr
    return done


def uv_pins(folder, target, lines, *options):
    (folder / "wanted.in").write_text("\n".join(lines))
    done = run_uv(folder, target, "compile", "wanted.in", "--no-header", "--no-annotate", *options)
    return {
        name: Version(version) for name, version in (line.split("==") for line in done.stdout.splitlines())
    }


def pins_of(lock):
    return {package.name: package.version for package in lock.packages}


def assert_uv_agrees(lock, folder, matrix):
    """uv, given the lock's pins as bounds and its roots as requirements, needs exactly the lock.

    Recorded wheels are stood in for by empty ones with the recorded names and dependencies.
    """
    (folder / "recorded").mkdir()
    for package in lock.packages:
        for record in matrix.records(package.source, package.name, lock.target.platform):
            if record.version == package.version:
                metadata = metadata_text(package.name, str(package.version), record.requires)
                (folder / "recorded" / package.files[0].name).write_bytes(
                    wheel_bytes(package.name, str(package.version), metadata)
                )
    (folder / "bounds.txt").write_text(
        "\n".join(f"{name}=={version}" for name, version in pins_of(lock).items())
    )
    roots = [package.name for package in lock.packages if "(asked for)" in package.needed_by]
    options = ("-c", "bounds.txt", "--find-links", "recorded", "--only-binary", ":all:")
    assert uv_pins(folder, lock.target, roots, *options) == pins_of(lock)

    entries = [
        {
            "name": package.name,
            "version": str(package.version),
            "wheels": [{"path": file.name, "hashes": {"sha256": file.sha256}} for file in package.files],
        }
        for package in lock.packages
    ]
    (folder / "pylock.toml").write_text(
        tomlkit.dumps({"lock-version": "1.0", "created-by": "a test", "packages": entries})
    )
    done = run_uv(folder, lock.target, "sync", "pylock.toml", "--dry-run", "--offline", "--target", "nowhere")
    assert f"Would install {len(entries)} packages" in done.stderr


def test_sd_scripts(live):
    if not (SHARED / "trainers" / "sd-scripts").is_dir():
        pytest.skip("needs the sd-scripts list")
    shutil.copytree(
        SHARED / "trainers" / "sd-scripts", live.root, dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    live.root.chmod(0o755)
    live.environment["PIP_CONFIG_FILE"] = os.devnull  # An extra index there would earn a warning.
    result = live.lock(*A100)
    assert {"torch", "torchvision", "bitsandbytes", "schedulefree", "library"} <= set(result.packages)
    assert (result.json["findings"], result.json["locks"][0]["flavour"]) == ([], "cu128")
    assert {package.source for package in live.only_lock.packages} == {"pypi", "path"}


def test_the_sd_scripts_preset(live):
    """Unlike the trainer's own list, the preset is in every clone."""
    result = live.lock("--preset", "sd-scripts", *A100)
    assert {"torch", "torchvision", "transformers", "diffusers"} <= set(result.packages)
    assert (result.ids(), result.json["locks"][0]["flavour"]) == (set(), "cu128")


def test_our_pins_are_uvs_where_no_rule_applies(live):
    lines = [
        "torch==2.7.1",
        "diffusers[torch]==0.32.1",
        "transformers==4.54.1",
        "tensorboard",
        "opencv-python",
    ]
    assert live.lock(*A100, *lines).code == 0
    assert pins_of(live.only_lock) == uv_pins(live.root, live.only_lock.target, lines)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((*A100, "torch==2.1.2", "jax[cuda12]"), {"numpy": "1.26.4", "jax-cuda12-plugin": "0.4.28"}),
        (
            (*A100, "--driver", "590", "torch", "xformers"),
            {"torch": "2.10.0", "xformers": "0.0.35", "mslk": None},
        ),
        ((*A100, "torch==2.0.1", "onnxruntime-gpu"), {"onnxruntime-gpu": "1.18.1"}),
        (
            ("--gpu", "a100", *LINUX, "--python", "3.10", "xformers==0.0.16"),
            {"torch": "1.13.1", "numpy": "1.26.4"},
        ),
    ],
)
def test_sets_that_uv_gets_wrong(live, arguments, expected):
    packages = live.lock(*arguments).packages
    assert {name: packages.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("gpu", "options", "flavour"),
    [
        ("RTX 3060", "--os windows --python 3.10 xformers bitsandbytes", "cu128"),
        ("5090", "--os windows --python 3.12", "cu128"),
        ("GTX 1080", "--os windows --python 3.11", "cu126"),
        ("RX 7900 XTX", "--os linux --arch x86_64 --python 3.12", "rocm7.2"),
        ("RX 6800", "--os windows --backend zluda --python 3.10 prodigyopt", "cu118"),
        ("Arc B580", "--os windows --python 3.12", "xpu"),
        ("m2", "--python 3.11", "mps"),
    ],
)
def test_foreign_targets(live, matrix, gpu, options, flavour):
    assert live.lock("--gpu", gpu, *options.split(), "torch", "torchvision").code == 0
    assert live.only_lock.flavour == flavour
    assert_uv_agrees(live.only_lock, live.root, matrix)


@pytest.mark.parametrize(
    "lock", LockFolder(CHECKOUT / "lockfiles").locks.values(), ids=lambda lock: lock.stack
)
def test_shipped_locks(tmp_path, matrix, lock):
    assert_uv_agrees(lock, tmp_path, matrix)


@pytest.mark.parametrize(
    ("version", "platform", "flavour", "architectures"),
    [
        ("2.0.1", "linux-x86_64", "cu117", "37 50 60 70 75 80 86"),
        ("2.16.0", "linux-aarch64", "cu132", "80 90 100 110 120"),
        ("2.5.1", "windows-x86_64", "cpu", ""),
    ],
)
def test_the_matrix_says_what_the_wheel_says(tmp_path, matrix, version, platform, flavour, architectures):
    index = Index(default_index_url, Http(), Cache(tmp_path))
    (release,) = (
        found for found in releases_of("torch", index.files("torch")) if found.version == Version(version)
    )
    os, arch = platform.split("-")
    wheel = release.wheels_for(tag_ranks(platform, "3.11"))[0]
    facts = read_build(
        index,
        "torch",
        "torch",
        release.version,
        wheel,
        Target(os=os, arch=arch, python="3.11", backend="cpu"),
    )
    build = matrix.builds("torch")[release.version][platform]
    assert facts["flavour"] == build.flavour.name == flavour
    assert (
        facts.get("architectures", "").split()
        == list(build.architectures)
        == [f"sm_{n}" for n in architectures.split()]
    )


def test_the_built_wheel_works_outside_the_checkout(live, tmp_path):
    assert (
        uv.capture(
            "build", "--wheel", "--python", sys.executable, "-o", tmp_path / "dist", CHECKOUT
        ).returncode
        == 0
    )
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    assert (tmp_path / "site" / "lora_env" / "data" / "matrices" / "catalog.toml").is_file()
    code = "import sys, lora_env.cli.main as m; assert 'src' not in m.__file__; sys.exit(m.main())"
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            code,
            "sync",
            "--gpu",
            "cpu" if sys.platform != "darwin" else "m1",
            "--dry-run",
        ],
        cwd=live.root,
        env={**live.environment, "PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, "+ diffusers" in done.stdout) == (0, True), done.stderr


TRAINS_A_LORA = """
import sys, torch
from diffusers import UNet2DConditionModel
from peft import LoraConfig

def base_model():
    torch.manual_seed(0)
    return UNet2DConditionModel(
        sample_size=8, block_out_channels=(8, 16), norm_num_groups=4, layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"), cross_attention_dim=8, attention_head_dim=2,
    ).requires_grad_(False)

def predict(model):
    return model(latents, 10, prompt).sample

model = base_model()
latents, prompt, noise = torch.randn(2, 4, 8, 8), torch.randn(2, 3, 8), torch.randn(2, 4, 8, 8)
untrained = predict(model)
model.add_adapter(LoraConfig(r=4, lora_alpha=4, target_modules=["to_q", "to_k", "to_v", "to_out.0"]))
optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=1e-2)
losses = []
for _ in range(20):
    loss = torch.nn.functional.mse_loss(predict(model), noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
assert losses[-1] < 0.95 * losses[0], losses
model.save_lora_adapter(sys.argv[1])

reloaded = base_model()
reloaded.load_lora_adapter(sys.argv[1], prefix=None, weight_name="pytorch_lora_weights.safetensors")
assert torch.allclose(predict(reloaded), predict(model), atol=1e-5)
assert not torch.allclose(predict(reloaded), untrained, atol=1e-3)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere PyPI's torch is not the one for this GPU")
def test_the_default_preset_trains_saves_and_reloads_a_lora(live):
    """The target is a GPU, whose torch is on PyPI and also runs on the CPU. No other test needs a venv."""
    try:
        assert live.lock("--preset", "default", "--gpu", "a100").code == 0
        synced = live.run("sync", "--gpu", "a100")
        assert synced.code == 0, synced.out + synced.err
        live.python(f"import sys; sys.argv.append({str(live.root / 'lora')!r})\n{TRAINS_A_LORA}")
        assert (live.root / "lora" / "pytorch_lora_weights.safetensors").is_file()
        checked = live.run("check", "--gpu", "a100")
        assert checked.code == 0, checked.out
    finally:
        shutil.rmtree(live.venv.path, ignore_errors=True)

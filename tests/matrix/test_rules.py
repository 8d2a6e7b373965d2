"""The shipped rules: what they make `lock` choose, and where `check` draws each line."""

import pytest
from packaging.version import Version

from lora_env.matrix.judge import Judge
from lora_env.target import Target
from support.driver import A100, LINUX
from support.fake_environment import FakeEnvironment

CPU = ("--gpu", "cpu", *LINUX)


def check(project, text, *target):
    return project.run("check", "--json", "--freeze", project.write("list.txt", text), *target)


@pytest.mark.parametrize(
    ("build", "refused"), [("0.0.30", True), ("0.0.30+cu128", True), ("0.0.30+c5c0720c.d20250414", False)]
)
def test_a_rule_about_published_wheels_spares_an_own_build(project, build, refused):
    result = check(project, f"torch==2.7.0+cu128\nxformers=={build}\n", "--gpu", "5090", *LINUX)
    assert ("gpu-unsupported" in result.ids()) == refused


def test_a_rule_about_the_source_holds_for_an_own_build_too(project):
    result = check(project, "diffusers==0.25.0+git1a2b3c\nhuggingface-hub==0.26.0\n", *CPU)
    assert result.ids() == {"library-mismatch"}


def publish(index, **releases):
    for name, versions in releases.items():
        for version in versions.split():
            index.wheel(name.replace("_", "-"), version)


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("pytorch-lightning==1.9.0", {"setuptools": "81.0.0"}),
        ("pytorch-lightning", {"setuptools": None}),
        ("openai-clip", {"setuptools": "69.5.1"}),
        (
            "wandb==0.13.11 numpy sentry-sdk",
            {"setuptools": "81.0.0", "numpy": "1.26.4", "sentry-sdk": "2.78.0"},
        ),
        (
            "tensorboard==2.9.0 protobuf setuptools",
            {"protobuf": "3.20.3", "setuptools": "81.0.0", "six": "1.17.0"},
        ),
        ("wandb==0.15.0 sentry-sdk", {"sentry-sdk": "2.78.0"}),
        ("tensorboard==2.15.2 numpy", {"numpy": "1.26.4"}),
        ("tensorboard==2.15.2 protobuf", {"protobuf": "4.25.9"}),
        ("peft==0.7.0 diffusers", {"diffusers": "0.33.1"}),
        ("peft==0.15.2 diffusers", {"diffusers": "0.34.0"}),
        ("transformers==4.46.1 diffusers peft", {"diffusers": "0.36.0", "peft": "0.17.1"}),
        ("diffusers==0.20.2 jax flax", {"jax": "0.4.23"}),
        ("diffusers==0.20.2 jax", {"jax": "0.6.2"}),
    ],
)
def test_rules_steer_a_lock(project, index, asked, expected):
    publish(
        index,
        diffusers="0.20.2 0.33.1 0.34.0 0.36.0 0.39.0 0.43.0",
        flax="0.8.0",
        jax="0.4.23 0.6.2",
        numpy="1.26.4 2.2.6",
        openai_clip="1.0.1",
        peft="0.7.0 0.15.2 0.17.1 0.18.0",
        protobuf="3.20.3 4.25.9 7.37.1",
        pytorch_lightning="1.9.0 2.4.0",
        sentry_sdk="2.78.0 3.1.0",
        setuptools="69.5.1 81.0.0 84.2.1",
        six="1.17.0",
        tensorboard="2.9.0 2.15.2",
        transformers="4.46.1",
        wandb="0.15.0 0.13.11",
    )
    locked = project.lock(*CPU, *asked.split()).packages
    assert {name: locked.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("torch", "diffusers", "transformers"),
    [("2.1.2", "0.35.2", "4.55.4"), ("2.5.1", "0.40.0", "5.18.0"), ("2.6.0", "0.43.0", "5.27.1")],
)
def test_a_pinned_torch_gets_libraries_that_load_with_it(project, pypi, torch, diffusers, transformers):
    publish(
        pypi,
        diffusers="0.35.2 0.36.0 0.39.0 0.40.0 0.41.0 0.43.0",
        transformers="4.55.4 4.57.6 5.13.1 5.18.0 5.19.0 5.27.1",
    )
    locked = project.lock(*A100, f"torch=={torch}", "diffusers", "transformers").packages
    assert (locked["diffusers"], locked["transformers"]) == (diffusers, transformers)


def test_a_partial_rule_gives_way_to_the_users_lines_and_warns(project, index):
    publish(index, diffusers="0.33.1 0.43.0", peft="0.7.0")
    result = project.lock(*CPU, "peft==0.7.0", "diffusers>=0.40")
    assert result.packages == {"diffusers": "0.43.0", "peft": "0.7.0"}
    assert result.ids("warning") == {"library-mismatch"}


def test_an_environment_that_lacks_what_only_the_viewer_needs_gets_a_warning(project):
    FakeEnvironment(project.root / "env").add("tensorboard", "2.10.1")
    result = project.run("check", "--json", "--venv", "env", "--gpu", "cpu")
    assert (result.code, result.ids("warning")) == (0, {"library-mismatch"})


def test_pins_that_cannot_import_together_are_refused_with_the_reason(project, index):
    publish(index, diffusers="0.34.0", peft="0.14.0")
    result = project.run("lock", *CPU, "peft==0.14.0", "diffusers==0.34.0")
    assert result.code == 1
    assert "diffusers 0.34 then refuses to import" in result.out + result.err


# What real imports did on each side of a bound: "" where they worked.
@pytest.mark.parametrize(
    ("pins", "severity"),
    [
        ("torch==2.3.1 diffusers==0.34.0", ""),
        ("torch==2.3.1 diffusers==0.35.0", "error"),
        ("torch==2.3.1 diffusers==0.35.2", ""),
        ("torch==2.4.1 diffusers==0.35.1", ""),
        ("torch==2.2.2 diffusers==0.36.0", "error"),
        ("torch==2.4.1 diffusers==0.36.0", ""),
        ("torch==2.4.1 diffusers==0.37.1", "error"),
        ("torch==2.3.1 diffusers==0.38.0", ""),
        ("torch==2.3.1 diffusers==0.39.0", "error"),
        ("torch==2.2.2 transformers==5.0.0", ""),
        ("torch==2.4.1 transformers==5.13.1", ""),
        ("torch==2.4.1 transformers==5.14.1", "error"),
        ("torch==2.10.0 diffusers==0.10.2 transformers==4.26.0 accelerate==0.15.0", ""),
        ("diffusers==0.31.0 transformers==4.36.2", ""),
        ("diffusers==0.32.0 transformers==4.36.2", "error"),
        ("diffusers==0.32.0 transformers==4.37.0 accelerate==0.17.0", ""),
        ("diffusers==0.33.0 accelerate==0.19.0", "error"),
        ("diffusers==0.20.2 jax==0.4.24 flax==0.8.0", "error"),
        ("diffusers==0.20.2 jax==0.4.24", ""),
        ("diffusers==0.21.4 jax==0.4.24 flax==0.8.0", ""),
        ("peft==0.17.1 transformers==4.43.4", "error"),
        ("peft==0.22.0 transformers==4.43.4 accelerate==0.32.0", ""),
        ("wandb==0.16.3 setuptools==82.0.0", "error"),
        ("wandb==0.16.4 setuptools==82.0.0", ""),
        ("tensorboard==2.20.0 setuptools==82.0.0", "warning"),
    ],
)
def test_the_judge_agrees_with_real_imports(matrix, pins, severity):
    versions = {name: Version(version) for name, version in (pin.split("==") for pin in pins.split())}
    target = Target(os="linux", arch="x86_64", python="3.11", backend="cpu")
    found = {f.severity for f in Judge(matrix, target).findings(versions) if f.id == "library-mismatch"}
    assert found == ({severity} if severity else set())

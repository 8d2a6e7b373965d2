"""Sets that install cleanly and then fail are refused, and open choices are made rightly."""

import pytest

from support.driver import A100, LINUX

WINDOWS = ("--gpu", "RTX 3060", "--os", "windows", "--python", "3.10")
RADEON = ("--gpu", "RX 6800", "--os", "windows", "--python", "3.10")


@pytest.mark.parametrize(
    ("arguments", "faults"),
    [
        ((*WINDOWS, "torch==2.5.1+cpu", "xformers==0.0.27+cu118"), {"cpu-build", "torch-mismatch"}),
        ((*A100, "torch==2.5.1", "torchvision==0.19.1"), {"torch-mismatch"}),
        (("--gpu", "5090", *LINUX, "torch==2.4.1"), {"gpu-unsupported"}),
        (("--gpu", "GTX 1080", *LINUX, "torch==2.16.0"), {"gpu-unsupported"}),
        (("--gpu", "v100", *LINUX, "xformers==0.0.34"), {"gpu-unsupported"}),
        (("--gpu", "5090", *LINUX, "torch==2.8.0", "xformers"), {"gpu-unsupported"}),
        ((*A100, "--driver", "535.104", "torch==2.16.0"), {"driver-too-old"}),
        (
            (*A100, "--python", "3.10", "torch==2.0.1", "xformers==0.0.16"),
            {"torch-mismatch", "triton-mismatch"},
        ),
        ((*A100, "torch==2.1.2", "numpy>=2"), {"numpy-abi"}),
        ((*WINDOWS, "torch==2.4.0", "numpy==2.1.0"), {"numpy-abi"}),
        ((*A100, "torch==2.16.0", "xformers"), {"torch-mismatch"}),
        ((*A100, "torch==2.16.0", "xformers==0.0.35"), {"cuda-mismatch"}),
        ((*A100, "torch==2.16.0", "torchaudio==2.11.0"), {"cuda-mismatch"}),
        ((*A100, "torch==2.3.1+cu121", "xformers==0.0.27+cu118"), {"cuda-mismatch"}),
        ((*A100, "torch==2.5.1+cu124", "torchvision==0.20.1+cpu"), {"cpu-build"}),
        ((*A100, "torch==2.7.1+rocm6.3"), {"cuda-mismatch"}),
        ((*WINDOWS, "bitsandbytes==0.41.1"), {"bitsandbytes-binary"}),
        ((*A100, "torch==2.8.0+cu129", "bitsandbytes==0.45.5"), {"bitsandbytes-binary"}),
        ((*A100, "torch==2.6.0", "bitsandbytes==0.44.0"), {"triton-mismatch"}),
        ((*A100, "torch==2.6.0", "triton==3.1.0"), {"triton-mismatch"}),
        ((*WINDOWS, "torch==2.7.1", "triton==3.1.0"), {"triton-mismatch"}),
        ((*WINDOWS, "torch==2.7.1", "triton-windows<3.2"), {"triton-mismatch"}),
        ((*A100, "torch==2.6.0", "onnxruntime-gpu==1.32.0"), {"cuda-mismatch"}),
        ((*A100, "torch==2.0.1", "onnxruntime-gpu>=1.23"), {"cuda-mismatch"}),
        ((*A100, "torch==2.16.0", "onnxruntime-gpu==1.23.2"), {"cuda-mismatch"}),
        ((*A100, "torch==2.1.2", "jax[cuda12]==0.6.2"), {"cuda-mismatch"}),
        (("--gpu", "a100", *LINUX, "--python", "3.13", "torch==2.1.2"), {"python-unsupported"}),
        ((*RADEON, "--zluda", "v3.7-pre4", "torch", "prodigyopt"), {"zluda-unsupported"}),
        (
            (*RADEON, "--zluda", "3.7-pre5", "torch", "prodigy-plus-schedule-free==1.9.2"),
            {"zluda-unsupported"},
        ),
        ((*RADEON, "torch", "bitsandbytes"), {"zluda-unsupported"}),
        ((*RADEON, "--backend", "zluda", "torch==2.7.1+cu128"), {"cuda-mismatch"}),
    ],
)
def test_refused_without_a_request(project, index, arguments, faults):
    result = project.lock(*arguments)
    assert (result.code, result.ids()) == (1, faults)
    assert "Nearest known-good stacks:" in result.json["details"]
    assert result.json["locks"] == []
    assert index.requests == []
    assert list(project.root.iterdir()) == []


def test_a_refusal_points_at_the_lines_and_offers_to_keep_each(project):
    project.write("requirements.txt", "einops\n# the stack\ntorch==2.5.1+cpu\nxformers==0.0.27+cu118\n")
    result = project.run("lock", *WINDOWS)
    assert result.code == 1
    assert result.out.splitlines()[-7:] == [
        "  torch==2.5.1+cpu          requirements.txt:3",
        "  xformers==0.0.27+cu118    requirements.txt:4",
        "Nearest known-good stacks:",
        "  keep xformers  torch 2.3.1+cu118, torchvision 0.18.1, xformers 0.0.27",
        "  keep torch     torch 2.5.1+cu124, torchvision 0.20.1, xformers 0.0.29.post1",
        "Run again with --loosen to move as few pins as will do.",
        "It would take torch 2.3.1+cu118, whose wheels the matrix does not record, "
        "so the index pytorch/cu118 must be reachable.",
    ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((*A100, "torch==2.1.2", "numpy"), {"numpy": "1.26.4", "setuptools": "69.5.1"}),
        ((*A100, "accelerate"), {"torch": "2.10.0", "numpy": "2.2.6"}),
        ((*A100, "--driver", "535.104", "torch"), {"torch": "2.10.0"}),
        ((*A100, "--driver", "580.95.05", "torch"), {"torch": "2.16.0"}),
        ((*A100, "--driver", "580.95.05", "torch", "xformers"), {"torch": "2.10.0", "xformers": "0.0.34"}),
        (("--gpu", "v100", *LINUX, "--driver", "580", "torch"), {"torch": "2.10.0"}),
        (("--gpu", "GTX 1080", *LINUX, "torch"), {"torch": "2.7.1"}),
        (("--gpu", "v100", *LINUX, "xformers"), {"torch": "2.7.0", "xformers": "0.0.30"}),
        ((*A100, "bitsandbytes==0.44.0"), {"torch": "2.5.1", "triton": "3.1.0"}),
        ((*A100, "torchvision==0.21.0"), {"torch": "2.6.0"}),
        ((*A100, "torch==2.5.1+cu124"), {"torch": "2.5.1"}),
        ((*A100, "torch==2.6.0", "onnxruntime-gpu"), {"onnxruntime-gpu": "1.23.2"}),
        ((*A100, "torch", "jax"), {"jax": "0.6.2", "jax-cuda12-plugin": "0.6.2"}),
        ((*A100, "torch==2.6.0", "jax"), {"jax": "0.5.3", "jax-cuda12-plugin": "0.5.3"}),
        ((*A100, "torch==2.1.2", "jax[cuda12]"), {"jax": "0.4.28", "numpy": "1.26.4"}),
    ],
)
def test_an_open_choice_is_made_rightly(project, pypi, arguments, expected):
    packages = project.lock(*arguments).packages
    assert {name: packages.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("version", "undeclared"), [("0.40.2", {"torch", "numpy", "scipy"}), ("0.47.0", {"packaging"})]
)
def test_what_a_release_imports_without_declaring_is_added(project, pypi, version, undeclared):
    pypi.wheel("bitsandbytes", version, ["torch"] if version == "0.47.0" else [])
    for name in ("scipy", "packaging"):
        pypi.wheel(name, "1.0")
    assert undeclared <= set(project.lock(*A100, f"bitsandbytes=={version}").packages)


def test_a_jax_whose_plugin_does_not_fit_runs_on_the_cpu_and_says_so(project, pypi):
    result = project.lock(*A100, "torch==2.6.0", "jax==0.6.2")
    assert "jax-cuda12-plugin" not in result.packages
    assert result.ids("warning") == {"cpu-build"}


def test_an_xformers_without_an_attention_operator_is_refused(project, pypi):
    result = project.lock(*A100, "xformers==0.0.36")
    assert (result.code, result.ids()) == (1, {"library-mismatch"})
    assert "empty placeholder" in result.out


def test_another_packages_bound_moves_the_stack_and_its_rules_follow(project, pypi):
    pypi.wheel("oldtrainer", "1.0", ["torch<2.2", "numpy"])
    packages = project.lock(*A100, "oldtrainer==1.0").packages
    assert (packages["torch"], packages["numpy"]) == ("2.1.2", "1.26.4")


def test_another_packages_bound_that_rules_out_the_gpu_is_named(project, pypi):
    pypi.wheel("oldtrainer", "1.0", ["torch<2.7"])
    project.write("requirements.txt", "numpy\noldtrainer==1.0\n")
    result = project.lock("--gpu", "5090", *LINUX)
    assert (result.code, result.ids()) == (1, {"gpu-unsupported"})
    assert "  oldtrainer==1.0    requirements.txt:2" in result.json["details"]
    assert project.lockfiles == []


def test_a_bound_that_every_release_of_a_package_has_needs_no_other_index(project, pypi):
    for version in ("2.8.0", "2.9.0", "2.9.1", "2.12.0", "2.12.1", "2.13.0", "2.14.0", "2.14.1"):
        pypi.wheel("torch", version)
    for version in ("1.0", "2.0"):
        pypi.wheel("oldtrainer", version, ["torch<2.7"])
    assert project.lock("--gpu", "5090", *LINUX, "oldtrainer").ids() == {"gpu-unsupported"}
    assert not pypi.asked("/whl/")


def test_drift_that_arrives_through_another_package_is_refused(project, pypi):
    pypi.wheel("newtool", "1.0", ["numpy>=2"])
    result = project.lock(*A100, "torch==2.1.2", "newtool")
    assert (result.code, result.ids()) == (1, {"numpy-abi"})


def test_a_torch_newer_than_the_matrix_is_locked_only_when_pinned_and_with_a_warning(project, pypi):
    pypi.wheel("torch", "2.99.0")
    assert project.lock(*A100, "--driver", "600", "torch").packages["torch"] == "2.16.0"
    for pin in ("torch==2.99.0", "torch>2.50"):
        result = project.lock(*A100, pin, "--upgrade")
        assert (result.packages["torch"], result.ids("warning")) == ("2.99.0", {"unverified"})
        assert result.json["locks"][0]["stack"] is None


@pytest.mark.parametrize(
    ("target", "fault"),
    [
        (WINDOWS, "cpu-build"),
        (("--gpu", "RX 6800", *LINUX), "cuda-mismatch"),
        (("--gpu", "v100", *LINUX), "gpu-unsupported"),
    ],
)
@pytest.mark.parametrize("pin", ["torch==2.99.0", "torch>2.50"])
def test_a_torch_newer_than_the_matrix_is_held_to_what_the_last_one_was(project, pypi, target, fault, pin):
    pypi.wheel("torch", "2.99.0")
    assert project.lock(*target, pin).ids() == {fault}


def test_a_release_newer_than_its_cell_is_taken_only_when_asked_for(project, pypi):
    pypi.wheel("bitsandbytes", "0.99.0", ["torch"])
    assert project.lock(*A100, "bitsandbytes").packages["bitsandbytes"] == "0.45.5"
    result = project.lock(*A100, "bitsandbytes>=0.99")
    assert (result.packages["bitsandbytes"], result.ids("warning")) == ("0.99.0", {"unverified"})


def test_without_torch_no_stack_has_a_say(project, pypi):
    result = project.lock("--gpu", "sm_37", *LINUX, "--driver", "470", "numpy", "nvidia-cudnn-cu12")
    assert result.packages == {"numpy": "2.2.6", "nvidia-cudnn-cu12": "9.10.2.21"}
    assert result.json["locks"][0]["stack"] is None


def test_a_users_matrix_adds_a_rule(project, index):
    for version in ("0.25.0", "0.30.0"):
        index.wheel("hub", version)
    index.wheel("painter", "1.0", ["hub"])
    rule = 'id = "x"\nfinding = "library-mismatch"\nwhen = "painter<2"\nneeds = ["hub<0.26", "absent<1"]\n'
    project.write(
        "mine/rules/x.toml",
        f'format = 1\n[[rule]]\n{rule}reason = "r"\nevidence = "documented"\nsource = "s"',
    )
    assert project.lock(*A100, "painter", "--matrix", "mine").packages == {"painter": "1.0", "hub": "0.25.0"}
    assert project.lock(*A100, "painter==1.0", "hub==0.30.0", "--matrix", "mine").ids() == {
        "library-mismatch"
    }


def test_the_blame_falls_on_what_the_user_chose(project, pypi):
    old = project.lock("--gpu", "5090", *LINUX, "torch", "bitsandbytes==0.43.0")
    assert {f["packages"][0] for f in old.json["findings"]} == {"bitsandbytes"}
    pypi.wheel("torch", "2.0.0")
    apple = project.lock("--gpu", "m2", "--python", "3.11", "torch", "xformers")
    assert "xformers is unavailable" in apple.json["findings"][0]["message"]


def test_a_lists_pin_that_loses_only_a_feature_warns(project, pypi):
    project.write("requirements.txt", "torch==2.6.0\nonnxruntime-gpu==1.18.1\n")
    result = project.lock(*A100)
    assert (result.packages["onnxruntime-gpu"], result.ids("warning")) == ("1.18.1", {"cuda-mismatch"})
    assert project.lock("--check").code == 0
    project.write("requirements.txt", "torch==2.6.0\nonnxruntime-gpu==1.32.0\n")  # This one cannot import.
    assert project.lock(*A100).ids() == {"cuda-mismatch"}


def test_a_stack_that_keeps_a_pins_feature_comes_first(project, pypi):
    project.write("requirements.txt", "torch\nonnxruntime-gpu==1.23.2\n")
    result = project.lock(*A100, "--driver", "580.95")
    assert (result.packages["torch"], result.ids("warning")) == ("2.10.0", set())

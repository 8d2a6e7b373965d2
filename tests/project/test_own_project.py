"""What a trainer's README means: the project itself, its backend extra and the maintainer's versions."""

import subprocess

import pytest

from lora_env.input_options import InputOptions
from lora_env.lockfile.format import dumps
from lora_env.project.backend_extras import backend_extras
from lora_env.project.choices import alternatives, gather
from lora_env.project.maintainers_lock import read_maintainers_lock
from lora_env.project.own_project import Reading
from lora_env.project.python_version import project_python
from lora_env.project.settings import Settings
from lora_env.target import Target
from support.driver import A100, LINUX
from support.fake_index import project_files
from support.installing import need_git, ok

CPU = ("--gpu", "cpu")
TARGET = Target(os="linux", arch="x86_64", python="3.11", backend="cpu")
DIGEST_OF_B52AAC1 = "5de6fec17d0e6ee38f0f5948cc8e8111d091b4a758e914215290941aafe75833"
METADATA = '[project]\nname = "mine"\nversion = "1.0"\ndependencies = ["base"]\n'
EXTRAS = """
[project.optional-dependencies]
cu124 = ["torch", "for-cu124"]
cu128 = ["torch", "for-cu128"]
cpu = ["for-cpu"]
gui = ["web"]
"""


def summary(result):
    return ok(result).json["locks"][0]["summary"]


def uv_lock(**versions):
    row = '[[package]]\nname = "{}"\nversion = "{}"\nsource = {{ registry = "https://index.example" }}\n'
    return "version = 1\n" + "".join(row.format(*item) for item in versions.items())


@pytest.fixture
def trainer(project, pypi):
    for name in ("base", "web", "for-cu124", "for-cu128", "for-cpu", "for-cuda", "for-cuda13"):
        pypi.wheel(name, "1.0")
    files = project_files("mine", "1.0")
    for name, text in {**files, "pyproject.toml": files["pyproject.toml"] + METADATA + EXTRAS}.items():
        project.write(name, text)
    return project


def test_a_project_with_a_build_system_is_installed_as_editable(trainer):
    assert summary(trainer.sync(*CPU))["project"].startswith("mine 1.0, editable")
    assert trainer.python("import mine; print(mine.__file__)") == str(trainer.root / "mine.py")
    assert set(trainer.installed) == {"mine", "base", "for-cpu"}


def test_no_project_keeps_its_dependencies(trainer):
    for arguments in ((), ("-e", ".")):
        assert set(trainer.lock(*CPU, *arguments, "--no-project").packages) == {"base", "for-cpu"}
    assert trainer.lock("--check").code == 0
    assert "mine" in trainer.lock(*CPU, "-e", ".").packages
    assert trainer.only_lock.packages[-1].editable


@pytest.mark.parametrize(
    ("files", "options", "settings", "is_implied"),
    [
        ({}, {}, {}, True),
        ({"requirements.txt": "base"}, {}, {}, True),
        ({}, {}, {"requirements": ("pyproject.toml",)}, True),  # This is what `init` writes.
        ({"requirements.txt": "-e ."}, {}, {}, False),
        ({}, {"requirements": ("pyproject.toml",)}, {}, False),
        ({}, {"no_build": True}, {}, False),
        ({}, {}, {"project": False}, False),
        ({"pyproject.toml": METADATA}, {}, {}, False),
        ({"pyproject.toml": f"{METADATA}[tool.uv]\npackage = true"}, {}, {}, True),
        ({"pyproject.toml": f"{METADATA}[build-system]\n[tool.uv]\npackage = false"}, {}, {}, False),
    ],
)
def test_when_the_project_is_implied(tmp_path, files, options, settings, is_implied):
    for name, text in {"pyproject.toml": f"{METADATA}[build-system]", **files}.items():
        (tmp_path / name).write_text(text)
    inputs = gather(tmp_path, InputOptions(**options), Settings(**settings), TARGET)
    assert bool(inputs.implied_project) == is_implied


def test_the_folder_on_the_command_line_brings_its_extra_and_torchvision(trainer):
    assert {"mine", "for-cu128", "torchvision"} <= set(trainer.lock(*A100, ".").packages)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (A100, {"for-cu128"}),
        (("--gpu", "GTX 1080", *LINUX), {"for-cu124"}),
        ((*A100, "--extra", "gui"), {"for-cu128", "web"}),
        ((*A100, "--extra", "cu124"), {"for-cu124"}),
        ((*A100, "--no-backend-extra"), set()),
        (("--gpu", "m2", "--python", "3.11"), {"for-cpu"}),
    ],
)
def test_the_extra_for_the_target_is_chosen(trainer, arguments, expected):
    result = trainer.lock(*arguments)
    assert {name for name in result.packages if name.startswith(("for-", "web"))} == expected
    if arguments == A100:
        assert (summary(result)["extra"][:6], result.json["locks"][0]["flavour"]) == ("cu128,", "cu128")
        assert trainer.lock("--check").code == 0


def test_extras_that_only_a_build_can_tell(project, pypi):
    requires = ["torch", *(f"for-{name}; extra == '{name}'" for name in ("cuda", "cuda13"))]
    for name in ("for-cuda", "for-cuda13"):
        pypi.wheel(name, "1.0")
    for name, text in {**project_files("mine", "1.0", requires), "setup.py": ""}.items():
        project.write(name, text)
    assert "for-cuda" in project.lock(*A100).packages
    project.environment["LORA_ENV_CACHE_DIR"] += "-empty"
    pypi.requests.clear()
    assert "Running the build" not in ok(project.run("lock", *A100)).err
    assert (project.lock("--check").code, pypi.requests) == (0, [])


def test_what_an_extra_needs_decides_whether_it_fits(project, pypi):
    requires = ["torch==2.1.2; extra == 'cuda12'", "torch==2.10.0; extra == 'cuda'"]
    for name, text in {**project_files("mine", "1.0", requires), "setup.py": ""}.items():
        project.write(name, text)
    assert project.lock(*A100).packages["torch"] == "2.1.2"
    assert project.lock("--gpu", "5090", *LINUX).packages["torch"] == "2.10.0"


def test_the_names_of_backend_extras():
    offered = [
        "cuda",
        "cu124",
        "cuda12-8",
        "cuda13",
        "cuda13-captioning",
        "cutlass",
        "rocm6-4",
        "rocm71",
        "apple",
    ]
    assert [(extra.name, str(extra.flavour)) for extra in backend_extras(offered)] == [
        *(("cuda13", "cu13"), ("cuda12-8", "cu128"), ("cu124", "cu124"), ("cuda", "None")),
        *(("rocm71", "rocm7.1"), ("rocm6-4", "rocm6.4"), ("apple", "None")),
    ]


def test_a_lock_from_before_these_rules_stays_as_it_is(trainer, tmp_path):
    # Without the build system and the extras, the digest is the one that b52aac1 gave with them.
    whole = (trainer.root / "pyproject.toml").read_text()
    trainer.write("pyproject.toml", METADATA)
    ok(trainer.lock(*CPU))
    before = dumps(trainer.only_lock)
    trainer.write("pyproject.toml", whole)
    trainer.write("uv.lock", uv_lock(base="1.0"))
    (literal,) = alternatives(trainer.root, InputOptions(), Settings(), TARGET, reading=Reading(literal=True))
    assert literal.digest == DIGEST_OF_B52AAC1
    assert trainer.lock("--check").code == 0
    ok(trainer.sync("--locked"))
    assert set(trainer.installed) == {"base"}
    assert "lock-kept" in ok(trainer.lock(*CPU)).ids("note")
    assert dumps(trainer.only_lock) == before
    assert set(trainer.lock(*CPU, "--upgrade").packages) == {"mine", "base", "for-cpu"}


def test_the_maintainers_versions_are_preferred_outside_the_stack(project, pypi):
    for version in ("1.0", "2.0", "3.0"):
        pypi.wheel("a1", version)
        pypi.wheel("b1", version)
    project.write("requirements.txt", "torch\na1\nb1>1")
    project.write("uv.lock", uv_lock(a1="1.0", b1="1.0", torch="2.6.0"))
    assert project.lock(*A100).packages.items() >= {"a1": "1.0", "b1": "3.0", "torch": "2.10.0"}.items()
    project.write("uv.lock", uv_lock(a1="2.0"))
    assert project.lock("--check").code == 1
    assert project.lock(*A100).packages["a1"] == "2.0"
    assert project.lock(*A100, "-P", "a1").packages["a1"] == "3.0"
    project.write("requirements.txt", "torch\na1")
    assert project.lock(*A100).packages["a1"] == "3.0"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("uv.lock", '[[package]]\nname = "lib"\nversion = "1"\nsource.git = "URL?rev=main#COMMIT"'),
        (
            "pylock.toml",
            '[[packages]]\nname = "lib"\n'
            'vcs = { type = "git", url = "URL", requested-revision = "main", commit-id = "COMMIT" }',
        ),
    ],
)
def test_a_branch_is_locked_at_the_maintainers_commit(project, tmp_path, file, text):
    folder = tmp_path / "repository"
    folder.mkdir()

    def git(*words):
        need_git()
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *words]
        return subprocess.check_output(command, cwd=folder, text=True).strip()

    git("init", "-b", "main")
    for version in "12":
        (folder / "pyproject.toml").write_text(f'[project]\nname = "lib"\nversion = "{version}"\n')
        git("add", ".")
        git("commit", "-m", version)
    project.write("requirements.txt", f"git+{folder.as_uri()}@main")
    project.write(file, text.replace("URL", folder.as_uri()).replace("COMMIT", git("rev-parse", "HEAD~")))
    assert project.lock(*CPU).packages == {"lib": "1"}
    assert project.lock(*CPU, "-P", "lib").packages == {"lib": "2"}


def test_a_repeated_sync_notices_a_change_to_uv_lock(project, index):
    index.wheel("a1", "1.0")
    project.write("requirements.txt", "a1")
    project.write("uv.lock", uv_lock(a1="1.0"))
    for _ in range(2):
        assert not ok(project.sync(*CPU)).ids("warning")
    project.write("uv.lock", uv_lock(a1="2.0.1"))
    assert project.sync(*CPU).ids("warning") == {"stale-lock"}


def test_a_pylock_is_read_for_the_target(tmp_path):
    rows = [("1.0", "sys_platform == 'linux'"), ("2.0", "sys_platform == 'win32'")]
    text = "".join(f'[[packages]]\nname = "A_1"\nversion = "{v}"\nmarker = "{m}"\n' for v, m in rows)
    (tmp_path / "pylock.toml").write_text(text)
    assert {n: str(v) for n, v in read_maintainers_lock(tmp_path, TARGET).versions.items()} == {"a-1": "1.0"}
    (tmp_path / "pylock.toml").write_text(f'created-by = "lora-env"\n{text}')
    assert read_maintainers_lock(tmp_path, TARGET) is None


def test_a_damaged_uv_lock_is_passed_over_with_a_warning_and_is_watched(tmp_path):
    (tmp_path / "requirements.txt").write_text("a1")
    (tmp_path / "uv.lock").write_text("<<<<<<< HEAD")
    inputs = gather(tmp_path, InputOptions(), Settings(), TARGET)
    assert [(finding.id, finding.severity) for finding in inputs.findings] == [
        ("maintainers-lock", "warning")
    ]
    assert {tmp_path / name for name in ("uv.lock", "pylock.toml", ".python-version")} <= set(
        inputs.paths_read
    )


@pytest.mark.parametrize(
    ("text", "python"),
    [
        ("3.10\r\n".encode("utf-16"), "3.10"),
        (b"# ours\n 3.12.4\n3.11\n", "3.12"),
        (b"cpython@3.13", "3.13"),
        (b"cpython-3.10.6-windows-x86_64-none", "3.10"),
        (b"my-env", ""),
        (b"pypy3.10", ""),
    ],
)
def test_python_version_files(tmp_path, text, python):
    (tmp_path / ".python-version").write_bytes(text)
    assert project_python(tmp_path) == python


def test_python_version_gives_the_python_unless_one_is_named(project, index):
    index.wheel("a1", "1.0")
    project.write("requirements.txt", "a1")
    project.write(".python-version", "3.9\n")
    assert summary(project.lock(*CPU))["python"].startswith("3.9,")
    assert project.lock(*CPU, "--python", "3.12").json["locks"][0]["python"] == "3.12"

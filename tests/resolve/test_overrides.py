"""`--override`: a later list wins over an earlier one."""

import subprocess

import pytest

from support.fake_index import project_files
from support.installing import ok

CPU = ("--gpu", "cpu")


@pytest.fixture
def lists(project, index):
    for version in ("1.0", "2.0", "3.0"):
        index.wheel("lib", version)
    index.wheel("old", "1.0", ["lib<2"])
    index.wheel("new", "1.0", ["lib>=2"])

    def lock(first, second):
        project.write("requirements.txt", first)
        project.write("later.txt", second)
        return project.lock(*CPU, "--override", "later.txt")

    return lock


@pytest.mark.parametrize(
    ("first", "second", "expected", "severity"),
    [
        ("lib==3.0", "lib==1.0", {"lib": "1.0"}, "note"),
        ("lib==1.0", "lib", {"lib": "1.0"}, None),
        ("lib==1.0", "new", {"lib": "2.0", "new": "1.0"}, "note"),
        ("old==1.0", "lib==3.0", {"lib": "3.0", "old": "1.0"}, "warning"),
    ],
)
def test_the_later_list_wins(lists, first, second, expected, severity):
    result = lists(first, second)
    assert result.packages == expected
    severities = [finding["severity"] for finding in result.json["findings"] if finding["id"] == "overridden"]
    assert severities == ([severity] if severity else [])


@pytest.mark.parametrize(("first", "second"), [("old\nlib==2.0", "lib"), ("lib", "old\nlib==2.0")])
def test_a_conflict_within_one_list_is_refused(lists, first, second):
    assert lists(first, second).ids() == {"library-mismatch"}


def test_a_change_to_the_later_list_makes_the_lock_stale(project, lists):
    ok(lists("lib==1.0", "lib==2.0"))
    project.write("later.txt", "lib==3.0")
    assert "--override later.txt" in project.run("lock", "--check").out


def test_a_gui_over_the_trainer_inside_it(project, lists):
    project.write("app.py", "")
    project.write("sd-scripts/requirements.txt", "lib==3.0\n-e .")
    for name, text in project_files("library", "0.1").items():
        project.write(f"sd-scripts/{name}", text)
    project.write("requirements.txt", "lib==2.0")
    assert project.lock(*CPU).packages == {"lib": "2.0", "library": "0.1"}
    ok(project.run("init"))
    assert 'override = ["requirements.txt"]' in (project.root / "lora-env.toml").read_text()
    assert project.lock("--check").code == 0


def test_a_branch_wins_until_it_no_longer_fits_its_own_list(lists, tmp_path):
    folder = tmp_path / "repository"
    folder.mkdir()
    (folder / "pyproject.toml").write_text('[project]\nname = "lib"\nversion = "9.0"\n')
    identity = ("-c", "user.name=a", "-c", "user.email=a@example.org")
    for command in (("init",), ("add", "."), (*identity, "commit", "-m", "a")):
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)
    branch = f"git+{folder.as_uri()}"
    assert lists("lib==1.0", branch).packages == {"lib": "9.0"}
    result = lists("lib==1.0", f"{branch}\nold")
    assert (result.packages, result.ids("warning")) == ({"lib": "1.0", "old": "1.0"}, {"overridden"})

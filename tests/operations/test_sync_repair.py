"""`sync --repair` holds back the package that a real start shows to be at fault."""

import pytest

from support.installing import lock, ok


def publish(index, *, dated):
    """`old` reads `base.gone`, which only a real import shows, and which base lost in 3.0."""

    def day(year):
        return {"uploaded": f"{year}-01-01T00:00:00Z"} if dated else {}

    index.wheel("old", "1.0", ["base"], files={"old/__init__.py": "import base\nbase.gone\n"}, **day(2021))
    for year, version in ((2019, "1.0"), (2020, "1.5"), (2022, "2.0"), (2023, "3.0"), (2024, "4.0")):
        index.wheel("base", version, files={"base/__init__.py": "gone = 1" * (year < 2023)}, **day(year))


def test_repair_takes_the_version_of_the_callers_day(project, index):
    publish(index, dated=True)
    project.write("train.py", "import old\n")
    lock(project, "old==1.0\n")
    before = project.lockfiles[0].read_bytes()
    failed = project.sync()
    assert (failed.code, "sync --repair" in failed.out, project.lockfiles[0].read_bytes()) == (
        1,
        True,
        before,
    )
    assert "old 1.0 uses base.gone, which base 4.0 does not have" in failed.out
    assert project.sync("--repair", "--locked").code == 2

    repaired = ok(project.sync("--repair"))
    assert repaired.json["lock"]["packages"]["base"] == project.installed["base"] == "1.5"
    (hold,) = project.only_lock.holds
    assert (hold.bound, hold.reason, hold.from_start) == ("<=1.5", "old 1.0 uses base.gone", True)
    assert ok(project.sync("--locked")).json["changed"] is False


def test_a_sync_that_made_the_lock_repairs_unasked_even_without_dates(project, index):
    publish(index, dated=False)
    project.write("requirements.txt", "old==1.0\n")
    result = ok(project.sync("--gpu", "cpu"))
    assert result.json["installed"] == {"base": "2.0", "old": "1.0"}
    assert str(project.only_lock.builds["base"]) == "2.0"
    assert "old 1.0 uses base.gone, which base 4.0 does not have" in result.err


def test_one_failure_after_another_is_repaired(project, index):
    publish(index, dated=False)
    index.wheel("slip", "1.0")
    index.wheel("slip", "1.1", files={"slip/__init__.py": "raise ValueError('a bad release')"})
    project.write("requirements.txt", "old==1.0\nslip\n")
    ok(project.sync("--gpu", "cpu"))
    assert {hold.package: hold.bound for hold in project.only_lock.holds} == {
        "base": "<=2.0",
        "slip": "<=1.0",
    }


@pytest.mark.slow
@pytest.mark.parametrize("line", ["base==4.0", "base>=3"])
def test_a_repair_that_fails_changes_neither_the_lock_nor_the_venv(project, index, line):
    publish(index, dated=True)
    lock(project, "base==4.0\n")
    ok(project.sync())
    lock(project, f"old==1.0\n{line}\n")
    before = project.lockfiles[0].read_bytes(), project.installed
    failed = project.sync("--repair")
    assert (failed.code, "not-repaired" in failed.ids("note")) == (1, True)
    assert (project.lockfiles[0].read_bytes(), project.installed) == before


def test_a_lock_whose_imports_were_never_read_is_mended_by_reading_them(project, index):
    publish(index, dated=True)
    project.write("train.py", "from base import gone\n")
    lock(project, "base\n", "--no-import-check")
    ok(project.sync("--repair"))
    (hold,) = project.only_lock.holds
    assert (hold.bound, hold.from_start) == ("<=2.0", False)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("ui.Image(\n    share=False,\n)", ("ui", "<=5.0", "the trainer passes share to Image")),
        ("ui.connect()", ("web", "<=1.0", "ui 6.1 did not start (TypeError)")),
    ],
)
def test_a_refused_keyword_is_laid_at_the_package_that_dropped_it(project, index, script, expected):
    code = (
        "import web\n"
        "def connect():\n    web.Client(proxies=None)\n"
        "def checked(init):\n    return lambda self, **keywords: init(self, **keywords)\n"
        "class Image:\n    @checked\n    def __init__(self, {}=None): ...\n"
    )
    for version, keyword in (("5.0", "share"), ("6.0", "buttons"), ("6.1", "buttons")):
        files = {"ui/__init__.py": code.format(keyword)}
        index.wheel("ui", version, ["web"], files=files, uploaded="2021-01-01T00:00:00Z")
    for version, keyword, year in (("1.0", "proxies", 2020), ("2.0", "proxy", 2022)):
        files = {"web/__init__.py": f"def Client({keyword}): ..."}
        index.wheel("web", version, files=files, uploaded=f"{year}-01-01T00:00:00Z")
    project.write("requirements.txt", "ui\n")
    project.write("app.py", f"import ui\n{script}\n")
    project.write("lora-env.toml", 'start = [["python", "app.py"]]\n')
    assert ok(project.sync("--gpu", "cpu")).err.count("Trying again") == 1
    assert [(hold.package, hold.bound, hold.reason) for hold in project.only_lock.holds] == [expected]

"""Which package gives way when the newest releases do not fit together, and what `lock` says about it."""

import pytest

from support.driver import LINUX

CPU = ("--gpu", "cpu", *LINUX, "--no-import-check")


def test_the_package_that_loses_fewer_releases_gives_way(project, index):
    for minor in range(30):
        index.wheel("core", f"1.{minor}")
        index.wheel("client", f"1.{minor}", [f"core>=1.{minor}"])
        index.wheel("files", f"1.{minor}", [f"core<=1.{minor - 2}"] if minor > 1 else [])
    result = project.lock(*CPU, "client", "files")
    assert result.packages == {"client": "1.27", "core": "1.27", "files": "1.29"}
    assert "Trying older releases of files, because of core" in result.err


def test_a_dead_end_is_refused_without_walking_other_packages(project, index):
    index.wheel("hub", "1.0")
    index.wheel("hub", "2.0")
    index.wheel("tuner", "1.0", ["hub>=2"])
    for minor in range(40):
        index.wheel("page", f"1.{minor}", ["hub"])
    result = project.lock(*CPU, "hub==1.0", "page", "tuner")
    assert result.ids() == {"library-mismatch"}
    assert len(index.asked("/page-")) == 1


def test_a_named_package_far_behind_is_warned_of_once_with_the_reason(project, index):
    index.wheel("web", "1.0")
    index.wheel("web", "2.0")
    for minor in range(12):
        index.wheel("page", f"1.{minor}", ["web>=2" if minor else "web"], uploaded=f"{2010 + minor}-01-01")
    (warning,) = project.lock(*CPU, "page", "web==1.0").json["findings"]
    assert (warning["id"], warning["packages"]) == ("far-behind", ["page"])
    assert (
        "11 releases behind 1.11, because that release needs web>=2, and the lock has web 1.0"
        in warning["message"]
    )
    assert project.lock(*CPU, "page", "web").json["findings"] == []
    assert project.lock(*CPU, "-U", "page<1.1", "web==1.0").json["findings"] == []


@pytest.mark.parametrize(("last_portable", "expected"), [(8, "1.8"), (1, "1.9")])
def test_a_wheel_for_a_new_glibc_beats_only_a_much_older_release(project, index, last_portable, expected):
    for minor in range(10):
        glibc = 17 if minor <= last_portable else 35
        index.wheel("server", f"1.{minor}", tag=f"cp311-abi3-manylinux_2_{glibc}_x86_64")
    result = project.lock(*CPU, "server")
    assert result.packages == {"server": expected}
    assert result.ids("warning") == ({"new-glibc"} if expected == "1.9" else set())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["tensors>=0.8rc0"], "0.8"),
        (["model"], "0.8"),
        (["tensors>=0.8rc0", "--pre"], "0.9rc1"),
        (["tensors==0.9rc1"], "0.9rc1"),
        (["tensors>=0.9rc0"], "0.9rc1"),
    ],
)
def test_a_pre_release_is_taken_only_on_request_or_for_want_of_a_final_one(
    project, index, arguments, expected
):
    index.wheel("tensors", "0.8")
    index.wheel("tensors", "0.9rc1")
    index.wheel("model", "1.0", ["tensors>=0.8rc0"])
    assert project.lock(*CPU, *arguments).packages["tensors"] == expected


def test_a_release_older_than_the_python_is_refused_with_the_pythons_that_work(project, index):
    for python in ("310", "311"):
        index.wheel("science", "1.0", tag=f"cp{python}-cp{python}-manylinux2014_x86_64")
    index.sdist("science", "1.0")
    (finding,) = project.lock(*CPU, "--python", "3.13", "science==1.0").json["findings"]
    assert finding["id"] == "python-unsupported" and "3.10, 3.11" in finding["fix"]
    assert not index.asked(".tar.gz")
    assert project.lock(*CPU, "science==1.0").code == 0
    assert project.lock(*CPU, "--python", "3.13", "science==1.0", "--allow-source-build", "science").code == 0

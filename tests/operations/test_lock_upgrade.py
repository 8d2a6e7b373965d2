"""An upgrade changes the lock that is there, whichever driver it names."""

import pytest

from support.driver import A100
from support.installing import ok

DRIVER = ("--driver", "580")


@pytest.mark.parametrize(("first", "second"), [((), DRIVER), (DRIVER, ())])
def test_an_upgrade_with_another_driver_leaves_one_lock_and_lists_its_changes(project, pypi, first, second):
    pypi.wheel("a", "1.0")
    project.write("requirements.txt", "torch<2.7\na")
    ok(project.lock(*A100, *first))
    pypi.wheel("a", "2.0")
    project.write("requirements.txt", "torch\na")
    (result,) = ok(project.lock(*A100, "-P", "torch", *second)).json["locks"]
    assert any(line.startswith("~ torch 2.6.0") for line in result["changes"])
    assert (project.only_lock.target.driver, result["packages"]["a"]) == ("580" if second else None, "1.0")


def test_a_lock_that_the_settings_ask_for_is_not_taken_over(project, pypi):
    project.write("lora-env.toml", 'packages = ["torch"]\n[[targets]]\ngpu = "a100"\ndriver = "550"\n')
    ok(project.lock(*A100, "--driver", "550"))
    ok(project.lock(*A100, "-P", "torch", *DRIVER))
    assert len(project.lockfiles) == 2

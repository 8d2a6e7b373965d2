"""Seeded mutations: each shipped row is given one value of another row, and `matrix lint` must object."""

import random
import shutil

import pytest
import tomlkit

from lora_env.matrix.stacks import COLUMNS, PYPI
from lora_env.target import PLATFORMS, numbers
from support.driver import CHECKOUT

KEYS = (*COLUMNS, "pythons", "architectures", "driver", "runtime", "index")


def mutated(stack, others, chance, is_false):
    choices = {
        key: [o for o in others if o.data.get(key, own) != own and is_false(stack, o, key)]
        for key, own in stack.data.items()
        if key in KEYS
    }
    key = chance.choice([key for key in choices if choices[key]])
    return key, {**stack.data, key: chance.choice(choices[key]).data[key]}


def unnoticed(project, mutations):
    left_out = shutil.ignore_patterns("stacks", "evidence")
    shutil.copytree(CHECKOUT / "matrices", project.root / "mine", ignore=left_out)
    rows = [row for _, row in mutations]
    project.write("mine/stacks/all.toml", tomlkit.dumps({"format": 1, "stack": rows}))
    result = project.run("matrix", "lint", "mine", "--json").json
    assert "matrix-partly-read" not in {finding["id"] for finding in result["findings"]}
    objected = {fault["entry"] for fault in result["faults"]}
    return [
        (row["torch"], row["platform"], key, row[key])
        for number, (key, row) in enumerate(mutations, 1)
        if f"stack {number}" not in objected
    ]


@pytest.fixture
def stacks(matrix):
    return [stack for platform in PLATFORMS for stack in matrix.stacks(platform) if stack.is_generated]


@pytest.mark.slow
def test_no_edit_of_a_generated_row_passes(project, stacks):
    chance = random.Random(0)
    assert len(stacks) > 300
    assert unnoticed(project, [mutated(stack, stacks, chance, lambda *_: True) for stack in stacks]) == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_nor_does_a_hand_written_row_that_claims_more_than_pypis_wheels(project, matrix, stacks, seed):
    """Rows of other indexes can be compared only with their wheels, which is `matrix verify`'s job."""

    def claims_more(stack, other, key):
        if key == "driver":
            return numbers(other.driver) < numbers(stack.driver)
        if key not in COLUMNS:
            return True
        own, new = stack.cells[key], other.cells[key]
        releases = new.versions.filter(matrix.builds(new.package))
        return not new.unavailable and (
            key == "triton" or not all(own.offers(new.package) and one in own.versions for one in releases)
        )

    chance = random.Random(seed)
    read = [stack for stack in stacks if (stack.index, stack.platform) == (PYPI, "linux-x86_64")]
    mutations = [mutated(stack, read, chance, claims_more) for stack in read]
    for _, row in mutations:
        del row["generated"]
    assert len(mutations) > 20
    assert unnoticed(project, mutations) == []

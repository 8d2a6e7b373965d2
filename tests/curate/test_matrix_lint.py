"""`matrix lint` passes the shipped matrix, and names the file, key and fix of each fault in another."""

import shutil

import pytest
import tomlkit

from lora_env.curate.lint.backtracking import why_slow
from support.driver import CHECKOUT

MATRICES = CHECKOUT / "matrices"
RULE = """
[[rule]]
id = "{id}"
finding = "library-mismatch"
when = "{when}"
needs = ["{needs}"]
reason = "imports a name that is gone"
evidence = "documented"
source = "its changelog"
"""
SIGNATURE = """
[[signature]]
id = "{id}"
strength = "error"
finding = "library-mismatch"
pattern = '{pattern}'
message = "it failed"
source = "a log"
example = "{example}"
"""


def first_row(file, header, holding):
    """One shipped row, as a file of its own."""
    head, *rows = (MATRICES / file).read_text("utf-8").split(f"[[{header}]]\n")
    return f"{head}[[{header}]]\n{next(row for row in rows if holding in row)}"


def faults(project, *arguments):
    result = project.run("matrix", "lint", "--json", *arguments)
    assert result.code == (1 if result.ids() else 0), result.out
    assert all(finding["fix"] for finding in result.json["findings"])
    return {
        (
            fault["file"].removeprefix("mine/"),
            fault["entry"],
            fault["key"],
            fault["id"].removeprefix("matrix-"),
        )
        for fault in result.json["faults"]
    }


def test_the_shipped_matrix_has_no_fault(project):
    result = project.run("matrix", "lint")
    assert result.code == 0, result.out


def test_every_fault_of_a_file_is_reported_with_its_line_key_and_fix(project):
    rules = RULE.format(id="a", when="alpha<", needs="beta<2").replace("reason", "reasn")
    rules += RULE.format(id="b", when="alpha", needs="beta<2").replace('source = "its changelog"\n', "")
    project.write("mine/rules/ours.toml", f"format = 1\n{rules}")
    project.write("mine/gpus/ours.toml", "format = 1\nvendor = nvidia\n")
    result = project.run("matrix", "lint", "mine")
    assert result.code == 1
    for expected in (
        "mine/rules/ours.toml:8: `reasn` of rule 1 is not a known key\n  Rename it to `reason`.",
        "mine/rules/ours.toml:6: `when` of rule 1 holds 'alpha<'",
        "error[matrix-no-source]: mine/rules/ours.toml:12: `source` of rule 2 is missing",
        "mine/gpus/ours.toml:2: the file is not valid TOML",
        "2 files: 4 errors, 0 warnings.",
    ):
        assert expected in result.out


def test_the_flag_and_the_setting_lint_a_folder_too(project):
    project.write("mine/rules/ours.toml", "format = 1\nrules = []\n")
    expected = {("rules/ours.toml", "", "rules", "unknown-key")}
    assert faults(project, "--matrix", "mine") == expected
    project.write("lora-env.toml", 'matrix = ["mine"]\n')
    assert faults(project) == expected


def test_a_folder_that_is_no_matrix_is_bad_usage(project):
    assert project.run("matrix", "lint", "nowhere").code == 2


def test_values_of_the_wrong_type_and_files_that_are_never_read(project):
    project.write("mine/stacks/a.toml", "format = 1\nstack = [1, {torch = 2, pythons = [3.1], jax = []}]\n")
    project.write("mine/rules/a.toml", "format = 9\n")
    project.write("mine/rule/a.toml", "format = 1\n")
    project.write("mine/catalog.toml", 'format = 1\npackages = 3\n[backends]\ncuda = "x"\n')
    assert faults(project, "mine") >= {
        ("stacks/a.toml", "", "stack", "malformed"),
        ("rules/a.toml", "", "", "malformed"),
        ("rule/a.toml", "", "", "unread"),
        ("catalog.toml", "", "packages", "malformed"),
        ("catalog.toml", "", "backends.cuda", "malformed"),
    }


def test_rules_that_repeat_overlap_or_contradict(project):
    rules = [
        ("a", "alpha<2", "beta<2"),
        ("b", "alpha>=1.5", "beta>=3"),
        ("c", "alpha<1", "beta<2"),
        ("d", "gamma>2,<1", "beta<2"),
        ("e", "delta<2", "beta<2"),
        ("f", "delta>=2", "beta>=3"),
        ("f", "delta>=2", "beta>=3"),
        ("g", "torch==2.2.0", "numpy>=2"),
    ]
    text = "".join(RULE.format(id=id, when=when, needs=needs) for id, when, needs in rules)
    project.write("mine/rules/ours.toml", f"format = 1\n{text}")
    assert {fault[1:] for fault in faults(project, "mine")} == {
        ("rule 2", "needs", "contradiction"),
        ("rule 3", "needs", "overlap"),
        ("rule 4", "when", "contradiction"),
        ("rule 7", "id", "duplicate"),
        ("rule 8", "needs", "contradiction"),
    }


STACK_EDITS = [
    ("torch", '"2.6.77"', "contradiction"),
    ("backends", '["rocm"]', "contradiction"),
    ("index", '"pytorch/cu118"', "contradiction"),
    ("runtime", '"12.1"', "contradiction"),
    ("driver", '"470"', "contradiction"),
    ("pythons", '["3.8", "3.9"]', "contradiction"),
    ("architectures", '["sm_80", "sm_120"]', "contradiction"),
    ("torchvision", '"0.20.1"', "contradiction"),
    ("torchaudio", '"2.6.9"', "contradiction"),
    ("xformers", '">=0.0.29.post2,<=0.0.30"', "contradiction"),
    ("triton", '"3.1.0"', "contradiction"),
    ("jax", '{package = "jax-cuda12-plugin", versions = "0.6.2", via = "jax[cuda12]"}', "contradiction"),
    ("bitsandbytes", '">=0.48.0"', "malformed"),
    ("zluda", '"3.9.5"', "contradiction"),
    ("source", '"TODO"', "no-source"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("key", "value", "fault"), STACK_EDITS, ids=[edit[0] for edit in STACK_EDITS])
def test_a_false_cell_is_named(project, key, value, fault):
    row = first_row("stacks/linux-x86_64/cu124.toml", "stack", 'torch = "2.6.0"')
    lines = [f"{key} = {value}" if line.startswith(f"{key} =") else line for line in row.splitlines()]
    project.write("mine/stacks/ours.toml", "\n".join(lines))
    assert ("stacks/ours.toml", "stack 1", key, fault) in faults(project, "mine")


def test_a_stack_twice_or_in_the_wrong_folder(project):
    row = first_row("stacks/linux-x86_64/cu124.toml", "stack", 'torch = "2.6.0"')
    project.write("mine/stacks/linux-x86_64/a.toml", row)
    assert faults(project, "mine") == set()
    project.write("mine/stacks/windows-x86_64/a.toml", row)
    assert {fault[2:] for fault in faults(project, "mine")} == {
        ("torch", "duplicate"),
        ("platform", "unread"),
    }


def test_signatures_that_miss_their_example_or_are_slow(project):
    rows = [
        ("ours-a", "no module named alpha", "no module named beta"),
        ("ours-b", "(a+)+b", "aab"),
        ("ours-c", "x.{0,900}.{0,900}.{0,900}y", "xy"),
        ("ours-d", "alpha [0-9]{1,9} failed", "alpha 12 failed"),
    ]
    text = "".join(SIGNATURE.format(id=id, pattern=pattern, example=example) for id, pattern, example in rows)
    project.write("mine/signatures/ours.toml", f"format = 1\n{text}")
    assert {fault[1:] for fault in faults(project, "mine")} == {
        ("signature 1", "pattern", "example"),
        ("signature 2", "pattern", "malformed"),
        ("signature 3", "pattern", "slow-pattern"),
    }


@pytest.mark.parametrize(
    ("pattern", "slow"),
    [
        (r"(a+)+b", True),
        (r"(a|aa){1,50}b", True),
        (r"(?x:(\w{1,50}) {1,50})!", True),
        ("a?" * 30 + "a" * 30, True),
        ("(?:a|[ab])" * 30 + "c", False),
        ("(?:ab|a.)?" * 40 + "c", True),
        (r"\w{1,999}\d{1,999}\w{1,999}!", True),
        (r"\d{1,999}\.\d{1,999}\.\d{1,999}", False),
        (r"(with )?max ?q( design)?", False),
    ],
)
def test_which_patterns_backtrack(pattern, slow):
    assert bool(why_slow(pattern)) is slow


def test_gpus_that_are_listed_twice_or_whose_alias_is_another_card(project):
    project.write(
        "mine/gpus/ours.toml",
        'format = 1\nvendor = "nvidia"\n'
        '[[group]]\narch = "sm_89"\nsource = "x"\ncards = ["Ours 1"]\naliases."Ours 1" = ["A100"]\n'
        '[[group]]\narch = "sm_86"\nsource = "x"\ncards = ["Ours 2"]\n'
        '[[group]]\narch = "sm_80"\nsource = "x"\ncards = ["ours-2"]\n',
    )
    assert {fault[1:] for fault in faults(project, "mine")} == {
        ("group 1", "aliases.Ours 1", "contradiction"),
        ("group 3", "cards", "duplicate"),
    }


def test_records_and_builds_whose_files_are_not_theirs(project):
    record = first_row("wheels/cu129.toml", "release", 'platform = "linux-x86_64"')
    project.write("mine/wheels/cu129.toml", record.replace("manylinux_2_28_x86_64", "win_amd64"))
    build = first_row("builds/torch.toml", "build", 'version = "2.6.0"')
    project.write("mine/builds/pytorch.toml", build.replace("torch-2.6.0", "torch-2.5.0"))
    assert faults(project, "mine") == {
        ("wheels/cu129.toml", "release 1", "files", "contradiction"),
        ("builds/pytorch.toml", "", "package", "unread"),
        ("builds/pytorch.toml", "build 1", "wheel", "contradiction"),
    }


def test_a_whole_matrix_stands_alone(project):
    shutil.copytree(MATRICES, project.root / "mine")
    for path in (project.root / "mine").glob("stacks/*/*.toml"):
        if (path.parent.name, path.stem) != ("linux-x86_64", "cu117"):
            path.unlink()
    builds = project.root / "mine/builds/torchvision.toml"
    builds.write_text(builds.read_text("utf-8").replace("0.15.2", "0.15.9"), "utf-8")
    assert ("stacks/linux-x86_64/cu117.toml", "stack 1", "torchvision", "contradiction") in faults(
        project, "mine"
    )


def test_runs_that_are_not_of_their_row(project, matrix):
    stack = next(one for one in matrix.stacks("linux-x86_64") if one.id == "torch2.6.0-cu124-linux-x86_64")
    true = {
        "stack": stack.id,
        "row": stack.digest,
        "level": "imported",
        "python": "3.11",
        "versions": "newest",
        "packages": "torch==2.6.0+cu124 torchvision==0.21.0+cu124",
        "passed": "a LoRA step on cpu",
        "date": "2025-01-01",
    }
    edits = [
        {},
        {"stack": "torch2.6.0-cu124-windows-x86_64"},
        {"row": "0" * 16},
        {"python": "3.8"},
        {"level": "ran", "gpu": "A100"},
        {"packages": "torch==2.5.1"},
        {"packages": "torch==2.6.0 torchvision==0.20.1"},
        {"packages": "torch"},
    ]
    runs = [{**true, **edit} for edit in edits]
    project.write("mine/evidence/linux-x86_64.toml", tomlkit.dumps({"format": 1, "run": runs}))
    assert {fault[1:] for fault in faults(project, "mine")} == {
        ("run 2", "stack", "unread"),
        ("run 3", "row", "unread"),
        ("run 4", "python", "contradiction"),
        ("run 5", "level", "contradiction"),
        ("run 6", "packages", "contradiction"),
        ("run 7", "packages", "contradiction"),
        ("run 8", "packages", "malformed"),
    }


def test_layouts_and_notes_that_could_never_be_used(project):
    lists = [{"requirements": ["a.txt"]}]
    layouts = [
        {"name": "a", "files": ["a.txt"], "lists": lists},
        {"name": "b", "files": ["a.txt", "b.txt"], "lists": lists},
        {"name": "a", "files": [], "lists": [{"os": "windows", "arch": "arm64"}]},
        {"name": "d", "files": ["d.txt"], "lists": [{"packages": ["alpha<"]}]},
    ]
    rows = [{**layout, "source": "ours"} for layout in layouts]
    project.write("mine/layouts.toml", tomlkit.dumps({"format": 1, "layout": rows}))
    project.write("mine/presets.toml", 'format = 1\nnotes.ours = "a note"\n')
    project.write("mine/rules/ours.toml", "format = 1\n")
    assert faults(project, "mine") == {
        ("layouts.toml", "", "", "unread"),
        ("layouts.toml", "layout 2", "files", "overlap"),
        ("layouts.toml", "layout 3", "name", "duplicate"),
        ("layouts.toml", "layout 3", "files", "malformed"),
        ("layouts.toml", "layout 3", "lists.1.requirements", "malformed"),
        ("layouts.toml", "layout 3", "lists.1.arch", "malformed"),
        ("layouts.toml", "layout 4", "lists.1.packages", "malformed"),
        ("presets.toml", "", "", "unread"),
        ("presets.toml", "", "notes.ours", "malformed"),
    }

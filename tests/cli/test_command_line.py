"""What every command shares: help, loudness, colour, encodings, completion and the cache."""

import argparse
import os
import shlex
import subprocess
import sys

import pytest

from lora_env import __version__
from lora_env.cli.parser import build_parser, parse
from support.driver import A100

DRIFT = ("lock", *A100, "torch==2.5.1", "torchvision==0.19.1")


def parsers_under(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for further in action.choices.values():
                yield from parsers_under(further)


@pytest.mark.parametrize("parser", [*parsers_under(build_parser()[0])], ids=lambda parser: parser.prog)
def test_each_help_has_an_example_that_parses(parser):
    assert "Example" in parser.format_help()
    example = parser.epilog[parser.epilog.index(parser.prog) :]
    for ending in ("; ", ", ", " >", "\n"):
        example = example.partition(ending)[0]
    assert parse(shlex.split(example)[1:]).command


def test_version(project):
    assert project.run("--version").out == f"lora-env {__version__}\n"


def test_quiet_and_verbose(project, index):
    index.wheel("a1", "1.0")
    loud = project.run("-v", "lock", "--gpu", "cpu", "a1")
    assert f"GET {index.url}/simple/a1/" in loud.err
    for arguments in (("lock", "--gpu", "cpu", "a1", "-U", "-q"), ("--quiet", "sync")):
        result = project.run(*arguments)
        assert (result.code, result.out, result.err) == (0, "", "")
    assert "error[torch-mismatch]" in project.run(*DRIFT, "-q").out


@pytest.mark.skipif(os.name == "nt", reason="it needs a pseudo-terminal")
@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_is_for_a_terminal_only(project, no_color, coloured):
    project.environment.update(NO_COLOR=no_color, TERM="xterm")
    assert "\x1b" not in project.run(*DRIFT).out
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "lora_env", *DRIFT]
    subprocess.run(command, stdout=theirs, env=project.environment, cwd=project.root, check=False)
    assert (b"\x1b[1;31merror" in os.read(ours, 4096)) == coloured
    os.close(ours)
    os.close(theirs)


def test_a_cp1252_console(project):
    project.environment.update(PYTHONUTF8="0", PYTHONIOENCODING="cp1252")
    project.write("訓練.txt", "torch==2.5.1\ntorchvision==0.19.1")
    result = project.run("lock", *A100, "-r", "訓練.txt")
    assert result.code == 1 and "\\u8a13\\u7df4.txt:2" in result.out


def test_completion(project, tmp_path):
    for shell in ("bash", "zsh", "fish", "powershell"):
        assert "lora-env" in project.run("completion", shell).out
    line, answer = "lora-env lock --loo", tmp_path / "answer"
    project.environment.update(
        _ARGCOMPLETE="1", COMP_LINE=line, COMP_POINT=str(len(line)), _ARGCOMPLETE_STDOUT_FILENAME=str(answer)
    )
    project.run("")
    assert answer.read_text().strip() == "--loosen"


def test_cache_clean_removes_only_its_own(project, index, tmp_path):
    index.wheel("a1", "1.0")
    project.lock("--gpu", "cpu", "a1")
    mine = project.write("../cache/photos-1/cat.png", "mine")
    assert project.run("cache", "dir").out == f"{tmp_path / 'cache'}\n"
    assert project.run("cache", "clean", "--json").json["removed"] > 0
    assert [path.name for path in (tmp_path / "cache").rglob("*") if path.is_file()] == [mine.name]

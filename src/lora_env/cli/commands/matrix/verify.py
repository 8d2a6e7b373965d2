"""`lora-env matrix verify`"""

from __future__ import annotations

import argparse
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.requirements import InvalidRequirement

from lora_env import finding_ids
from lora_env.cli.commands.matrix.folder import writable_matrix
from lora_env.cli.context import Context
from lora_env.cli.report import Report
from lora_env.curate.derive.builds import WheelReader
from lora_env.curate.derive.plan import Plan
from lora_env.curate.verify.installing import Installation, record, withdraw
from lora_env.curate.verify.verifying import Verifier
from lora_env.errors import LoraEnvError, Refusal, UsageError
from lora_env.files import shipped
from lora_env.findings import Finding, errors_in
from lora_env.index.sources import mirror_variable
from lora_env.matrix.judge import TORCH
from lora_env.matrix.rules import requirement
from lora_env.matrix.stacks import PYPI, Stack
from lora_env.resolve.fetch.fetcher import Fetcher
from lora_env.target import PLATFORMS, numbers
from lora_env.text import counted
from lora_env.values import replace


def run(arguments: argparse.Namespace, report: Report) -> None:
    report.data["stacks"] = []
    if (arguments.python or arguments.oldest) and not arguments.install:
        raise UsageError(
            "--python and --oldest are for --install", "Add it, or drop them.", id=finding_ids.BAD_USAGE
        )
    context = Context(arguments, report)
    place = writable_matrix(context, may_be_new=arguments.install)
    folder = place.folder() if arguments.install else None
    stacks = _chosen(context)
    with (
        context.open_sources(context.settings.index_url) as sources,
        closing(Fetcher(place.matrix, sources)) as fetcher,
    ):
        reader = WheelReader(fetcher, Plan(place.matrix.folders), report.progress, kernels=arguments.kernels)
        verifier = Verifier(place.matrix, reader, pypi_only=arguments.pypi_only)
        part = stacks if arguments.stacks or arguments.install else None
        beneath = [*verifier.builds(part), *verifier.records(part)]
        report.add(beneath)
        statuses = {stack: _compare(report, verifier, stack) for stack in stacks}
        _silent_hosts(context, verifier, stacks)
    for stack, status in statuses.items():
        entry = {"id": stack.id, "status": status, "evidence": stack.evidence}
        report.data["stacks"].append(entry)
        if folder and status == "true" and not beneath:
            entry.update(_install(context, folder, stack))
    _summarise(report, len(beneath))


def _matches(text: str, stack: Stack) -> bool:
    """By a requirement on torch, a pattern for the id, or some of the id's words."""
    if any(sign in text for sign in "=<>"):
        try:
            wanted = requirement(text)
        except InvalidRequirement:
            return False
        return wanted.name == TORCH and wanted.specifier.contains(stack.build, prereleases=True)
    return fnmatchcase(stack.id, text) or set(text.split("-")) <= set(stack.id.split("-"))


def _chosen(context: Context) -> list[Stack]:
    """Newest first."""
    arguments = context.arguments
    stacks = [stack for platform in PLATFORMS for stack in context.matrix.stacks(platform)]
    for text in arguments.stacks:
        if not any(_matches(text, stack) for stack in stacks):
            fix = "Give an id, such as torch2.9.1-cu128-linux-x86_64, or a release, such as torch==2.9.1."
            raise UsageError(f"no stack matches {text!r}", fix)
    stacks = [s for s in stacks if not arguments.stacks or any(_matches(t, s) for t in arguments.stacks)]
    if arguments.install:
        here = f"{context.machine.os}-{context.machine.arch}"
        stacks = [
            stack
            for stack in stacks
            if stack.platform == here
            and (stack.index == PYPI or not arguments.pypi_only)
            and (not arguments.python or arguments.python in stack.pythons)
        ]
        if not stacks:
            python = f" with Python {arguments.python}" if arguments.python else ""
            source = " from PyPI" if arguments.pypi_only else ""
            message = f"none of those stacks can be installed on {here}{python}{source}"
            raise UsageError(message, "Name another, or drop --install to compare it with its wheels.")
    return sorted(stacks, key=lambda stack: (stack.torch, stack.index == PYPI), reverse=True)


def _compare(report: Report, verifier: Verifier, stack: Stack) -> str:
    findings = verifier.stack(stack)
    report.add(findings)
    return "false" if errors_in(findings) else "true" if verifier.was_read(stack) else "not read"


def _silent_hosts(context: Context, verifier: Verifier, stacks: list[Stack]) -> None:
    """A documented row does not say that its wheels were read, so only asking for it makes this a failure."""
    unread = [stack for stack in stacks if not verifier.was_read(stack)]
    arguments = context.arguments
    is_needed = any(s.id in arguments.stacks or s.evidence != "documented" for s in unread) or (
        arguments.stacks and len(unread) == len(stacks)
    )
    for host, error in verifier.silent.items():
        fix = f"Name a mirror in {mirror_variable(host)}, or pass --pypi-only."
        message = f"the rows of the {host} index were not compared with their wheels: {error}"
        error.findings = (Finding(finding_ids.NETWORK, "error", (), message, fix),)
        if is_needed or arguments.install:
            context.report.fail(error)
        else:
            context.report.add(replace(finding, severity="warning") for finding in error.findings)


def _install(context: Context, folder: Path, stack: Stack) -> dict[str, str]:
    arguments, report, machine = context.arguments, context.report, context.machine
    python = arguments.python or (
        machine.python if machine.python in stack.pythons else max(stack.pythons, key=numbers)
    )
    end = "oldest" if arguments.oldest else "newest"
    folders = [f.resolve() for f in context.matrix.folders if f.exists() and any(f.iterdir())]
    options = [f"--matrix={f}" for f in folders if f != shipped("matrices")]
    index_url = arguments.index_url or context.settings.index_url
    options += [*([f"--index-url={index_url}"] if index_url else []), *(["--offline"] * arguments.offline)]
    mirror = arguments.pytorch_index_url or context.settings.pytorch_index_url
    report.progress(f"Installing {stack.id} with Python {python}")
    try:
        entry = Installation(
            matrix=context.matrix,
            stack=stack,
            machine=machine,
            python=python,
            end=end,
            options=options,
            environment={mirror_variable("pytorch"): mirror} if mirror else {},
        ).run()
    except LoraEnvError as error:
        error.findings = tuple(replace(f, message=f"{stack.id}: {f.message}") for f in error.findings)
        report.fail(error)
        if isinstance(error, Refusal):
            withdraw(folder, stack, python, end)
        return {"status": "failed"}
    record(folder, stack, entry)
    where = f" on the {entry['gpu']}" if "gpu" in entry else ""
    report.say(f"{stack.id}: {entry['level']}{where} with Python {python}", f"  {entry['packages']}")
    return {"earned": entry["level"], "evidence": "ran" if stack.evidence == "ran" else entry["level"]}


def _summarise(report: Report, false_entries: int) -> None:
    statuses = [entry["status"] for entry in report.data["stacks"]]
    words = {
        "true": "true to the wheels",
        "not read": "compared only with the plan and PyPI's builds",
        "false": "false",
        "failed": "failed when installed",
    }
    parts = [f"{statuses.count(status)} {text}" for status, text in words.items() if status in statuses]
    beneath = f"; {counted(false_entries, 'false fact')} in builds/ or wheels/" if false_entries else ""
    report.say(f"{counted(len(statuses), 'stack')}: {', '.join(parts)}{beneath}.")

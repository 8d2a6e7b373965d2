"""`lora-env matrix verify` compares rows with the published wheels, and can install them to earn evidence."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement

from lora_env import finding_ids
from lora_env.curate.derive.plan import Plan
from lora_env.curate.verify.installing import TrialInstall
from lora_env.curate.verify.verifying import Verifier
from lora_env.curate.write.evidence import record_run, withdraw_run
from lora_env.errors import LoraEnvError, OutsideError, Refusal, UsageError
from lora_env.files import shipped
from lora_env.findings import Finding, errors_in
from lora_env.index.sources import mirror_variable
from lora_env.matrix.evidence import Run
from lora_env.matrix.judge import TORCH
from lora_env.matrix.load import Matrix
from lora_env.matrix.rules import requirement
from lora_env.matrix.stacks import PYPI, Stack
from lora_env.operations.listener import Listener
from lora_env.operations.matrix.extensions import ExtensionRun, open_updates, split_extensions, try_extension
from lora_env.operations.matrix.writable import has_contents, load_writable_matrix, open_wheel_reader
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.target import PLATFORMS, numbers
from lora_env.values import Struct, replace

Status = Literal["true", "not read", "false", "failed"]
"""`not read`: nothing false was found, but some wheels were out of reach. `failed`: the install failed."""


class VerifyRequest(Struct, frozen=True, kw_only=True):
    """Which stacks to verify, and how thoroughly."""

    workspace: WorkspaceOptions
    stacks: tuple[str, ...] = ()
    """Ids, parts of ids, patterns or requirements on torch. With none, every stack is verified.

    If extensions are named here too, those are verified instead, and installed on the named stacks.
    """
    extensions: bool = False
    """Verify every extension."""
    pypi_only: bool = False
    kernels: bool = False
    """Download the libraries that a wheel bundles, to compare their GPU architectures too."""
    install: bool = False
    """Install and run each stack that is true to its wheels, and record the run as evidence."""
    python: str = ""
    """The Python to install with. The default is this machine's, or else the stack's newest."""
    oldest: bool = False
    """Install the oldest version that each cell admits, instead of the newest."""


class StackVerdict(Struct, frozen=True, kw_only=True):
    """The result of verifying one stack."""

    stack: Stack
    status: Status
    run: Run | None = None
    """The evidence that installing the stack earned."""
    failure: LoraEnvError | None = None
    """Why installing the stack failed."""

    @property
    def evidence(self) -> str:
        """The stack's level of evidence with the new run counted. A run without a GPU does not lower it."""
        return self.run.level if self.run and self.stack.evidence != "ran" else self.stack.evidence


class VerifyOutcome(Struct, frozen=True, kw_only=True):
    """The verdicts of `matrix verify`. The listener has had each finding and failure as it arose."""

    verdicts: tuple[StackVerdict, ...]
    false_facts: tuple[Finding, ...]
    """What is false in `builds/` and `wheels/`, from which the rows are derived."""
    index_failures: tuple[OutsideError, ...]
    """The indexes that the request needed and that did not answer."""
    extensions: dict[str, int] | None = None
    """If extensions were verified, the number of rows that were compared for each."""


class VerifyListener(Listener):
    """A listener that follows `matrix verify` stack by stack, since installing many stacks takes hours."""

    def index_failed(self, error: OutsideError) -> None:
        """Receive the failure of an index that the request needed. The other work goes on."""

    def compared(self, verdict: StackVerdict) -> None:
        """Receive the result of comparing a stack with its wheels."""

    def installed(self, verdict: StackVerdict) -> None:
        """Receive the result of installing the stack that `compared` was last called for."""

    def imported(self, run: ExtensionRun) -> None:
        """Receive the result of installing an extension beside a stack."""


def verify_stacks(request: VerifyRequest, listener: VerifyListener) -> VerifyOutcome:
    """Compare the requested stacks and the facts behind them with the wheels, then install them if asked."""
    if (request.python or request.oldest) and not request.install:
        raise UsageError(
            "--python and --oldest are for --install",
            "Add --install, or drop them.",
            id=finding_ids.BAD_USAGE,
        )
    workspace = Workspace(request.workspace)
    writable = load_writable_matrix(workspace, may_be_new=request.install)
    matrix = workspace.matrix = writable.matrix
    evidence_folder = writable.require_folder() if request.install else None
    extensions, names = split_extensions(request.stacks, matrix, every=request.extensions)
    if extensions:
        return _verify_extensions(
            extensions, replace(request, stacks=tuple(names)), workspace, evidence_folder, listener
        )
    stacks = _select_stacks(request.stacks, matrix)
    if request.install:
        stacks = _keep_installable(stacks, request, f"{workspace.machine.os}-{workspace.machine.arch}")

    with open_wheel_reader(workspace, Plan(matrix.folders), listener, kernels=request.kernels) as reader:
        verifier = Verifier(matrix, reader, pypi_only=request.pypi_only)
        subset = stacks if request.stacks or request.install else None
        false_facts = (*verifier.check_builds(subset), *verifier.check_records(subset))
        listener.notice(false_facts)
        comparisons = [_compare(stack, verifier, listener) for stack in stacks]
        index_failures = _announce_unreachable_indexes(request, stacks, verifier, listener)

    verdicts = []
    for verdict in comparisons:
        listener.compared(verdict)
        if evidence_folder and verdict.status == "true" and not false_facts:
            verdict = _install(verdict.stack, request, workspace, evidence_folder, listener)
            listener.installed(verdict)
        verdicts.append(verdict)
    return VerifyOutcome(verdicts=tuple(verdicts), false_facts=false_facts, index_failures=index_failures)


def _verify_extensions(
    wanted: Sequence[Requirement],
    request: VerifyRequest,
    workspace: Workspace,
    evidence_folder: Path | None,
    listener: VerifyListener,
) -> VerifyOutcome:
    """Compare the extensions' rows with their sources, or else install each beside the requested stacks."""
    if evidence_folder and not request.stacks:
        fix = f"Name one too, as in `matrix verify {wanted[0]} torch==2.10.0 --pypi-only --install`."
        raise UsageError("no stack is named to install the extension on", fix, id=finding_ids.BAD_USAGE)
    stacks = _select_stacks(request.stacks, workspace.matrix) if request.stacks else []
    compared = dict.fromkeys((one.name for one in wanted), 0)
    if evidence_folder:
        for stack in _keep_installable(stacks, request, f"{workspace.machine.os}-{workspace.machine.arch}"):
            for one in wanted:
                listener.imported(
                    try_extension(_trial(stack, request, workspace), one, evidence_folder, listener)
                )
    else:
        with open_updates(workspace, wanted, listener, pypi_only=request.pypi_only) as updates:
            for update in updates:
                update.compare()
                listener.notice(update.findings)
                compared[update.extension.name] = update.compared
    return VerifyOutcome(verdicts=(), false_facts=(), index_failures=(), extensions=compared)


def _select_stacks(names: Sequence[str], matrix: Matrix) -> list[Stack]:
    """Return the stacks that any of the names matches, or all if there is no name, newest first."""
    stacks = [stack for platform in PLATFORMS for stack in matrix.stacks(platform)]
    for name in names:
        if not any(_matches(name, stack) for stack in stacks):
            fix = "Give an id, such as torch2.9.1-cu128-linux-x86_64, or a release, such as torch==2.9.1."
            raise UsageError(f"no stack matches {name!r}", fix)
    if names:
        stacks = [stack for stack in stacks if any(_matches(name, stack) for name in names)]
    return sorted(stacks, key=lambda stack: (stack.torch, stack.index == PYPI), reverse=True)


def _matches(name: str, stack: Stack) -> bool:
    """Return whether `name` selects a stack: as a requirement on torch, a pattern, or words of its id."""
    if any(sign in name for sign in "=<>"):
        try:
            torch = requirement(name)
        except InvalidRequirement:
            return False
        return torch.name == TORCH and torch.specifier.contains(stack.build, prereleases=True)
    return fnmatchcase(stack.id, name) or set(name.split("-")) <= set(stack.id.split("-"))


def _keep_installable(stacks: Sequence[Stack], request: VerifyRequest, platform: str) -> list[Stack]:
    """Return the stacks that can be installed on this platform as requested. Raise UsageError if none can."""
    installable = [
        stack
        for stack in stacks
        if stack.platform == platform
        and (stack.index == PYPI or not request.pypi_only)
        and (not request.python or request.python in stack.pythons)
    ]
    if not installable:
        python = f" with Python {request.python}" if request.python else ""
        source = " from PyPI" if request.pypi_only else ""
        message = f"none of those stacks can be installed on {platform}{python}{source}"
        raise UsageError(message, "Name another stack, or drop --install to only compare with the wheels.")
    return installable


def _compare(stack: Stack, verifier: Verifier, listener: Listener) -> StackVerdict:
    findings = verifier.check_stack(stack)
    listener.notice(findings)
    if errors_in(findings):
        return StackVerdict(stack=stack, status="false")
    return StackVerdict(stack=stack, status="true" if verifier.can_read_wheels(stack) else "not read")


def _announce_unreachable_indexes(
    request: VerifyRequest, stacks: Sequence[Stack], verifier: Verifier, listener: VerifyListener
) -> tuple[OutsideError, ...]:
    """Announce each index that did not answer, as a warning or as a failure, and return the failures.

    A `documented` row does not claim that its wheels were read. Leaving such a row unread is therefore a
    failure only if the user asked for that row, or for nothing else, or for an install.
    """
    unread = [stack for stack in stacks if not verifier.can_read_wheels(stack)]
    is_failure = (
        request.install
        or any(stack.id in request.stacks or stack.evidence != "documented" for stack in unread)
        or (bool(request.stacks) and len(unread) == len(stacks))
    )
    failures = []
    for host, cause in verifier.unreachable_hosts.items():
        message = f"the rows of the {host} index were not compared with their wheels: {cause}"
        fix = f"Name a mirror in {mirror_variable(host)}, or pass --pypi-only."
        if is_failure:
            failures.append(OutsideError(message, fix, id=finding_ids.NETWORK, details=cause.details))
            listener.index_failed(failures[-1])
        else:
            listener.notice([Finding(finding_ids.NETWORK, "warning", (), message, fix)])
    return tuple(failures)


def _trial(stack: Stack, request: VerifyRequest, workspace: Workspace) -> TrialInstall:
    machine = workspace.machine
    python = request.python or (
        machine.python if machine.python in stack.pythons else max(stack.pythons, key=numbers)
    )
    mirror = request.workspace.pytorch_index_url or workspace.settings.pytorch_index_url
    return TrialInstall(
        matrix=workspace.matrix,
        stack=stack,
        machine=machine,
        python=python,
        range_end="oldest" if request.oldest else "newest",
        options=_inherited_options(workspace),
        environment={mirror_variable("pytorch"): mirror} if mirror else {},
    )


def _install(
    stack: Stack, request: VerifyRequest, workspace: Workspace, folder: Path, listener: Listener
) -> StackVerdict:
    """Install and run a stack in a scratch venv, and bring the evidence in `folder` up to date."""
    trial = _trial(stack, request, workspace)
    listener.progress(f"Installing {stack.id} with Python {trial.python}")
    try:
        entry = trial.run()
    except LoraEnvError as error:
        error.findings = tuple(
            replace(finding, message=f"{stack.id}: {finding.message}") for finding in error.findings
        )
        if isinstance(error, Refusal):  # A failure of the network or the disk says nothing about the stack.
            withdraw_run(folder, stack, trial.python, trial.range_end)
        return StackVerdict(stack=stack, status="failed", failure=error)
    return StackVerdict(stack=stack, status="true", run=record_run(folder, stack, entry))


def _inherited_options(workspace: Workspace) -> list[str]:
    """Return the options that give a command in a scratch folder this workspace's matrix and index."""
    folders = [folder.resolve() for folder in workspace.matrix.folders if has_contents(folder)]
    options = [f"--matrix={folder}" for folder in folders if folder != shipped("matrices")]
    if index_url := workspace.options.index_url or workspace.settings.index_url:
        options.append(f"--index-url={index_url}")
    if workspace.options.offline:
        options.append("--offline")
    return options

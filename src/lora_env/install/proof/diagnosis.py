"""Explain a failed import or start in a few lines, and name the packages that may be at fault."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from lora_env import finding_ids
from lora_env.credentials import without_login
from lora_env.environment.visual_cpp import runtime_fault
from lora_env.finding_ids import FindingId
from lora_env.findings import Finding
from lora_env.imports.search_path import SearchPath
from lora_env.install.proof.result import Failure
from lora_env.logs.blame import Blame, blame_in, module_of, top_level
from lora_env.logs.cleanup import tidy
from lora_env.logs.explain import explain
from lora_env.logs.places import place_of_a_sync
from lora_env.matrix.load import Matrix
from lora_env.matrix.signatures import NONE, UNKNOWN, Signature, load_signatures
from lora_env.values import Struct

_LONGEST_ERROR = 300
_SYSTEM_PART_MISSING = "system-part-missing"
_OF_THE_MACHINE = (
    _SYSTEM_PART_MISSING,
    finding_ids.RUNTIME_MISSING,
    finding_ids.GPU_NOT_SEEN,
    finding_ids.GPU_UNSUPPORTED,
    finding_ids.DRIVER_TOO_OLD,
)
"""No version of a library mends these."""
_OF_WINDOWS_LOADER = re.compile(r"\[WinError \d+\].*\.dll|DLL load failed|0xC0000")
_OF_AN_INTERFACE = ("TypeError", "AttributeError")
_UNKNOWN_KEYWORD = re.compile(r"(\w+?)(?:\.__init__)?\(\) got an unexpected keyword argument '(\w+)'")
_FRAME = re.compile(r'^ *File "([^"\n]+)", line \d+.*\n +(.+)', re.MULTILINE)


class Diagnosis(Struct, dict=True):
    """Reads the failures of one environment."""

    matrix: Matrix
    path: SearchPath
    versions: Mapping[str, Version]
    python: Path

    @cached_property
    def _signatures(self) -> list[Signature]:
        return load_signatures(self.matrix.folders)

    def failure(self, finding_id: FindingId, what: str, package: str, error: str, log: str) -> Failure:
        """Return the failure of `what`, which ended with `error`. `log` holds its traceback, if it has one.

        `package` is the package that was being imported, if any.
        """
        blame = blame_in(log)
        wants_gpu = self._wants_gpu(f"{error} {blame.message if blame else ''}")
        explanation = explain(
            io.BytesIO((log or error).encode(errors="replace")),
            self._signatures,
            self.matrix,
            place_of_a_sync,
        )
        cause = next((finding for finding in explanation.findings if finding.severity == "error"), None)
        if _OF_WINDOWS_LOADER.search(f"{what} {error}"):
            cause = runtime_fault(self.matrix.catalog.visual_cpp, self.versions, self.python) or cause
        if cause and cause.id == finding_ids.RUNTIME_MISSING:
            finding_id = cause.id
        error = _shortened(f"{blame.exception}: {blame.message}" if blame else error)
        caller = self._package_of(blame.caller, blame) if blame else ""
        provider = self._package_of(blame.provider, blame) if blame else ""
        is_missing = bool(blame and blame.missing_module)
        refused_keyword = _refused_keyword(blame, log) if blame and provider else ""

        if (
            wants_gpu
            or (cause and cause.id in _OF_THE_MACHINE)
            or (explanation.cause == NONE and not is_missing)
        ):
            suspects: tuple[str, ...] = ()
        else:
            frames = [self._package_of(module, blame) for module in reversed(blame.modules)] if blame else []
            named = cause.packages if cause else ()
            names = [provider, *named, caller] if is_missing else [*named, provider, caller]
            suspects = tuple(
                name for name in dict.fromkeys([*names, *frames, package]) if name in self.versions
            )

        reason, fix = self._reason(blame, caller, provider, suspects)
        if refused_keyword:
            who = self._with_version(caller) if caller else "the trainer"
            reason = f"{who} passes {refused_keyword}, which {self._with_version(provider)} does not take"
        # For a missing name the traceback gives both parties and their versions, which no signature can.
        if cause and (cause.id in _OF_THE_MACHINE or not (is_missing or explanation.cause == UNKNOWN)):
            reason, fix = cause.message, fix if suspects else cause.fix
        message = f"{what}: {error}" + (f"\n  Cause: {reason}." if reason else "")
        packages = tuple(filter(None, dict.fromkeys((package, caller, provider))))
        return Failure(
            finding=Finding(finding_id, "error", packages, message, fix),
            error=error,
            caller=caller,
            provider=provider,
            suspects=suspects,
            missing_module=blame.missing_module if blame else "",
            missing_name=blame.missing_name if blame else "",
            refused_keyword=refused_keyword,
            may_be_a_dependency=bool(
                suspects
                and blame
                and blame.exception in _OF_AN_INTERFACE
                and not (is_missing or refused_keyword)
            ),
            wants_gpu=wants_gpu,
        )

    def _wants_gpu(self, error: str) -> bool:
        """Return whether the last words of a failure are among those that the matrix knows for "no GPU"."""
        text = tidy(error)
        return any(
            pattern.regex.search(text)
            for signature in self._signatures
            if signature.finding == finding_ids.GPU_NOT_SEEN
            for pattern in signature.patterns
        )

    def _package_of(self, module: str, blame: Blame) -> str:
        """Return the installed package that holds a module, or an empty string.

        Several packages can share a top-level name such as `google`, so the traceback's full name is used.
        """
        inside = (
            full for full in (blame.missing_module, *reversed(blame.modules)) if top_level(full) == module
        )
        chain = self.path.chain(next(inside, module)) if module else ()
        return chain[-1].distribution.name if chain and not chain[-1].distribution.is_trainers else ""

    def _reason(
        self, blame: Blame | None, caller: str, provider: str, suspects: tuple[str, ...]
    ) -> tuple[str, str]:
        """Return what the traceback itself says of the cause, and the advice that follows from it."""
        who = self._with_version(caller) if caller else "the trainer"
        if blame and blame.missing_module and not provider:
            known = self.matrix.catalog.provider_of(blame.missing_module)
            if known and known in self.versions:
                lacking = f"which {self._with_version(known)} does not have"
                return f"{who} imports {blame.missing_module}, {lacking}", f"Use another version of {known}."
            reason = f"{who} imports {blame.missing_module}, which no package here provides"
            return reason, f"Add {known or 'the package that provides it'} to the list, and lock again."
        either = " or ".join(suspects[:2])
        fix = f"Use another version of {either}." if either else ""
        if blame and blame.missing_module and provider != caller:
            wanted = ".".join(filter(None, (blame.missing_module, blame.missing_name)))
            return f"{who} uses {wanted}, which {self._with_version(provider)} does not have", fix
        return f"the error arose in {self._with_version(provider)}" if provider else "", fix

    def _with_version(self, package: str) -> str:
        return f"{package} {self.versions.get(package, '')}".strip()


def _refused_keyword(blame: Blame, log: str) -> str:
    """Return "KEYWORD to FUNCTION" if the provider refused a keyword that other code passed to it.

    The same words arise when the provider itself passes a keyword to one of its dependencies. Only the
    traceback's source lines tell the two apart, by showing who made the call.
    """
    if not (refusal := _UNKNOWN_KEYWORD.search(blame.message[:_LONGEST_ERROR])):
        return ""
    function, keyword = refusal.groups()
    files = [file for file, source in _FRAME.findall(log) if re.search(rf"\b{function}\(", source)]
    is_from_outside = files and top_level(module_of(files[-1].replace("\\", "/"))) != blame.provider
    return f"{keyword} to {function}" if is_from_outside else ""


def _shortened(error: str) -> str:
    text = " ".join(without_login(error).split()).removesuffix(":")
    return text if len(text) <= _LONGEST_ERROR else f"{text[:_LONGEST_ERROR].rsplit(' ', 1)[0]} ..."

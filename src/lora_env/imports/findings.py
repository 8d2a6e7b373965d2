"""Say what a walk found, in the same words for a lock and for an installed environment."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from lora_env import finding_ids
from lora_env.findings import Finding, Severity
from lora_env.imports.distributions import SourceFolder
from lora_env.imports.links import BrokenLink
from lora_env.imports.walk import MissingImport, Need, WalkResult
from lora_env.matrix.catalog import Catalog
from lora_env.target import Target
from lora_env.text import counted, first_few
from lora_env.values import replace

_SEVERITIES: dict[Need, Severity] = {Need.NEEDED: "error", Need.GUESSED: "note", Need.OPTIONAL: "warning"}
_MOST_NAMED = 4


def finding_for(fault: MissingImport, target: Target, catalog: Catalog) -> Finding:
    """Return the finding for a missing import. It is an error only if the trainer needs that import."""
    if isinstance(fault, BrokenLink):
        return _link_finding(fault)
    what = f"{fault.name} from {fault.module}" if fault.name else fault.module
    who = fault.place if fault.caller.is_trainers else f"{fault.caller} ({fault.place})"
    provider = fault.provider.name if fault.provider else catalog.provider_of(fault.module)
    finding_id, severity = finding_ids.LIBRARY_MISMATCH, _SEVERITIES[fault.need]
    if fault.provider:
        problem = f"which {fault.provider} does not have"
        other = "" if fault.caller.is_trainers else f", or one of {fault.caller.name} that does without"
        fix = f"Use a version of {provider} that has it{other}."
    elif provider:
        problem, fix = "which no package here provides", f"Add a version of {provider} that has it."
        severity = "warning" if severity == "note" else severity
    elif catalog.standard_library.knows(fault.module):
        finding_id = finding_ids.PYTHON_UNSUPPORTED
        problem = f"which Python {target.python} on {target.os} does not have"
        fix = f"Use a Python that has it, or another version of {fault.caller.name or 'the trainer'}."
    else:
        finding_id = finding_ids.MISSING_MODULE
        problem, fix = "which no package here provides", "Add the package that provides it to the list."
        top = fault.module.partition(".")[0]
        if isinstance(fault.caller, SourceFolder) and (fault.caller.folder / "src" / top).is_dir():
            fix = (
                "It is in the project's own src folder. Lock without --no-project, or add `-e .` to the list."
            )
    packages = tuple(filter(None, dict.fromkeys((fault.caller.name, provider))))
    unneeded = ". The trainer does not import it as it starts" if fault.need == Need.OPTIONAL else ""
    unneeded = "" if fault.caller.is_trainers else unneeded
    return Finding(finding_id, severity, packages, f"{who} imports {what}, {problem}{unneeded}", fix)


def _link_finding(link: BrokenLink) -> Finding:
    name = link.caller.name
    finding = link.fault.finding(name, link.caller.version, link.place)
    if link.need == Need.NEEDED:
        return replace(finding, message=f"{finding.message}, so importing {name} fails")
    outcome = (
        f"Importing {name} fails, but the trainer does not import it as it starts"
        if link.stops_import
        else f"Importing {name} does not seem to need that file, but what uses it will not work"
    )
    return replace(finding, severity="warning", message=f"{finding.message}. {outcome}")


def findings_of(walk: WalkResult, target: Target, catalog: Catalog) -> Iterator[Finding]:
    """Yield one finding for each pair of caller and provider, and a note if modules had to be skipped."""
    pairs = set()
    for fault in walk.missing:
        if (
            pair := (fault.caller.name, fault.provider.name if fault.provider else fault.module)
        ) not in pairs:
            pairs.add(pair)
            yield finding_for(fault, target, catalog)
    if walk.skipped:
        files = first_few(sorted({module.path for module in walk.skipped}), _MOST_NAMED)
        names = tuple(sorted({module.distribution.name for module in walk.skipped} - {""}))
        message = f"the imports of {files} were skipped, since the code is too large or could not be parsed"
        yield Finding(finding_ids.IMPORTS_UNREAD, "note", names, message)


def evidence_of(walk: WalkResult, unread: Mapping[str, str]) -> str:
    """Return the line of a summary that says how much was read."""
    modules, packages = counted(walk.modules_read, "module"), counted(len(walk.packages_read), "package")
    text = f"{modules} of {packages} were read, and none was run"
    for reason in sorted(set(unread.values())):
        names = first_few([name for name in unread if unread[name] == reason], _MOST_NAMED)
        text += f"; not read: {names} ({reason})"
    return text

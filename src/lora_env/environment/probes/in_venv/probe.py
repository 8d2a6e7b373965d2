"""Make each import that a JSON file lists, and write one JSON line about each to another file."""

from __future__ import annotations

import importlib
import io
import json
import sys
import traceback
from pathlib import Path
from typing import Any


def deleted_file_result(module: str) -> dict[str, Any]:
    """Return an error result if some package's RECORD lists this missing module, or else an empty dict."""
    from importlib.metadata import distributions

    path = module.replace(".", "/")
    for distribution in distributions():
        for line in (distribution.read_text("RECORD") or "").replace("\\", "/").splitlines():
            file = line.partition(",")[0]
            is_the_module = file in (f"{path}.py", f"{path}/__init__.py")
            if is_the_module and not Path(str(distribution.locate_file(file))).exists():
                return {"error": f"{file} was installed, and is gone", "deleted": True}
    return {}


def error_result(error: BaseException) -> dict[str, Any]:
    """Return an exception and its traceback, without the frame of this file."""
    frames = error.__traceback__ and error.__traceback__.tb_next
    return {
        "error": traceback.format_exception_only(type(error), error)[-1].strip()[:2000],
        "traceback": "".join(traceback.format_exception(type(error), error, frames))[-100_000:],
    }


def try_statement(module: str, names: list[str]) -> dict[str, Any]:
    """Run an import statement. Asking for its names is what makes a lazy module load their code."""
    try:
        if names:
            exec(f"from {module} import {', '.join(names)}", {})
        else:
            importlib.import_module(module)
    except BaseException as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        return (missing and deleted_file_result(missing)) or error_result(error)
    return {}


def try_package(module: str) -> dict[str, Any]:
    """Import a module, and return its version, the error, or that there is no such package."""
    top = module.partition(".")[0]
    try:
        loaded = importlib.import_module(top)
        # A folder that has lost its __init__.py still imports, as an empty namespace.
        if getattr(loaded, "__file__", None) is None and (gone := deleted_file_result(top)):
            return gone
        importlib.import_module(module)
    except BaseException as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and missing.partition(".")[0] == top and (gone := deleted_file_result(missing)):
            return gone
        if missing == top:
            return {"absent": True}
        # The submodule is imported only to make a lazy package load, and not every version has it.
        if not (missing and f"{module}.".startswith(f"{missing}.")):
            return error_result(error)
    return {"version": str(getattr(loaded, "__version__", ""))}


def sees_gpu(backend: str) -> bool | None:
    """Return whether torch finds a device of this backend, or None if torch cannot be asked."""
    torch: Any = sys.modules.get("torch")
    try:
        device = torch.backends.mps if backend == "mps" else torch.xpu if backend == "xpu" else torch.cuda
        return bool(device.is_available())
    except Exception:
        return None


def main(imports: str, output: str, backend: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows console takes any letter, but a pipe does not.
        sys.stdout.reconfigure(encoding="utf-8")
    with open(output, "w", encoding="utf-8", buffering=1) as lines:  # noqa: PTH123
        for module, names, is_of_stack in json.loads(Path(imports).read_bytes()):
            print(
                json.dumps(try_package(module) if is_of_stack else try_statement(module, names)), file=lines
            )
        print(json.dumps({"gpu": sees_gpu(backend) if backend != "cpu" else None}), file=lines)


if __name__ == "__main__":
    arguments, sys.argv[1:] = sys.argv[1:], []  # Some packages parse the command line as they are imported.
    main(*arguments)

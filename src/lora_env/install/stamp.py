"""The sync stamp: a file in the venv from which a sync that has nothing to do is answered at once.

The stamp holds that sync's output, with a fingerprint of every input: the arguments, the lists, the lock,
the matrix, the GPUs and the venv itself. Launchers sync at every start, so this module is used before the
rest of lora-env is imported, and it needs only a few quick modules of the standard library. If anything is
in doubt, the stamp is ignored and the full sync runs. `stamp_writer.py` writes it.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import stat
import sys
import time

NAME = "lora-env-stamp.json"
FOLDER = [0]
"""The `status` of any folder."""
_VARIABLES = ("LORA_ENV_", "CUDA_", "HIP_", "ROCR_", "HSA_", "NVIDIA_")
_GPU_TOOLS = ("nvidia-smi", "rocminfo")
_DISPLAY_CLASS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"


def content_digest(path: str) -> str:
    """Return the hash of a file, or an empty string if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return hashlib.sha256(file.read(64 << 20)).hexdigest()
    except OSError:
        return ""


def listing(folder: str, ignored: str = "") -> list[str]:
    """Return the names in a folder, without those that Python, uv and lora-env add as they run."""
    try:
        return sorted(set(os.listdir(folder)) - {"__pycache__", ".lock", ".lora-env", ignored})
    except OSError:
        return []


def status(path: str) -> list[int]:
    """Return a file's size, time of change and inode, or an empty list if it does not exist."""
    try:
        found = os.stat(path)
    except OSError:
        return []
    return FOLDER if stat.S_ISDIR(found.st_mode) else [found.st_size, found.st_mtime_ns, found.st_ino]


def _adapters() -> list[object]:
    """Return the device id and the driver's version of each display adapter in Windows' registry."""
    found: list[object] = []
    if sys.platform == "win32":
        import winreg  # Only Windows has this module.

        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _DISPLAY_CLASS) as parent:
            for number in range(winreg.QueryInfoKey(parent)[0]):
                try:
                    with winreg.OpenKey(parent, winreg.EnumKey(parent, number)) as key:
                        found += [
                            winreg.QueryValueEx(key, n)[0] for n in ("MatchingDeviceId", "DriverVersion")
                        ]
                except OSError:
                    continue
    return found


def machine(root: str = "/") -> list[object]:
    """Return facts that change whenever a GPU or its driver does.

    They come from the kernel's files where it has them, since running nvidia-smi is slow.
    """
    folders = os.environ.get("PATH", "").split(os.pathsep)
    endings = (".exe", ".bat", ".cmd") if os.name == "nt" else ("",)
    places = (
        os.path.join(folder, name + end) for folder in folders for name in _GPU_TOOLS for end in endings
    )
    tools = {path: found for path in places if (found := status(path))}
    if sys.platform != "linux":
        # The registry keeps cards that were taken out, so a stamp lasts only for the day.
        return [tools, _adapters(), time.localtime()[:3]]
    driver, wsl = content_digest(f"{root}proc/driver/nvidia/version"), listing(f"{root}usr/lib/wsl/lib")
    facts: list[object] = [
        *(tools, driver, content_digest(f"{root}proc/sys/kernel/random/boot_id")),
        *(listing(f"{root}{folder}") for folder in ("proc/driver/nvidia/gpus", "dev/dri")),
        [name for name in listing(f"{root}dev") if re.fullmatch(r"nvidia\d+|kfd|dxg", name)],
        [status(f"{root}usr/lib/wsl/lib/{name}") for name in wsl],
    ]
    if not (driver or wsl) and (smi := next((path for path in tools if path.endswith("nvidia-smi")), None)):
        import subprocess  # It is slow to import, and most machines do not need it here.

        query = [smi, "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
        try:
            facts.append(
                subprocess.run(query, input=b"", capture_output=True, timeout=5, check=False).stdout.hex()
            )
        except subprocess.SubprocessError as error:
            raise OSError from error
    return facts


def fingerprint(arguments: list[str], watched: dict[str, list[str]], hardware: list[object]) -> str:
    """Return one digest of the present state of everything that a stamp watches.

    Only this digest is stored, because arguments and variables may hold credentials.
    """
    above, venv = os.path.split(watched["venv"][0])
    variables = [
        (k, v) for k, v in os.environ.items() if k.startswith(_VARIABLES) or k in watched["variables"]
    ]
    facts = [
        [word for word in arguments if word != "--json"],
        [os.getcwd(), sys.executable, sys.version, __file__, watched, sorted(variables), hardware],
        [content_digest(path) for path in watched["files"]],
        [listing(folder, venv if folder == above else "") for folder in watched["folders"]],
        [status(path) for path in watched["statuses"]],
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def _likely_venv(arguments: list[str]) -> str:
    """Guess the venv's folder without parsing the arguments or the settings in full.

    A wrong guess is harmless: it finds no stamp, or one whose fingerprint does not match.
    """
    for word, following in zip(arguments, [*arguments[1:], ""], strict=True):
        if word.partition("=")[0] == "--venv":
            return word.partition("=")[2] or following
    for name in ("lora-env.toml", "pyproject.toml"):
        if os.path.isfile(name):
            with open(name, "rb") as file:
                text = file.read(1 << 20)
            text = text.partition(b"[tool.lora-env]")[2] if name == "pyproject.toml" else text
            found = re.search(rb"(?m)^venv\s*=\s*[\"']([^\"'\n]+)", text) if b"venv" in text else None
            return found[1].decode() if found else ".venv"
    return ".venv"


def cached_output(arguments: list[str]) -> str | None:
    """Return what `sync` would print if the stamp shows that it has nothing to do, and else None."""
    try:
        venv = os.path.realpath(_likely_venv(arguments))
        with open(os.path.join(venv, NAME), "rb") as file:
            stamp = json.load(file)
        watched, answer = stamp["watched"], stamp["json" if "--json" in arguments else "text"]
        if watched["venv"] == [venv] and stamp["fingerprint"] == fingerprint(arguments, watched, machine()):
            return answer if answer.replace("\n", "").isprintable() else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        pass
    return None

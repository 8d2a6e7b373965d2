"""Run the tests with Windows' own Python and uv, under Wine. It needs root on Debian or Ubuntu for x86_64.

python scripts/wine.py                                 the tests of files, processes, paths and encodings
python scripts/wine.py tests/install -k junction       only some tests; the arguments go to pytest
python scripts/wine.py --code-page 936 tests/windows   as on a Chinese Windows
python scripts/wine.py --run cmd                       any program, in the copy of this checkout

The first run builds the machine, and later runs keep it. If it cannot be built, the exit code is 77.
"""

import argparse
import configparser
import inspect
import os
import queue
import shutil
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from _bootstrap import CHECKOUT

CANNOT_BE_SET_UP = 77
LOCALES = {"1252": "en_US.UTF-8", "936": "zh_CN.UTF-8"}
"""Wine takes its code page from the locale in which it is started."""
LANE = CHECKOUT / "scripts" / "wine-lane.ini"
TESTS = ("python", "scripts/test.py", "-rfEs", "-p", "no:cacheprovider")

MACHINE = Path(os.environ.get("LORA_ENV_WINE_DIR") or Path.home() / ".cache" / "lora-env-wine").absolute()
ROOT = MACHINE / "debian-13"
"""A Debian of its own, because the Wine of Debian 12 cannot run uv or torch."""
DRIVE_C = ROOT / "wine" / "drive_c"
PYTHON = "Python311"
"""The oldest faults with encodings are those of Python 3.11, which most trainers ask for."""
USER = "José Ü"
"""The temporary folder and the caches lie in this user's folder."""
COPY = f"users/{USER}/lora-env 模型"
"""The checkout is copied here, to a path that neither code page can spell in full."""
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
PASSED_ON = ("_PROXY", "_proxy", "INDEX_URL", "UV_DEFAULT_INDEX", "_TIMEOUT", "HF_HUB_DISABLE_XET", "TERM")
"""The endings of the variables that reach the machine. No other of the host's settings does."""


def inside(*command: str, code_page: str = "1252", folder: str = "") -> list[str]:
    """Return the command line that runs a command in the machine. All that it starts ends with it."""
    variables = {
        **{name: value for name, value in os.environ.items() if name.endswith(PASSED_ON)},
        **dict.fromkeys(("PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), f"Z:{CERTIFICATES}"),
        "DEBIAN_FRONTEND": "noninteractive",
        "HOME": "/root",
        "KMP_AFFINITY": "disabled",  # torch's OpenMP would otherwise abort on a call that Wine lacks.
        "LC_ALL": LOCALES[code_page],
        "PATH": "/usr/sbin:/usr/bin",
        "PIP_COMPILE": "0",  # Most of what pip would compile for the tests' venv is never imported.
        "USER": USER,
        "WINEDEBUG": "-all",
        # NumPy aborts on Wine's own C runtime. The others would offer downloads or a debugger's window.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winedbg.exe,winewayland.drv=",
        "WINEPATH": f"C:\\{PYTHON}",
        "WINEPREFIX": "/wine",
    }
    return [
        *("bwrap", "--bind", str(ROOT), "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"),
        *("--unshare-pid", "--die-with-parent", "--chdir", f"/wine/drive_c/{folder}" if folder else "/"),
        *(word for file in ("/etc/resolv.conf", CERTIFICATES) for word in ("--ro-bind-try", file, file)),
        *("--ro-bind", "/sys", "/sys"),  # Wine counts the cores there.
        "--clearenv",
        *(word for name, value in variables.items() for word in ("--setenv", name, value)),
        *command,
    ]


def build() -> None:
    """Build the machine, unless an earlier run has finished building it in the same way."""
    stamp, recipe = MACHINE / "built", inspect.getsource(build).encode()
    if stamp.exists() and stamp.read_bytes() == recipe and shutil.which("bwrap"):
        return
    print(f"Building a machine with Wine in {MACHINE}", file=sys.stderr)

    def run(*command: str | Path) -> None:
        subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=True)

    install = ("apt-get", "install", "-qq", "--no-install-recommends")
    if not (shutil.which("debootstrap") and shutil.which("bwrap")):
        run("apt-get", "update", "-qq")
        run(*install, "debootstrap", "bubblewrap")
    run("micromamba", "--version")
    stamp.unlink(missing_ok=True)
    shutil.rmtree(ROOT, ignore_errors=True)
    ROOT.mkdir(parents=True)
    # debootstrap mounts /proc in the new root, and a namespace of its own leaves no mount behind.
    run("unshare", "--mount", "debootstrap", "--variant=minbase", "trixie", ROOT)
    (ROOT / "etc" / "locale.gen").write_text("".join(f"{name} UTF-8\n" for name in LOCALES.values()))
    run(*inside("--cap-add", "ALL", *install, "wine", "wine64", "locales"))
    run(*inside("sh", "-c", "wine wineboot --init && wineserver --wait"))
    conda = ("--platform", "win-64", "--override-channels", "--channel", "conda-forge", "--always-copy")
    run("micromamba", "create", "--yes", *conda, "--prefix", DRIVE_C / PYTHON, "python=3.11")
    # These two are laid out for Linux, and Windows would take `lib` for `Lib`.
    for name in ("lib", "bin"):
        shutil.rmtree(DRIVE_C / PYTHON / name, ignore_errors=True)
    run(*inside("wine", "python", "-c", "import ssl, ctypes"))
    stamp.write_bytes(recipe)


def copy_checkout() -> None:
    """Bring the machine's copy of the checkout up to date. Its venvs stay."""
    copy = DRIVE_C / COPY
    for entry in copy.glob("*"):
        if not entry.name.startswith(".venv"):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    ignored = shutil.ignore_patterns(".*cache", ".git", ".hypothesis", ".venv*", "__pycache__")
    shutil.copytree(CHECKOUT, copy, ignore=ignored, dirs_exist_ok=True)


def under_wine(command: list[str], code_page: str) -> int:
    """Run a Windows program in the copy of the checkout, and return its exit code."""
    return subprocess.call(inside("wine", *command, code_page=code_page, folder=COPY))


def run_lane() -> list[int]:
    """Run the parts of the lane side by side, and return their exit codes.

    Each call to Windows is a message to Wine's server, which takes twice as long from another core. So each
    part gets one core, and a server of its own.
    """
    parts = configparser.ConfigParser(allow_no_value=True, delimiters=("=",))
    parts.optionxform = str
    parts.read_string(LANE.read_text(encoding="utf-8"))
    free_cores = queue.SimpleQueue()
    for core in os.sched_getaffinity(0):
        free_cores.put(core)

    def run(part: str, arguments: Iterable[str]) -> int:
        command = inside("wine", *TESTS, "-n", "2", *arguments, code_page=part.split()[0], folder=COPY)
        core = free_cores.get()
        done = subprocess.run(
            ["taskset", "--cpu-list", str(core), *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
        free_cores.put(core)
        sys.stdout.buffer.write(f"\nUnder Wine, code page {part}\n".encode() + done.stdout)
        sys.stdout.flush()
        return done.returncode

    if code := run("1252 making the venv that all the parts share", ["--version"]):
        return [code]
    with ThreadPoolExecutor(free_cores.qsize()) as pool:
        return list(pool.map(lambda part: run(part, parts[part]), parts.sections()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--code-page", choices=LOCALES, default="1252")
    parser.add_argument("--run", nargs=argparse.REMAINDER, help="a Windows program and its arguments")
    options, arguments = parser.parse_known_args()
    try:
        build()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.stderr.buffer.write((getattr(error, "output", None) or b"")[-4000:])
        line = "!" * 100
        print(f"{line}\nWINE COULD NOT BE SET UP, SO NOTHING RAN UNDER IT\n{error}\n{line}", file=sys.stderr)
        return CANNOT_BE_SET_UP
    copy_checkout()
    if options.run:
        return under_wine(options.run, options.code_page)
    codes = [under_wine([*TESTS, *arguments], options.code_page)] if arguments else run_lane()
    return 1 if any(codes) else 0


if __name__ == "__main__":
    sys.exit(main())

#!/bin/sh
# Copy this into a trainer's top folder. It gets lora-env, runs `lora-env sync` there with the
# arguments that it was given, and exits with that command's code.
set -u

# What pip installs lora-env from: a git+https URL with a commit, a wheel or a folder. If this is
# empty, the lora-env on PATH is used.
source=""

source=${LORA_ENV_SOURCE:-$source}
CDPATH='' cd -- "$(dirname -- "$0")" || exit 3
tool=.lora-env/tool

fail() {
    printf 'error: %s\n' "$2" >&2
    exit "$1"
}

find_python() {
    for name in "${LORA_ENV_PYTHON:-python3}" python python3.14 python3.13 python3.12 python3.11 python3.10; do
        if "$name" -I -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 10))' >/dev/null 2>&1; then
            printf '%s\n' "$name"
            return
        fi
    done
    return 1
}

# Git Bash runs a Windows Python, whose venvs have another layout.
programs() {
    if [ -d "$tool/Scripts" ]; then echo "$tool/Scripts"; else echo "$tool/bin"; fi
}

if [ -z "$source" ]; then
    command -v lora-env >/dev/null || fail 2 "lora-env is not on PATH. Set LORA_ENV_SOURCE, or source in $0."
    exec lora-env sync "$@"
fi

wanted=$(printf '%s' "$source" | cksum)
if [ "$(cat "$tool/source" 2>/dev/null)" != "$wanted" ] || [ ! -x "$(programs)/python" ]; then
    echo "Installing lora-env into $tool" >&2
    python=$(find_python) || fail 3 "Python 3.10 or later is needed, with its venv module (python3-venv)."
    "$python" -I -m venv --clear "$tool" >&2 || fail 3 "$tool could not be made. See the message above."
    echo '*' >"$tool/.gitignore"
    "$(programs)/python" -I -m pip install --quiet --disable-pip-version-check -- "$source" >&2 ||
        fail 3 "lora-env could not be installed. See pip's message above."
    printf '%s\n' "$wanted" >"$tool/source"
fi
exec "$(programs)/python" -I -m lora_env sync "$@"

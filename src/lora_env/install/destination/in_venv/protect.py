"""Copied into an environment by `lora-env sync --protect`, and run by its .pth file whenever Python starts.

It names the .txt file beside it as a constraint for pip, and for any uv that this Python starts.
`lora-env sync --no-protect` takes it away.
"""

import os


def start() -> None:
    path = __file__[: -len(".py")] + ".txt"
    if len(path.split()) > 1:
        # Both tools split these variables at spaces. Importing urllib would slow every start.
        quoted = "".join(
            chr(byte) if 32 < byte < 127 and byte not in b"%#?" else f"%{byte:02X}"
            for byte in os.fsencode(path.replace(os.sep, "/"))
        )
        path = "file:" + (quoted if quoted.startswith("//") else "///" + quoted.lstrip("/"))
    for name in ("PIP_CONSTRAINT", "UV_CONSTRAINT"):
        others = [word for word in os.environ.get(name, "").split() if "_lora_env_protect" not in word]
        os.environ[name] = " ".join([*others, path])

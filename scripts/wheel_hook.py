"""Hatch's build hook: puts the matrix into the wheel as JSON too, which loads ten times as fast as TOML.

`src/lora_env/tables.py` reads it, and takes an entry only for the very bytes that it was made from.
"""

import json
import tempfile
import zlib
from pathlib import Path

import tomli
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ParsedMatrix(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        matrices = Path(self.root, "matrices")
        for path in sorted(matrices.rglob("*.toml")):
            text = path.read_text("utf-8-sig")
            parsed = Path(self.scratch.name, path.relative_to(matrices)).with_suffix(".json")
            parsed.parent.mkdir(parents=True, exist_ok=True)
            data = json.dumps(tomli.loads(text), separators=(",", ":"))
            parsed.write_bytes(f"[{zlib.crc32(path.read_bytes())},{data}]".encode())
        build_data["force_include"][self.scratch.name] = "lora_env/data/parsed"

    def finalize(self, version: str, build_data: dict, artifact_path: str) -> None:
        self.scratch.cleanup()

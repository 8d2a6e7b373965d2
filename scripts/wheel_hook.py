"""Hatch's build hook: puts the matrix into the wheel as JSON too, which loads ten times as fast as TOML.

`src/lora_env/tables.py` reads it, and takes a file only for the very bytes that it was made from.
"""

import json
import tempfile
import zlib
from pathlib import Path

import tomli
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def write_parsed(matrices: Path, folder: Path) -> None:
    for path in matrices.rglob("*.toml"):
        parsed = (folder / path.relative_to(matrices)).with_suffix(".json")
        parsed.parent.mkdir(parents=True, exist_ok=True)
        entry = [zlib.crc32(path.read_bytes()), tomli.loads(path.read_text("utf-8-sig"))]
        parsed.write_bytes(json.dumps(entry, separators=(",", ":")).encode())


class ParsedMatrix(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        if version != "editable":
            write_parsed(Path(self.root, "matrices"), Path(self.scratch.name))
            build_data["force_include"][self.scratch.name] = "lora_env/data/parsed"

    def finalize(self, version: str, build_data: dict, artifact_path: str) -> None:
        self.scratch.cleanup()

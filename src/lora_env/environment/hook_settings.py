"""This module reads the settings of the start-up hook that `sync` puts into a venv."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

HOOK_MODULE = "_lora_env_hook"


def installed_settings(site_packages: Path) -> dict[str, Any]:
    """Return the hook's settings, or an empty dict if there is no hook or its file is damaged."""
    try:
        settings = json.loads((site_packages / f"{HOOK_MODULE}.json").read_bytes())
    except (OSError, ValueError):
        return {}
    return settings if isinstance(settings, dict) else {}

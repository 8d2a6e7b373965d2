"""lora-env syncs the venv from which it is running."""

from lora_env.environment.venvs import Venv
from support.installing import Runtime, lock, ok
from support.windows import leftovers


def test_even_exact_keeps_it_and_nothing_is_left_behind(project, index):
    runtime = Runtime(project)
    runtime.own = Venv(runtime.own.path.rename(project.venv.path))
    info = runtime.venv.site_packages / "lora_env-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(
        "Metadata-Version: 2.1\nName: lora-env\nVersion: 1.0\nRequires-Dist: a<2\n"
    )
    for version in ("1.0", "2.0"):
        index.wheel("a", version)
        lock(runtime, f"a=={version}\n")
        ok(runtime.sync("--exact"))
        assert runtime.installed == {"a": version, "lora-env": "1.0"}
    (conflict,) = (f for f in ok(runtime.sync("--exact")).json["findings"] if f["id"] == "library-mismatch")
    assert "a venv of its own" in conflict["fix"]
    assert leftovers(runtime) == []

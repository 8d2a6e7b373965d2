"""Work out what a venv needs for its GPU beyond packages: environment variables, and ZLUDA."""

from __future__ import annotations

from lora_env import finding_ids
from lora_env.environment.venvs import Venv
from lora_env.findings import Finding
from lora_env.install.destination.startup import hook_files, installed_hook
from lora_env.install.gpu import hip, rocm, zluda
from lora_env.lockfile.model import Lock, LockedZluda
from lora_env.machine.system import System
from lora_env.matrix.judge import TORCH, Judge
from lora_env.values import Struct, field


class GpuSetup(Struct, frozen=True):
    """A GPU setup lists the files that a sync adds to a venv so that torch can use the GPU."""

    hook: dict[str, bytes] = field(default_factory=dict)
    """These are the files of the start-up hook, by name."""
    zluda_files: list[str] = field(default_factory=list)
    """These files must be in the venv's ZLUDA folder."""
    findings: list[Finding] = field(default_factory=list)
    can_import: bool = True
    """This is False if torch cannot be imported on this machine, because the HIP SDK is missing."""

    def is_installed_in(self, venv: Venv) -> bool:
        return installed_hook(venv) == self.hook and all(
            (venv.zluda / name).is_file() for name in self.zluda_files
        )


def gpu_setup(lock: Lock, judge: Judge, *, gpu_is_here: bool, system: System | None = None) -> GpuSetup:
    """Return the setup for the GPUs of the judge's target, which need not be those that the lock names."""
    if lock.zluda:
        return _zluda_setup(lock.zluda, judge, gpu_is_here)
    flavour = judge.flavour(TORCH, lock.builds[TORCH]) if TORCH in lock.builds else None
    if judge.target.backend != "rocm" or flavour is None:
        return GpuSetup()
    system = system or System()
    environment, findings = _gfx_override(lock, judge)
    for_wsl, warnings = rocm.under_wsl(system, flavour)
    if gpu_is_here:
        environment |= rocm.hiding_integrated_gpu(system, judge.matrix.gpus, judge.target.gpus)
    return GpuSetup(hook_files(environment | for_wsl, None), findings=[*findings, *warnings])


def _gfx_override(lock: Lock, judge: Judge) -> tuple[dict[str, str], list[Finding]]:
    """Return the variable with which a Radeon that torch has no kernels for runs those of a similar card."""
    stack = judge.stack(lock.builds[TORCH])
    overrides = {judge.borrowed_kernels(gpu, stack.architectures) for gpu in judge.target.gpus if stack}
    if len(overrides) == 1 and (override := overrides.pop()):
        message = f"the venv sets HSA_OVERRIDE_GFX_VERSION={override} for the {judge.target.gpu_names}"
        note = Finding(finding_ids.GFX_OVERRIDE, "note", (TORCH,), message)
        return {"HSA_OVERRIDE_GFX_VERSION": override}, [note]
    if len(overrides) > 1:
        message = (
            "only some of these GPUs need HSA_OVERRIDE_GFX_VERSION, and it applies to all, so it is not set"
        )
        fix = "Pass --gpu with the card that you train on."
        return {}, [Finding(finding_ids.GFX_OVERRIDE, "warning", (TORCH,), message, fix)]
    return {}, []


def _zluda_setup(locked: LockedZluda, judge: Judge, gpu_is_here: bool) -> GpuSetup:
    """Return the setup for a ZLUDA lock. A missing HIP SDK is an error only if the GPU is in this machine."""
    matrix, gpus = judge.matrix, judge.target.gpus
    supported = matrix.zluda.sdks_for(locked.hip_sdks, gpus)
    setup = matrix.zluda.setup
    sdks = hip.installed_sdks(setup.text("default-hip-folder"))
    sdk = next((sdks[version] for version in supported if version in sdks), None)
    variables = setup.table("environment")
    environment = {name: variables.text(name) for name in variables.data}
    findings = matrix.zluda.rocblas_warnings(gpus)
    if sdk is None:
        findings.append(hip.missing_sdk(supported, list(sdks), "error" if gpu_is_here else "warning"))
    else:
        environment["HIP_PATH"] = str(sdk)
        if (index := hip.first_discrete_device(sdk, matrix.gpus)) is not None:
            environment["HIP_VISIBLE_DEVICES"] = str(index)
    hook = hook_files(environment, zluda.hook_settings(matrix.zluda, locked, sdk))
    return GpuSetup(hook, zluda.required_files(matrix.zluda), findings, can_import=sdk is not None)

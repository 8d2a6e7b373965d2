"""The operation behind `lora-env detect`."""

from __future__ import annotations

from lora_env.machine.detect import Machine
from lora_env.operations.workspace import Workspace, WorkspaceOptions
from lora_env.values import Struct


class DetectRequest(Struct, frozen=True, kw_only=True):
    """The matrix whose table of GPUs is used to recognise this machine's cards."""

    workspace: WorkspaceOptions


def detect(request: DetectRequest) -> Machine:
    """Find this machine's GPUs, driver, OS and Python."""
    return Workspace(request.workspace).machine

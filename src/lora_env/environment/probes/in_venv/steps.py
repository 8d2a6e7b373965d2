"""Run the one step of the smoke test that the command line names, and write its outcome to a JSON file."""

from __future__ import annotations

import importlib
import importlib.util
import io
import json
import os
import sys
import traceback
from typing import Any


class NotTried(Exception):
    """The step cannot run, because a package or a device that it needs is missing."""


def require(module: str) -> Any:
    """Import and return a module. Raise NotTried if its package is not installed."""
    if importlib.util.find_spec(module.partition(".")[0]) is None:
        raise NotTried(f"{module.partition('.')[0]} is not installed")
    return importlib.import_module(module)


def expect(condition: Any, problem: str) -> None:
    """Raise RuntimeError with `problem` unless the condition holds."""
    if not condition:
        raise RuntimeError(problem)


def best_device() -> str:
    """Return the kind of GPU that torch can use, or `cpu`."""
    torch = require("torch")
    for name, backend in (
        ("cuda", torch.cuda),
        ("xpu", getattr(torch, "xpu", None)),
        ("mps", getattr(torch.backends, "mps", None)),
    ):
        if backend is not None and backend.is_available():
            return name
    return "cpu"


def expect_falling_loss(torch: Any, parameters: Any, optimizer: Any, loss_of: Any) -> None:
    """Train for twenty steps, and raise unless the loss falls by a tenth."""
    losses = []
    for _ in range(20):
        optimizer.zero_grad()
        loss = loss_of(*parameters)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    expect(losses[-1] < 0.9 * losses[0], f"the loss went from {losses[0]:.4g} to {losses[-1]:.4g}")


def nms(device: str) -> None:
    """Run one of torchvision's compiled operators, which fails if it was built for another torch."""
    torch, operators = require("torch"), require("torchvision.ops")
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]], device=device)
    kept = operators.nms(boxes, torch.tensor([0.9, 0.8, 0.7], device=device), 0.5).tolist()
    expect(kept == [0, 2], f"it kept boxes {kept}, not [0, 2]")


def numpy(device: str) -> None:
    """Pass an array to torch and back, which fails if torch was built for another major NumPy."""
    torch, np = require("torch"), require("numpy")
    total = torch.from_numpy(np.ones(3, dtype="float32")).to(device).sum().cpu().numpy()
    expect(total == 3, f"three ones came back as {total}")


def lora(device: str) -> None:
    """Train a low-rank adapter on a frozen matrix."""
    torch = require("torch")
    torch.manual_seed(0)
    x, frozen = torch.randn(64, 32).to(device), torch.randn(32, 32).to(device)
    wanted = x @ (frozen + torch.randn(32, 1).to(device) @ torch.randn(1, 32).to(device) / 8)
    parameters = [
        (torch.randn(32, 4) / 8).to(device).requires_grad_(),
        torch.zeros(4, 32, device=device, requires_grad=True),
    ]
    optimizer = torch.optim.AdamW(parameters, lr=0.03)
    expect_falling_loss(
        torch, parameters, optimizer, lambda down, up: (x @ frozen + x @ down @ up - wanted).square().mean()
    )


def attention(device: str) -> None:
    """Run xformers' attention forwards and backwards, and compare its result with plain attention."""
    torch, operators = require("torch"), require("xformers.ops")
    if device != "cuda":
        raise NotTried("it needs a CUDA GPU")
    torch.manual_seed(0)
    q = torch.randn(2, 64, 4, 64, device=device, dtype=torch.float16, requires_grad=True)
    result = operators.memory_efficient_attention(q, q, q)
    result.sum().backward()
    heads = q.detach().float().transpose(1, 2)
    wanted = ((heads @ heads.transpose(2, 3) / 8).softmax(-1) @ heads).transpose(1, 2)
    expect(torch.allclose(result.float(), wanted, atol=0.05), "its result is not that of plain attention")


def triton_kernel(device: str) -> None:
    """Compile and run a triton kernel."""
    torch = require("torch")
    require("triton")
    if device not in ("cuda", "xpu") and not os.environ.get("TRITON_INTERPRET"):
        raise NotTried("it needs a GPU")
    # triton compiles from a function's source, so the kernel is a file of its own.
    spec: Any = importlib.util.spec_from_file_location("kernel", __file__.replace("steps.py", "kernel.py"))
    kernel = sys.modules["kernel"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(kernel)
    values = torch.arange(128.0, device=device)
    doubled = torch.zeros_like(values)
    kernel.double[(1,)](values, doubled)
    expect(torch.equal(doubled, 2 * values), "the kernel gave a wrong result")


def optimizer_8bit(device: str) -> None:
    """Train with bitsandbytes' 8-bit AdamW."""
    torch, optimizers = require("torch"), require("bitsandbytes.optim")
    # bitsandbytes keeps 32-bit state for small tensors, so this tensor must be large.
    parameters = [torch.ones(8192, device=device, requires_grad=True)]
    try:
        expect_falling_loss(
            torch, parameters, optimizers.AdamW8bit(parameters, lr=0.05), lambda p: p.square().mean()
        )
    except Exception:
        if device in ("cpu", "mps"):
            raise NotTried(f"this bitsandbytes has none for the {device.upper()}") from None
        raise


def dot(device: str, dtype: str) -> None:
    """Compute a dot product, which needs cuBLAS calls that old ZLUDA releases lack."""
    torch = require("torch")
    ones = torch.ones(64, device=device, dtype=getattr(torch, dtype))
    result = torch.dot(ones, ones).item()
    expect(result == 64, f"it gave {result}, not 64")


def dot_bf16(device: str) -> None:
    torch = require("torch")
    on_nvidia = device == "cuda" and not torch.version.hip
    if on_nvidia and torch.cuda.get_device_capability()[0] < 8:
        raise NotTried("this GPU has no bf16")
    dot(device, "bfloat16")


def jax_operation() -> str:
    """Compile and run a jax function, and return the backend that jax used."""
    jax = require("jax")
    ones = jax.numpy.ones((8, 8))
    total = float(jax.jit(lambda a: (a @ a).sum())(ones))
    expect(total == 512, f"it gave {total}, not 512")
    return str(jax.default_backend())


STEPS = {
    "nms": nms,
    "numpy": numpy,
    "lora": lora,
    "attention": attention,
    "triton": triton_kernel,
    "8-bit": optimizer_8bit,
    "dot-fp32": lambda device: dot(device, "float32"),
    "dot-bf16": dot_bf16,
}


def main(output: str, step: str, allowed: str) -> None:
    """Run a step and write its outcome. `allowed` is `any` for the best device, or `cpu`."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows console takes any letter, but a pipe does not.
        sys.stdout.reconfigure(encoding="utf-8")
    outcome = {"status": "passed", "device": "", "detail": ""}
    try:
        if step == "jax":
            outcome["device"] = jax_operation()
        else:
            outcome["device"] = best_device() if allowed == "any" else "cpu"
            STEPS[step](outcome["device"])
    except NotTried as reason:
        outcome.update(status="not tried", device="", detail=str(reason))
    except BaseException as error:
        outcome.update(
            status="failed", detail=traceback.format_exception_only(type(error), error)[-1].strip()
        )
    with open(output, "w", encoding="utf-8") as file:  # noqa: PTH123
        json.dump(outcome, file)


if __name__ == "__main__":
    main(*sys.argv[1:])

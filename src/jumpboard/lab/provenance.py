"""What a record says about the machine and the code that made it."""

import platform
import sys
from pathlib import Path

import torch

from jumpboard import __version__
from jumpboard.lab.checkout import commit_of


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "Apple GPU"
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"CPU ({names[0] if names else platform.processor() or platform.machine()})"


def library_versions() -> dict[str, str]:
    """The versions of Python and of the numerical libraries that this process has loaded."""
    libraries = ("numpy", "scipy", "torch", "torchvision", "timm", "transformers")
    loaded = {name: str(sys.modules[name].__version__) for name in libraries if sys.modules.get(name)}
    return {"python": platform.python_version(), "jumpboard": __version__, **loaded}


def commit() -> str:
    """The commit of the checkout, or the one that the wheel was built from."""
    package = Path(__file__).resolve().parents[1]
    stamp = package / "_commit"
    return stamp.read_text() if stamp.exists() else commit_of(package.parents[1])

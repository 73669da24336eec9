"""The saved states of one training, so that it goes on where it was stopped, killed or last asked for."""

import time
from pathlib import Path

import torch
from torch import Tensor

from jumpboard.lab.loop import Loop
from jumpboard.lab.saving import load_tensors, save_tensors
from jumpboard.lab.workspace import Workspace

TRAINING_PER_SAVING = 20  # an epoch's end is skipped while saving would take over a twentieth of the time


class Bookmarks:
    """`folder` holds `STEP.pt` for each step that was asked for, and the state on the way to `stop`."""

    def __init__(self, folder: Path, stop: int, workspace: Workspace) -> None:
        self.folder, self.stop, self.workspace, self.due = folder, stop, workspace, 0.0
        self.final, self.latest = folder / f"{stop}.pt", folder / f"towards-{stop}.pt"

    @property
    def is_due(self) -> bool:
        return time.perf_counter() > self.due

    def restore(self, loop: Loop) -> None:
        """Values are copied in place, since a CUDA graph has recorded where they live."""
        earlier = sorted((int(path.stem), path) for path in self.folder.glob("[0-9]*.pt"))
        paths = [*(path for step, path in earlier if step < self.stop), self.latest]
        saved = next(filter(None, (load_tensors(path) for path in reversed(paths) if path.exists())), None)
        if saved is None:
            return
        if not loop.optimiser.state:
            loop.rehearse(1)
        loop.model.load_state_dict(saved["weights"])
        for tensor, value in zip(_progress(loop), saved["progress"], strict=True):
            tensor.copy_(value)
        loop.generator.set_state(saved["order"])
        torch.set_rng_state(saved["dropout"]["cpu"])
        if loop.device.type != "cpu" and (state := saved["dropout"].get(loop.device.type)) is not None:
            torch.get_device_module(loop.device).set_rng_state(state, loop.device)

    def save(self, loop: Loop, path: Path) -> None:
        start, device = time.perf_counter(), loop.device
        dropout = {"cpu": torch.get_rng_state()}
        if device.type != "cpu":
            dropout[device.type] = torch.get_device_module(device).get_rng_state(device)
        is_over = int(loop.step) == loop.total_steps
        progress = [] if is_over else [tensor.detach().cpu() for tensor in _progress(loop)]
        state = {"progress": progress, "order": loop.generator.get_state(), "dropout": dropout}
        save_tensors(path, {"weights": loop.model.state_dict(), **state})
        self.workspace.saves.append(path)
        self.due = start + TRAINING_PER_SAVING * (time.perf_counter() - start)

    def finish(self, loop: Loop) -> None:
        self.save(loop, self.final)
        self.latest.unlink(missing_ok=True)


def _progress(loop: Loop) -> list[Tensor]:
    moments = [x for p in loop.parameters for x in loop.optimiser.state.get(p, {}).values()]
    return [*moments, loop.plan, loop.step, loop.losses]

"""Recording a model's update as one CUDA graph, after "Whole-network capture" in PyTorch's CUDA notes.

A small ResNet's update is hundreds of kernels that each take less time than Python needs to launch one.
"""

import gc
import warnings
from collections.abc import Callable

import torch

from jumpboard.lab.loop import Loop

REHEARSALS = 3  # they let cuDNN choose its kernels and the optimiser allocate its state


def recorded_update(loop: Loop, stream: torch.cuda.Stream) -> Callable[[], None]:
    """`loop.update` as a graph, or as it is if it cannot be one. `stream` must be the current stream."""
    loop.rehearse(REHEARSALS)
    if _waits_for_gpu(loop):
        warnings.warn(
            "The model or its loss waits for the GPU (as `.item()` does), so it trains without a CUDA graph.",
            stacklevel=2,
        )
        return loop.update
    loop.optimiser.zero_grad()  # the graph allocates the gradients in its own pool
    for group in loop.optimiser.param_groups:
        if "capturable" in group:
            group["capturable"] = True  # set earlier, it makes Adam warn about every step outside a graph
    graph = torch.cuda.CUDAGraph()
    collecting = gc.isenabled()
    gc.collect()
    gc.disable()  # freeing a dead graph during a recording would break that recording
    try:
        # Other threads, such as a DataLoader's, may go on using CUDA meanwhile.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            loop.update()
    except RuntimeError as error:
        raise RuntimeError(
            f"Recording a CUDA graph failed ({error}). Set JUMPBOARD_TUNING=plain to train without one."
        ) from error
    finally:
        if collecting:
            gc.enable()
    return graph.replay


def _waits_for_gpu(loop: Loop) -> bool:
    """Find out beforehand, because a failed recording can leave CUDA unusable."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            loop.rehearse(1)
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return any("called a synchronizing" in str(warning.message) for warning in caught)

"""A real network's Lipschitz constant in its parameters, from its norms, layer by layer."""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import pandas as pd
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from jumpboard.arguments import require_non_negative, require_positive
from jumpboard.growth.plumbing.batches import map_tensors, read_batches, tensors_in
from jumpboard.growth.plumbing.modes import evaluation, unwrap
from jumpboard.guarantees.covering import ParameterBall
from jumpboard.guarantees.layers import Reach, Rules
from jumpboard.limits import require_size

BRIER_LIPSCHITZ = math.sqrt(0.5)  # of ½‖softmax(logits) − e_y‖², in the logits
QUERIES = {"get", "dim", "size", "numel", "len", "is_floating_point", "is_contiguous"}
MAX_WEIGHTS = 2**24  # in one layer, whose spectral norm takes a full singular value decomposition
LISTED = {"linear", "conv1d", "conv2d", "batch_norm", "layer_norm", "rms_norm", "add"}


def layer_constants(
    model: nn.Module, inputs: Tensor, *, input_norm: float, radius: float, free: Iterable[str] | None = None
) -> pd.DataFrame:
    """Λ_l = gain_l Λ_{l−1} + (the layer's own sensitivity), along one forward pass in evaluation mode.

    The parameters named in `free` (by default all) may move by `radius`, together, from their present
    values. `input_norm` bounds ‖x‖ for every possible input; of the batch `inputs` only the shape matters.
    Each row gives a layer's `gain`, a bound on the `size` of its output, and that output's `lipschitz`
    constant in the parameters. The last row is the model's output. `radius` may be 0.

    The forward pass may use Linear, Conv1d and Conv2d with zero padding, RMSNorm, LayerNorm, BatchNorm with
    stored statistics, ReLU, GELU, Tanh, dropout, means and global average pooling, sums of two hidden
    states, reshaping and slicing. That includes the default block of `grow`. Any other operation, such as
    attention or max pooling, is refused by name, as is a layer of more than 2²⁴ weights. A norm with
    eps=0 after a free parameter makes the constant infinite, and so does overflow.
    """
    require_positive("input_norm", input_norm)
    require_non_negative("radius", radius)
    model = unwrap(model)
    if not isinstance(inputs, Tensor) or not inputs.is_floating_point() or inputs.ndim < 2:
        raise ValueError("inputs must be a floating-point tensor with a batch axis, such as x[:1].")
    require_size("The batch of inputs", inputs.numel())
    for name, parameter in model.named_parameters():
        require_size(f"The parameter {name}", parameter.numel(), MAX_WEIGHTS)
    if not all(tensor.isfinite().all() for tensor in (*model.parameters(), *model.buffers())):
        raise ValueError("The model has a weight that is NaN or infinite. Did its training diverge?")
    (example,) = next(read_batches([inputs[:1]], model, need_targets=False)).args
    largest = inputs.detach().cpu().double().flatten(1).norm(dim=1).max().item()
    if not largest <= input_norm * (1 + 1e-6):
        raise ValueError(f"An input has norm {largest:.4g}. input_norm must bound every possible input.")
    walk = _Walk(model, radius, _free_parameters(model, free))
    walk.remember(example, Reach(input_norm, 0.0, example.numel()))
    with evaluation(model), ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(walk.entering(name)))
            hooks.enter_context(module.register_forward_hook(walk.leave))
        with walk:
            output = model(example)
    last = walk.recall(output)
    if not isinstance(last, Reach):
        raise ValueError("The model must return one tensor that is computed from its input.")
    rows = [*walk.rows, ("output", "output", 1.0, last.size, last.lipschitz)]
    return pd.DataFrame(rows, columns=["layer", "operation", "gain", "size", "lipschitz"])


def network_ball(
    model: nn.Module,
    inputs: Tensor,
    *,
    input_norm: float,
    radius: float,
    free: Iterable[str] | None = None,
    loss_lipschitz: float = BRIER_LIPSCHITZ,
    bound: float = 1.0,
) -> ParameterBall:
    """Λ = `loss_lipschitz` × the last constant of `layer_constants`. The defaults are the Brier loss's.

    The ball is centred on the model, so its bounds hold only on examples that the model was not fitted to.
    `loss_lipschitz` is the loss's Lipschitz constant in the model's output, and the loss lies in
    [0, `bound`]. The other arguments, and the layers that are covered, are those of `layer_constants`.
    Any fixed plane through the centre is `dataclasses.replace(ball, dimension=2)`.
    """
    require_positive("loss_lipschitz", loss_lipschitz)
    moving = _free_parameters(unwrap(model), free)
    layers = layer_constants(model, inputs, input_norm=input_norm, radius=radius, free=moving)
    dimension = sum(parameter.numel() for parameter in moving.values())
    return ParameterBall(dimension, radius, loss_lipschitz * float(layers["lipschitz"].iloc[-1]), bound)


def _free_parameters(model: nn.Module, free: Iterable[str] | None) -> dict[str, nn.Parameter]:
    parameters = dict(model.named_parameters())
    names = list(parameters if free is None else [free] if isinstance(free, str) else free)
    unknown = [name for name in names if not isinstance(name, str) or name not in parameters]
    if unknown or not names:
        got = repr(unknown[0])[:80] if unknown else "none"
        raise ValueError(f"free must hold one or more names from model.named_parameters(); got {got}.")
    return {name: parameters[name] for name in names}


class _Walk(TorchFunctionMode):
    """Follows every PyTorch call of a forward pass, and refuses any that it cannot bound."""

    def __init__(self, model: nn.Module, radius: float, free: dict[str, nn.Parameter]) -> None:
        super().__init__()
        self.radius, self.free = radius, set(map(id, free.values()))
        self.states: dict[int, tuple[Tensor, int, Reach]] = {}  # holding the tensor keeps its id unique
        self.path = [type(model).__name__]
        self.rows: list[tuple[str, str, float, float, float]] = []

    def entering(self, name: str) -> Callable[..., None]:
        return lambda *_: self.path.append(name or self.path[0])

    def leave(self, *_: Any) -> None:
        self.path.pop()

    def remember(self, tensor: Tensor, reach: Reach) -> None:
        self.states[id(tensor)] = tensor, tensor._version, replace(reach, entries=tensor.numel())

    def recall(self, value: Any) -> Any:
        if id(value) not in self.states:
            return value
        _, version, reach = self.states[id(value)]
        if version != value._version:
            raise ValueError("A hidden state was changed in place through a view. Use z = z + ... instead.")
        return reach

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, operation = kwargs or {}, func.__name__.strip("_")
        given = tensors_in((args, kwargs))
        hidden = [tensor for tensor in given if id(tensor) in self.states]
        if not hidden and not self.free.intersection(map(id, given)):
            return func(*args, **kwargs)
        reach_args, reach_kwargs = map_tensors(self.recall, (args, kwargs))
        output = func(*args, **kwargs)
        if operation in QUERIES and not isinstance(output, Tensor):
            return output
        operation = "add" if operation == "iadd" else operation
        covered = (
            hasattr(Rules, operation)
            and isinstance(output, Tensor)
            and output.is_floating_point()
            and isinstance(reach_args[0] if args else reach_kwargs.get("input"), Reach)
            and (len(hidden) == 1 or operation == "add")
        )
        if not covered:
            raise ValueError(
                f"There is no norm bound for {operation!r} as {self.path[-1]!r} uses it. The bound covers "
                "residual networks of Linear, Conv1d, Conv2d, RMSNorm, LayerNorm, BatchNorm, ReLU, GELU, "
                "Tanh and global average pooling. For another model, pass your own Λ to ParameterBall."
            )
        reach = getattr(Rules(self.radius, self.free, output.numel()), operation)(*reach_args, **reach_kwargs)
        self.remember(output, reach)
        if operation in LISTED:
            self.rows.append((self.path[-1], operation, reach.gain, reach.size, reach.lipschitz))
        return output

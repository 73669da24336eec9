"""What is special to calling a Hugging Face model."""

import inspect
from typing import Any

from torch import Tensor, nn

from jumpboard.growth.plumbing.batches import Batch, tensors_in


def is_pretrained(module: nn.Module) -> bool:
    return hasattr(type(module), "can_generate") and hasattr(module, "config")


def pretrained_part(model: nn.Module) -> Any:
    """The outermost Hugging Face model within `model`, or None."""
    return next(filter(is_pretrained, model.modules()), None)


def owner_of(model: nn.Module, site: str) -> str | None:
    """The name of the outermost Hugging Face model that holds `site`."""
    return next(iter(_owners(model, site)), None)


def _owners(model: nn.Module, site: str) -> list[str]:
    return [
        name
        for name, module in model.named_modules()
        if is_pretrained(module) and (not name or site.startswith(f"{name}."))
    ]


def guard_saving(model: nn.Module, site: str) -> None:
    for name in _owners(model, site):
        vars(model.get_submodule(name))["save_pretrained"] = refuse_saving


def refuse_saving(*_: Any, **__: Any) -> None:
    """It stands in for `save_pretrained`. Pickles refer to it, so its path is a stored format."""
    raise ValueError(
        "This model has a generic block that its class cannot hold, so from_pretrained would drop it. "
        'Save it with torch.save(model, path), and give a Trainer save_strategy="no". Or start from '
        'jumpboard.deepen(model, batches, start="copy"), whose result is an ordinary model.'
    )


def refuse_adapters(model: nn.Module) -> None:
    """PEFT saves its adapters alone, so a layer added afterwards would be lost without a word."""
    if any(getattr(module, "peft_config", None) for module in model.modules()):
        raise ValueError(
            "This model has PEFT adapters, and its save_pretrained would leave a new layer out. Grow the "
            "base model first, save it, and then add the adapters. To keep a trained LoRA, grow the result "
            "of merge_and_unload(), or of get_base_model() for prompt tuning."
        )


def is_causal(model: nn.Module) -> bool:
    """Whether the model predicts each token from those before it, so that its labels need a shift."""
    part = pretrained_part(model)
    return part is not None and part.can_generate() and not getattr(part.config, "is_encoder_decoder", False)


def shortened(model: nn.Module, batch: Batch, tokens: int = 13) -> Batch:
    """A few tokens of each text, which show a language model's structure as well as all of them do."""
    if not is_pretrained(model) or any(x.is_floating_point() for x in tensors_in((batch.args, batch.kwargs))):
        return batch
    short = batch.map(lambda x: x[:, :tokens].contiguous() if x.ndim == 2 else x)
    if isinstance(mask := short.kwargs.get("attention_mask"), Tensor):
        short.kwargs["attention_mask"] = mask.new_ones(mask.shape)  # the cut may have left only padding
    return short


def extra_arguments(model: nn.Module, batch: Batch) -> dict[str, Any]:
    """Arguments that a Hugging Face model needs, beyond the batch's own, to score the batch."""
    if pretrained_part(model) is not model:
        return {}
    config: Any = model.config
    accepted = inspect.signature(model.forward).parameters
    extra: dict[str, Any] = {}
    if "use_cache" in accepted:
        extra["use_cache"] = False
    if getattr(config, "is_encoder_decoder", False) and "labels" in accepted:
        extra["labels"] = batch.targets  # the decoder's inputs are made from them
    mask = batch.kwargs.get("attention_mask")
    left_padded = mask is not None and mask.ndim == 2 and not mask[:, 0].all()
    if left_padded and "position_ids" in accepted and is_causal(model):  # padding must not move the text
        extra["position_ids"] = (batch.kwargs["attention_mask"].long().cumsum(1) - 1).clamp(min=0)
    return extra

"""The architectures of the files in `stored/`: for each, a builder and the site that grew."""

from torch import nn
from torch.nn import functional
from torchvision.models.resnet import BasicBlock


class FromAbove(nn.Conv2d):
    def forward(self, x):
        return super().forward(functional.pad(x, (0, 0, 1, 0))[:, :, :-1])


def hugging_face(kind, task):
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "head_dim": 4, "vocab_size": 12}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}
    tokens = {"max_position_embeddings": 8, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(kind, **sizes, **tokens)
    return getattr(transformers, f"AutoModelFor{task}").from_config(config)


MODELS = {
    "dense-hook": (lambda: nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)), "1"),
    "dense": (lambda: nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)), "1"),
    "images": (
        lambda: nn.Sequential(nn.Conv2d(1, 4, 3), BasicBlock(4, 4), nn.Flatten(), nn.Linear(16, 2)),
        "1",
    ),
    "signals": (lambda: nn.Sequential(nn.Conv1d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(24, 2)), "1"),
    "causal": (lambda: nn.Sequential(FromAbove(1, 4, 1), nn.ReLU(), nn.Conv2d(4, 2, 1)), "0"),
    "bert": (lambda: hugging_face("bert", "SequenceClassification"), "bert.encoder.layer.0"),
    "gemma2": (lambda: hugging_face("gemma2", "CausalLM"), "model.layers.0"),
    "olmo2": (lambda: hugging_face("olmo2", "CausalLM"), "model.layers.0"),
}

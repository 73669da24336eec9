"""Pythia language models and their tokenizers, by name."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from jumpboard.lab.downloads import DataError
from jumpboard.lab.seeding import seeded

STAND_IN = "stand-in"  # a tiny random network of the same design, which needs no download
PATIENCE = 5  # seconds to wait for the hub's first answer


@dataclass(frozen=True)
class Pythia:
    """A checkpoint of Biderman et al. (2023), by its Hugging Face name or its folder."""

    name: str = "EleutherAI/pythia-14m"

    def build(self, classes: int, seed: int = 0) -> nn.Module:
        """In float32. It predicts the first `classes` tokens only, since a whole head is most of the cost."""
        library = _library("transformers")
        with seeded(seed):
            if self.name == STAND_IN:
                sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
                config = library.GPTNeoXConfig(vocab_size=256, num_attention_heads=2, **sizes)
                model = library.GPTNeoXForCausalLM(config)
            else:
                folder = checkpoint_folder(self.name, "config.json", "model.safetensors")
                model = library.GPTNeoXForCausalLM.from_pretrained(folder, dtype=torch.float32)
        model.config.use_cache = False
        head = model.get_output_embeddings()
        if not 2 <= classes <= head.out_features:
            raise ValueError(
                f"{self.name} can predict from 2 to {head.out_features:,} tokens, not {classes}."
            )
        head.weight, head.out_features = nn.Parameter(head.weight.detach()[:classes].clone()), classes
        return model.eval()

    def toy(self) -> "Pythia":
        return Pythia(STAND_IN)


def load_tokenizer(name: str) -> Any:
    library = _library("transformers")
    folder = checkpoint_folder(name, "config.json", "tokenizer.json", "tokenizer_config.json")
    return library.AutoTokenizer.from_pretrained(folder)


def checkpoint_folder(name: str, *files: str) -> Path:
    """Where these files lie: in the folder `name`, or in the hub's cache, fetched if need be."""
    if all((Path(name) / file).is_file() for file in files):
        return Path(name)
    hub = _library("huggingface_hub")
    try:
        paths = [hub.try_to_load_from_cache(name, file) for file in files]
        if not all(isinstance(path, str) for path in paths):
            # One question with no retries, because a download without a network retries for a minute.
            hub.get_hf_file_metadata(hub.hf_hub_url(name, files[0]), timeout=PATIENCE)
            paths = [hub.hf_hub_download(name, file) for file in files]
    except Exception as error:  # each version of the hub's client has its own kinds
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise DataError(
            f"Downloading {name} failed ({cause}). Check the name and the connection, or give a folder that "
            f"holds its {' and '.join(files)}."
        ) from error
    return Path(paths[0]).parent


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f"The pretrained models need {name}: pip install {name}") from error

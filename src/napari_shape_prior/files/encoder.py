"""The pretrained encoder's weights, from a folder or from the Hugging Face Hub."""

from pathlib import Path

from ..compute.core.runtime import Array
from .safety import reading

REPOSITORY, FILE = "timm/resnet18.a1_in1k", "model.safetensors"


def read_encoder(folder: str = "") -> dict[str, Array]:
    """With no ``folder``, the file is downloaded once, and then read from the Hub's cache."""
    from safetensors.numpy import load_file

    path = Path(folder, FILE).expanduser() if folder else _downloaded()
    with reading(path):
        return load_file(path)


def _downloaded() -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(REPOSITORY, FILE), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(REPOSITORY, FILE))
    except (
        Exception
    ) as error:  # its HTTP client, the Hub and the disk each have errors of their own
        raise ValueError(
            "Training needs a pretrained encoder (47 MB), which could not be downloaded. Connect "
            "to the internet once. Or copy "
            f"https://huggingface.co/{REPOSITORY}/resolve/main/{FILE} "
            "into a folder, and give that as the Encoder folder (--encoder). Or train without it, "
            "with Appearance set to filters (--appearance filters)."
        ) from error

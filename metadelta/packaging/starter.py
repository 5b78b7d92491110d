"""The submission that `metadelta init` writes."""

from pathlib import Path

from ..errors import MetaDeltaError
from ..system.files import read_text, write_json, write_text
from .zips import TEMPLATES

_SETTINGS = {
    "train_data_format": "task",
    "train_config": {"N": 5, "k": 5, "query_images_per_class": 5},
}


def write_starter(folder: Path) -> None:
    """Hidden files, such as a repository's, may be in the folder already."""
    if folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*"))):
        raise MetaDeltaError(f"{folder} exists, and is not an empty folder. Choose another name.")
    write_text(folder / "model.py", read_text(TEMPLATES / "starter.py.jinja"))
    write_json(folder / "config.json", _SETTINGS)
    write_text(folder / "metadata", "description: A prototypical network\n")

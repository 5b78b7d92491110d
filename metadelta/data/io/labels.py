"""Finding labels that are empty, or that are one label spelt in two ways."""

import re
import unicodedata
from collections.abc import Iterable

from ...errors import MetaDeltaError, listing


def label_key(label: str) -> str:
    """The label without its case, its spacing, or the way in which its accents are encoded."""
    return re.sub(r"[\s\u200b\ufeff]", "", unicodedata.normalize("NFC", label).casefold())


def require_clear_labels(labels: Iterable[str], where: str = "") -> None:
    """Refuse labels that would make a class by mistake. `where` starts the message."""
    spellings: dict[str, dict[str, None]] = {}
    for number, label in enumerate(labels):
        if not (key := label_key(label)):
            raise MetaDeltaError(f"{where}Label {number} is empty. Fill it in or leave it out.")
        spellings.setdefault(key, {})[label] = None
    if alike := [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]:
        raise MetaDeltaError(
            f"{where}These labels differ only in case, spacing or the encoding of accents. "
            f"Spell them the same, or give the classes clearly different names:{listing(alike)}"
        )

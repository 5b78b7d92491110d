"""The JSON that the server takes and gives. The OpenAPI description is made from these."""

from dataclasses import dataclass
from typing import Annotated, TypeAlias

from pydantic import Field

Label: TypeAlias = Annotated[
    str | int | float | bool, Field(description="A class, as the model was given it.")
]
ImagePath: TypeAlias = Annotated[str, Field(description="The path of a JPEG on this server.")]


@dataclass(frozen=True)
class Guess:
    label: Label
    confidence: float


@dataclass(frozen=True)
class Example:
    file: str
    label: Label
    distance: float
    image: ImagePath


@dataclass(frozen=True)
class Prediction:
    file: Annotated[str, Field(description="The name under which the image was sent.")]
    label: Label
    confidence: Annotated[float, Field(description="The label's calibrated probability.")]
    unknown: Annotated[bool, Field(description="Whether it looks like none of the classes.")]
    top: Annotated[list[Guess], Field(description="The likeliest classes, the label first.")]
    nearest: Annotated[list[Example], Field(description="The most similar examples.")]


@dataclass(frozen=True)
class Unreadable:
    file: str
    error: str


@dataclass(frozen=True)
class Refusal:
    detail: Annotated[str, Field(description="What is wrong, and how to put it right.")]


@dataclass(frozen=True)
class Summary:
    file: str
    classes: list[Label]
    examples: int
    teaching: bool


@dataclass(frozen=True)
class Suggestion:
    id: str
    file: str
    image: ImagePath
    ranking: Annotated[list[Guess], Field(description="Every class as text, likeliest first.")]
    nearest: list[Example]


@dataclass(frozen=True)
class TeachingState:
    photo: Annotated[Suggestion | None, Field(description="The photo to label next.")]
    last: Annotated[str | None, Field(description="The id of the photo that can be undone.")]
    labelled: int
    remaining: int


@dataclass(frozen=True)
class Decision:
    label: Annotated[
        Annotated[str, Field(max_length=200)] | None,
        Field(description="A class, known or new. With null, the photo is skipped."),
    ]

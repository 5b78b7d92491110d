"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..config import preset_names

Preset = Annotated[str | None, Option(help=f"One of {', '.join(preset_names())}.", metavar="NAME")]
ConfigFile = Annotated[
    Path | None, Option(help="A YAML config. It can extend a preset, or be a run's saved config.")
]
TimeBudget = Annotated[
    float | None,
    Option(
        help="Wall-clock seconds from start to exit.",
        metavar="SECONDS",
        show_default="the preset's",
    ),
]
Protocol = Annotated[
    str | None,
    Option(help="How tasks are drawn and scored.", metavar="NAME", show_default="the config's"),
]
Tasks = Annotated[
    int | None, Option(help="Tasks for each test data set.", show_default="the protocol's")
]
Seed = Annotated[int | None, Option(help="Seeds the tasks and the training.", show_default="93")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
ModelFile = Annotated[Path, Argument(help="A model file from 'metadelta fit'.")]
Trust = Annotated[
    list[str] | None,
    Option(help="Allow the model to run this encoder or decoder of yours.", metavar="MODULE:NAME"),
]
Device = Annotated[
    str | None,
    Option(help="cpu, cuda or cuda:N.", metavar="NAME", show_default="every GPU, or else the CPU"),
]
Labelled = Annotated[
    Path, Argument(help="A folder of class folders, or a CSV with the columns file and label.")
]
Others = Annotated[
    Path | None, Option(help="A folder of images of none of the classes.", metavar="FOLDER")
]
ModelOut = Annotated[
    Path | None, Option(help="The model file to write.", show_default="change the model in place")
]

"""Competition bundles: our two programs and a data folder, packed for Codabench."""

import io
import shlex
import zipfile
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import jinja2
import yaml
from PIL import Image, ImageDraw

from ..data.datasets import SPLITS_FILE, Dataset, read_split, require_files, shipped
from ..data.protocols import PROTOCOLS
from ..errors import MetaDeltaError
from ..harness.ingestion.job import draw_protocol_tasks
from ..system.yaml_files import read_yaml
from .zips import PACKAGE, TEMPLATES, add_tree

# The platform's limit is this much later than ours, since it kills without a message.
_PLATFORM_MARGIN_SECONDS = 120


@dataclass(frozen=True)
class Competition:
    """What an organiser chooses. `tasks` is for each test data set."""

    data: Path
    title: str
    docker_image: str
    protocol: str
    tasks: int | None
    seed: int
    time_budget: int


def pack_competition(archive: zipfile.ZipFile, competition: Competition) -> None:
    """Add the data, the two programs and the pages."""
    data = competition.data
    if not (data / SPLITS_FILE).is_file():
        raise MetaDeltaError(
            f"{data} is not in the challenge layout. See 'metadelta data convert'."
        )
    test, tasks = draw_protocol_tasks(
        data, competition.protocol, competition.tasks, competition.seed
    )
    train = read_split(data, "meta-train")
    require_files([*train, *test])
    _add_data(archive, data, "input_data", [*train, *test], with_images=True)
    _add_data(archive, data, "reference_data", test, with_images=False)

    per_dataset = len(tasks) // len(test)
    flags = {
        "protocol": competition.protocol,
        "test_tasks_per_dataset": per_dataset,
        "seed": competition.seed,
    }
    _add_program(archive, "ingestion", flags | {"time_budget": competition.time_budget})
    _add_program(archive, "scoring", flags)

    template = jinja2.Template((TEMPLATES / "overview.md.jinja").read_text(encoding="utf-8"))
    rules = PROTOCOLS[competition.protocol]
    archive.writestr(
        "overview.md", template.render(competition=competition, rules=rules, tasks=len(tasks))
    )
    archive.writestr("terms.md", "Submissions may learn only from the data that they are passed.\n")
    archive.writestr("logo.png", _logo())
    archive.writestr("competition.yaml", yaml.safe_dump(_description(competition), sort_keys=False))


def _add_data(
    archive: zipfile.ZipFile, root: Path, name: str, datasets: list[Dataset], with_images: bool
) -> None:
    """Only what the labels name goes in, not whatever else lies in the folder."""
    files = [root / SPLITS_FILE]
    for dataset in datasets:
        files += [root / dataset.name / "info.json", root / dataset.name / "labels.csv"]
        files += dataset.files if with_images else []
    for file in files:
        if not file.is_relative_to(root) or ".." in file.relative_to(root).parts:
            raise MetaDeltaError(f"{file} lies outside {root}. Move it into its set's images.")
        archive.write(file, Path(name, file.relative_to(root)).as_posix())


def _add_program(archive: zipfile.ZipFile, name: str, flags: dict[str, object]) -> None:
    source, folder = shipped(name), f"{name}_program"
    archive.write(source / f"{name}.py", f"{folder}/{name}.py")
    metadata = read_yaml(source / "metadata")
    metadata["command"] += " " + shlex.join(f"--{flag}={value}" for flag, value in flags.items())
    archive.writestr(f"{folder}/metadata", yaml.safe_dump(metadata, width=1000))
    add_tree(
        archive, PACKAGE, f"{folder}/{PACKAGE.name}", skip=["sample_data", "ingestion", "scoring"]
    )


def _description(competition: Competition) -> dict[str, object]:
    parts = ("input_data", "reference_data", "ingestion_program", "scoring_program")
    score = {
        "title": "Score",
        "key": PROTOCOLS[competition.protocol].score_key,
        "index": 0,
        "sorting": "desc",
        "precision": 4,
    }
    return {
        "version": 2,
        "title": competition.title,
        "description": "Few-shot image classification within a time budget.",
        "image": "logo.png",
        "terms": "terms.md",
        "docker_image": competition.docker_image,
        "enable_detailed_results": True,
        "pages": [{"title": "Overview", "file": "overview.md"}],
        "tasks": [
            {
                "index": 0,
                "name": "Meta-test",
                "description": competition.protocol,
                **{part: part for part in parts},
            }
        ],
        "phases": [
            {
                "index": 0,
                "name": "Main",
                "description": "Every submission is meta-trained, meta-tested and scored.",
                "start": date.today().isoformat(),
                "tasks": [0],
                "execution_time_limit": competition.time_budget + _PLATFORM_MARGIN_SECONDS,
            }
        ],
        "leaderboards": [{"index": 0, "title": "Results", "key": "results", "columns": [score]}],
    }


def _logo() -> bytes:
    image, file = Image.new("RGB", (256, 256), "white"), io.BytesIO()
    ImageDraw.Draw(image).polygon([(128, 32), (232, 216), (24, 216)], outline="#2563a8", width=22)
    image.save(file, "PNG")
    return file.getvalue()

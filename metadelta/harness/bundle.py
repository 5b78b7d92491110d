"""Submission bundles: zips that a challenge's harness runs as they are, with no network."""

import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import jinja2

from .. import __version__
from ..config import Config, Plan, WorkerPlan
from ..data.protocols import PROTOCOLS
from ..decoders import build_decoder
from ..encoders import build_encoder
from ..encoders.weights import save_weights
from ..errors import MetaDeltaError
from ..files import write_json
from ..plugins import resolve
from ..schema import plain
from .context import TestSize
from .origin import BUNDLE_CONFIG, BUNDLE_PACKAGE, BUNDLE_TEST_SIZE, BUNDLE_WEIGHTS
from .packing import PACKAGE, add_tree
from .report import TEMPLATES
from .results import Results
from .submissions import METADELTA

SIZE_LIMIT = 300_000_000  # CodaLab's default, in bytes.

_HOST_LIBRARIES = {
    "torch": "torch",
    "torchvision": "torchvision",
    "timm": "timm",
    "numpy": "numpy",
    "psutil": "psutil",
    "pyyaml": "yaml",
}
_LEARNERS_LAYERS = ["encoders", "decoders", "training", "ensemble", "learner", "runtime"]
_LEARNERS_DATA = [
    "__init__",
    "batches",
    "datasets",
    "folders",
    "pixels",
    "pool",
    "protocols",
    "tables",
    "tasks",
]
_LEARNERS_HARNESS = ["__init__", "context", "entry", "interface_*", "origin"]
# [size, ways, shots, queries]: 20 images a class is all that Omniglot has.
_GIN = """\
DataGenerator.batch_config = None
DataGenerator.episode_config = [{size}, 5, 5, 15]
DataGenerator.valid_episode_config = [{size}, 5, 5, 15]
DataGenerator.pool = 'train'
DataGenerator.mode = 'episode'
"""


def pack_submission(archive: zipfile.ZipFile, config: Config, test: TestSize) -> Config:
    """Return the config as the bundle holds it."""
    size = PROTOCOLS[config.protocol].image_size
    build_decoder(config.decoder)
    workers = config.active_workers(size)
    with tempfile.TemporaryDirectory(prefix="metadelta-") as scratch:
        for name, worker in workers.items():
            if worker.pretrained or worker.weights:
                file = f"{BUNDLE_WEIGHTS}{name}.safetensors"
                save_weights(build_encoder(worker).state_dict(), Path(scratch, "weights"))
                archive.write(Path(scratch, "weights"), file, zipfile.ZIP_STORED)
                workers[name] = replace(worker, weights=file)
        config = replace(config, workers=workers, challengers={}, provenance={})
        config.save(Path(scratch, BUNDLE_CONFIG))
        write_json(Path(scratch, BUNDLE_TEST_SIZE), plain(test))
        for file in (BUNDLE_CONFIG, BUNDLE_TEST_SIZE):
            archive.write(Path(scratch, file), file)

    for module in _learners_modules():
        archive.write(module, f"{BUNDLE_PACKAGE}/{module.relative_to(PACKAGE).as_posix()}")
    for source in sorted(set(map(_plugin_source, config.plugins))):
        add_tree(archive, source, source.name)
    archive.writestr("model.py", _model_py(config.protocol))
    for file in ("metadata", "config.json"):
        archive.write(METADELTA / file, file)
    if config.protocol != "cross-domain":
        archive.writestr("config.gin", _GIN.format(size=size))
    return config


def check_bundle(path: Path, config: Config) -> Results:
    """Run the zip briefly on the sample data, offline, with an empty model cache."""
    workers = config.active_workers(PROTOCOLS[config.protocol].image_size)
    plan = Plan(
        {
            name: WorkerPlan(w.levels[0], batches=min(1, w.training.max_batches))
            for name, w in workers.items()
        },
        loaded_tasks=8,
        validation_images=40,
        validation_tasks=4,
    )
    with tempfile.TemporaryDirectory(prefix="metadelta-") as scratch:
        brief = {n: replace(w, training=replace(w.training, classes=2)) for n, w in workers.items()}
        replace(config, workers=brief, plan=plan, tasks=1, time_budget=900, devices=()).save(
            Path(scratch, "check.yaml")
        )
        command = ["run", "--out=run", "--config=check.yaml", f"--submission={path.resolve()}"]
        offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": scratch, "PYTHONPATH": str(PACKAGE.parent)}
        outcome = subprocess.run(
            [sys.executable, "-m", PACKAGE.name, *command],
            cwd=scratch,
            env=os.environ | offline,
            capture_output=True,
            text=True,
        )
        if outcome.returncode or " was lost " in outcome.stdout:
            raise MetaDeltaError(f"{path} failed its check:\n{outcome.stdout}{outcome.stderr}")
        return Results.load(Path(scratch, "run", "scoring"))


def _learners_modules() -> list[Path]:
    patterns = ["*", *(f"{layer}/*" for layer in _LEARNERS_LAYERS)]
    patterns += [f"data/{name}" for name in _LEARNERS_DATA]
    patterns += [f"harness/{name}" for name in _LEARNERS_HARNESS]
    files = {file for pattern in patterns for file in PACKAGE.glob(f"{pattern}.py")}
    return sorted(files - {PACKAGE / "__main__.py", PACKAGE / "runtime" / "ray_cluster.py"})


def _plugin_source(name: str) -> Path:
    """The file of a plug-in's module, or the folder of its top package."""
    resolve("plug-in", name, {})
    file = Path(sys.modules[re.split("[.:]", name)[0]].__file__ or "")
    if not file.is_file():
        raise MetaDeltaError(f"To be bundled, the package of {name} needs an __init__.py.")
    return file.parent if file.name == "__init__.py" else file


def _model_py(protocol: str) -> str:
    least = dict(
        requirement.split(">=")
        for requirement in importlib.metadata.requires("metadelta") or []
        if ";" not in requirement
    )
    template = (TEMPLATES / "model.py.jinja").read_text(encoding="utf-8")
    return jinja2.Template(template, keep_trailing_newline=True).render(
        version=__version__,
        protocol=protocol,
        needs={module: least[library] for library, module in _HOST_LIBRARIES.items()},
        package=BUNDLE_PACKAGE,
        interface="interface_2022" if protocol == "cross-domain" else "interface_2021",
    )

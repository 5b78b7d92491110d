"""Submission bundles: zips that a challenge's harness runs as they are, with no network."""

import importlib.metadata
import os
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import jinja2

from .. import __version__
from ..config import Config, Plan, WorkerPlan
from ..config.plugins import plugin_sources, resolve
from ..config.schema import plain
from ..data.protocols import PROTOCOLS
from ..data.run_context import TestSize
from ..decoders import build_decoder
from ..encoders import build_encoder
from ..encoders.weights import save_weights
from ..errors import MetaDeltaError
from ..harness.scoring.results import Results
from ..submission.origin import BUNDLE_CONFIG, BUNDLE_PACKAGE, BUNDLE_TEST_SIZE, BUNDLE_WEIGHTS
from ..system.files import write_json
from .zips import OWN_SUBMISSION, PACKAGE, TEMPLATES, add_tree

SIZE_LIMIT = 300_000_000  # This is CodaLab's default limit, in bytes.

_HOST_LIBRARIES = {
    "torch": "torch",
    "torchvision": "torchvision",
    "timm": "timm",
    "numpy": "numpy",
    "psutil": "psutil",
    "pyyaml": "yaml",
}
# The modules that a submission runs, and those among them that it has no use for.
_BUNDLED = "system config encoders decoders training ensemble learner budget runtime submission"
_BUNDLED_DATA = "__init__ batches datasets pixels pool protocols run_context tasks"
_NOT_BUNDLED = [
    "__main__.py",
    "locks.py",
    "pretraining.py",
    "pretrain",
    "program",
    "ray_cluster.py",
]
# An episode is [size, ways, shots, queries]. Omniglot has only 20 images per class.
_GIN = """\
DataGenerator.batch_config = None
DataGenerator.episode_config = [{size}, 5, 5, 15]
DataGenerator.valid_episode_config = [{size}, 5, 5, 15]
DataGenerator.pool = 'train'
DataGenerator.mode = 'episode'
"""


def pack_submission(archive: zipfile.ZipFile, config: Config, test: TestSize) -> Config:
    """Add the code, the weights and the config. Return the config as the bundle holds it."""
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
    for source in sorted(_plugins_code(config)):
        add_tree(archive, source, source.name)
    archive.writestr("model.py", _model_py(config.protocol))
    for file in ("metadata", "config.json"):
        archive.write(OWN_SUBMISSION / file, file)
    if PROTOCOLS[config.protocol].year == 2021:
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
    patterns = ["*", *(f"{package}/**/*" for package in _BUNDLED.split())]
    patterns += [f"data/{name}" for name in _BUNDLED_DATA.split()]
    files = {file for pattern in patterns for file in PACKAGE.glob(f"{pattern}.py")}
    return sorted(f for f in files if set(f.relative_to(PACKAGE).parts).isdisjoint(_NOT_BUNDLED))


def _plugins_code(config: Config) -> set[Path]:
    """The plug-ins' files and folders, with the modules that they import from beside them."""
    for name in config.plugins:
        resolve("plug-in", name, {})
    sources = {source for name in config.plugins for source in plugin_sources(name)} - {PACKAGE}
    for source in sources:
        if source.stem == "model":
            raise MetaDeltaError(f"A bundle has a model.py of its own. Rename {source}.")
        if source.is_dir() and not (source / "__init__.py").is_file():
            raise MetaDeltaError(f"To be bundled, the package {source} needs an __init__.py.")
    return sources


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
        interface=f"interface_{PROTOCOLS[protocol].year}",
    )

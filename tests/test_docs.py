"""The examples and links of the README and the docs."""

import argparse
import importlib
import re
import runpy
import shlex
import shutil
import sys
from configparser import ConfigParser
from pathlib import Path

import numpy as np
import pytest
import typer
import yaml
from helpers import DIGITS, ROOT, SAMPLE, python
from PIL import Image
from typer.testing import CliRunner

from benchmarks.tables import with_results
from metadelta.cli.app import app
from metadelta.config import load_config, loading

PAGES = [path.relative_to(ROOT).as_posix() for path in sorted(ROOT.glob("docs/*.md"))]
PAGES = ["README.md", *PAGES]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)

# These need the network, a cluster or outside data, or never end. Only their options are checked.
NOT_RUN = re.compile(r"\b(download|serve|ALBUM|omniglot|cifar100)\b|--ray")
READ_A_MODEL = {"predict", "evaluate", "add"}
OTHER_PROGRAMS = {"cd", "curl", "docker", "git", "mkdir", "ray"}
# Added to the examples to keep them short. The last value of an option is the one that counts.
SHORTER = {
    "run": ["--tasks=1"],
    "benchmark": ["--tasks=2"],
    "bundle": ["--no-check"],
    "pretrain": ["--model=lenet5", "--epochs=1", "--image-size=16"],
    "ingestion/ingestion.py": ["--test_tasks_per_dataset=1", "--config=tiny.yaml"],
    "scoring/scoring.py": ["--test_tasks_per_dataset=1"],
}
TINY_PRESET = {
    "workers": {
        "strokes": {
            "encoder": "strokes",
            "levels": [[{"size": 16}]],
            "training": {"classes": 2, "min_batches": 1, "max_batches": 1},
        }
    },
    "validation": {"max_tasks": 4},
}


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, *languages):
    return [(kind, code) for kind, code in FENCE.findall(text_of(page)) if kind in languages]


def commands(script):
    lines = script.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def is_runnable(words):
    is_ours = words[0] == "metadelta" or (words[0] == "python" and words[1].endswith(".py"))
    return is_ours and not NOT_RUN.search(" ".join(words))


def has_runnable_examples(page):
    shell = [words for _, script in blocks(page, "sh") for words in commands(script)]
    return any(map(is_runnable, shell)) or bool(blocks(page, "python"))


def parse(program, arguments):
    """Raise if a typer program would refuse these arguments. Nothing is run."""
    command = typer.main.get_command(program)
    while hasattr(command, "commands") and not arguments[0].startswith("-"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    if arguments not in (["--help"], ["--version"]):
        command.make_context("example", list(arguments))


class Parsed(Exception):
    """Ends a script once it has accepted its arguments."""


def parse_script(script, arguments, monkeypatch):
    def stop_after_parsing(parser):
        assert parser.parse_known_args(arguments)[1] == []
        raise Parsed

    with monkeypatch.context() as patch, pytest.raises(Parsed):
        patch.setattr(argparse.ArgumentParser, "parse_args", stop_after_parsing)
        patch.setattr("signal.signal", lambda *_: None)
        patch.setattr(sys, "path", list(sys.path))
        runpy.run_path(str(ROOT / script), run_name="__main__")


@pytest.mark.parametrize(
    "words",
    [
        pytest.param(words, id=f"{page}: {' '.join(words[:3])}")
        for page in PAGES
        for _, script in blocks(page, "sh")
        for words in commands(script)
    ],
)
def test_shell_examples_use_real_commands_and_options(words, monkeypatch):
    if words[:2] == ["docker", "run"]:  # The image is named metadelta, and its command follows.
        words = words[words.index("metadelta") + 1 :]
    match words:
        case ["metadelta", *arguments]:
            parse(app, arguments)
        case ["python", "-m", name, *arguments]:
            module = importlib.import_module(name)
            if not (program := getattr(module, "app", None)):
                (program := typer.Typer()).command()(module.main)
            parse(program, arguments)
        case ["python", script, *arguments]:
            parse_script(script, arguments, monkeypatch)
        case ["make", target]:
            assert re.search(rf"^{target}:", text_of("Makefile"), re.MULTILINE)
        case ["pip", "install", *_, requirement]:
            (setup := ConfigParser()).read(ROOT / "setup.cfg")
            extras = re.findall(r"[\w-]+", requirement.partition("[")[2])
            assert set(extras) <= set(setup["options.extras_require"])
        case _:
            assert words[0] in OTHER_PROGRAMS


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """The current folder holds the files that the examples name, and every preset is tiny."""
    monkeypatch.chdir(tmp_path)
    Path("presets").mkdir()
    for file in ["tiny", *(f"presets/{name}" for name in loading.preset_names())]:
        Path(f"{file}.yaml").write_text(yaml.safe_dump(TINY_PRESET))
    monkeypatch.setattr(loading, "PRESETS", tmp_path / "presets")

    def digit(number, row):
        return Image.open(DIGITS.files[DIGITS.rows_by_class[number][row]]).convert("RGB")

    for folder in ("photos", "few", "held_out", "more", "new", "old", "c"):
        rows = range(22 if folder in ("photos", "old", "new", "c") else 3)
        for number, name in enumerate(["cat", "dog", "rabbit", "fox", "owl"]):
            Path(folder, name).mkdir(parents=True)
            for row in rows:
                digit(number, -row if folder == "held_out" else row).save(
                    f"{folder}/{name}/{row}.png"
                )
    for number, name in enumerate(["tom", "rex", "bugs", "who"]):
        digit(number, 0).save(f"{name}.jpg")
    files = sorted(Path("c").glob("*/*"))
    labels = [file.parent.name for file in files]
    np.savez("a.npz", x=np.stack([Image.open(file) for file in files]), y=labels)
    Path("b.csv").write_text("file,label\n" + "".join(f"{f},{f.parent.name}\n" for f in files))
    for name in ("DATA", "D"):
        Path(name).symlink_to(SAMPLE)


def run(words, number):
    arguments = [*words[1:], *SHORTER.get(words[1], [])]
    if words[0] == "python":
        python(ROOT / words[1], *arguments[1:])
        return
    if words[1:3] == ["data", "convert"]:  # The examples are alternatives with the same --out.
        arguments.append(f"--out=converted_{number}")
    if words[1] in READ_A_MODEL and not Path(words[2]).exists():  # Another page has made it.
        run(["metadelta", "fit", "photos", "--out", words[2]], number)
    if words[1] == "compare":  # Other runs are copies of the one that the page has made.
        for folder in (word for word in words if word.startswith("runs/")):
            if not Path(folder).exists():
                shutil.copytree("runs/a", folder)
    outcome = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert outcome.exit_code == 0, f"{shlex.join(words)}\n{outcome.output}"


@pytest.mark.slow
@pytest.mark.usefixtures("readers_folder")
@pytest.mark.parametrize("page", list(filter(has_runnable_examples, PAGES)))
def test_a_pages_examples_run_in_order(page):
    namespace = {}
    for language, code in blocks(page, "sh", "python"):
        if language == "python":
            exec(compile(code, page, "exec"), namespace)
        else:
            for number, words in enumerate(filter(is_runnable, commands(code))):
                run(words, number)


@pytest.mark.parametrize(
    "example", [pytest.param(code, id=page) for page in PAGES for _, code in blocks(page, "yaml")]
)
def test_yaml_examples_load(example, tmp_path):
    (tmp_path / "example.yaml").write_text(example, encoding="utf-8")
    assert load_config(file=tmp_path / "example.yaml").workers


def anchors(file):
    """GitHub's, for the headings of a page."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", text_of(file)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", FENCE.sub("", text_of(page))):
        name, _, anchor = link.partition("#")
        file = (ROOT / page).parent / name if name else ROOT / page
        if not file.exists() or (anchor and anchor not in anchors(file)):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("page", PAGES)
def test_tables_are_those_of_the_results_files(page):
    assert with_results(text_of(page)) == text_of(page), "Run 'make tables'."

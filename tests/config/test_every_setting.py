"""Every setting that a user gives takes effect or is refused.

The settings come from the dataclasses' fields and the commands' options, so a new one is swept too.
The commands run as far as the work that they would start, and that work is compared.
"""

import ast
import dataclasses
import re
import sys
from contextlib import nullcontext
from functools import cache, reduce
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin, get_type_hints
from unittest.mock import patch

import pytest
import typer
from helpers import FIXTURES, ROOT, SAMPLE

from metadelta.cli import programs
from metadelta.cli.app import app
from metadelta.config import Config, load_config
from metadelta.config.schema import plain
from metadelta.errors import MetaDeltaError
from metadelta.system.files import read_json, write_json
from metadelta.system.yaml_files import write_yaml

COMMANDS = typer.main.get_command(app).commands
LEARNER, FOREIGN = FIXTURES / "learner_v1", FIXTURES / "brightness"
WORKER = "resnet"  # The learner's one member has this name.
BASE = {"workers": {WORKER: {"encoder": "test_resnet"}}}

# What can reach the work in each way of running. Nothing else may be accepted.
FOR_ANYBODY = {"time_budget", "protocol", "tasks", "seed"}
FOR_TESTING = FOR_ANYBODY | {"decoder", "devices", "precision", "cache_megabytes"}
FOR_TRAINING = {f.name for f in dataclasses.fields(Config)} - {"challengers", "lifelong"}


def settings(kind=Config, keys=()):
    """Yield the keys of every setting, with values to try. A 0 stands for a list's one item."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Annotated, Union, UnionType):
        yield from settings(arguments[0], keys)
    elif dataclasses.is_dataclass(kind):
        for name, hint in get_type_hints(kind).items():
            if name != "provenance":  # A run writes this as a record.
                yield from settings(hint, (*keys, name))
    elif origin is tuple:
        yield from settings(arguments[0], (*keys, 0))
    elif origin is dict:
        yield from settings(arguments[1], (*keys, WORKER))
    elif origin is Literal:
        yield keys, arguments
    elif keys == ("protocol",):
        yield keys, ["aaai2021"]
    else:
        yield keys, {bool: [True, False], str: ["other"], float: [17.5]}.get(kind, [17])


SETTINGS = dict(settings())


def config_with(keys, value):
    """The smallest config in which this setting has this value."""
    raw = reduce(lambda inner, key: [inner] if key == 0 else {key: inner}, reversed(keys), value)
    if keys[0] in ("workers", "challengers"):
        raw[keys[0]][WORKER] = BASE["workers"][WORKER] | raw[keys[0]][WORKER]
    if keys[0] == "plan":
        worker = {"views": [{}]} | raw["plan"].get("workers", {}).get(WORKER, {})
        raw["plan"]["workers"] = {WORKER: worker}
    return raw


def value_at(raw, keys):
    try:
        return reduce(lambda inner, key: inner[key], keys, raw)
    except (KeyError, IndexError, TypeError):
        return None


class Started(Exception):
    pass


def work_of(command, *arguments):
    """The arguments with which a command would start its work, or None if it refuses."""

    def start(*work):
        raise Started([part for part in work if not callable(part)])

    arguments = list(map(str, arguments))
    with (
        patch("metadelta.harness.pipeline.run_and_score", start),
        patch("metadelta.packaging.zips.new_zip", lambda *target: nullcontext(target)),
        patch("metadelta.packaging.competition.pack_competition", start),
        patch("metadelta.packaging.bundle.pack_submission", start),
        patch("metadelta.cli.launch.process_start_time", lambda: 0),
        patch.multiple(programs, ingest=start, score=start),
        patch.object(sys, "argv", [command, *arguments]),
    ):
        try:
            if command in COMMANDS:
                COMMANDS[command].main(arguments, standalone_mode=False)
            else:
                getattr(programs, command).__wrapped__()
        except Started as started:
            return started.args[0]
        except MetaDeltaError:
            return None
    raise AssertionError(f"{command} {arguments} neither started nor refused.")


def test_the_code_reads_every_setting():
    read = {
        node.attr
        for file in (ROOT / "metadelta").rglob("*.py")
        if file.name != "checks.py"
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute)
    }
    assert len(SETTINGS) > 100
    assert {key for keys in SETTINGS for key in keys} - {0, WORKER} - read == set()


@pytest.mark.parametrize(
    ("command", "usable"),
    [
        (["run"], FOR_TRAINING),
        (["bundle"], FOR_TRAINING),
        (["run", "--learner", LEARNER], FOR_TESTING),
        (["run", "--submission", FOREIGN], FOR_ANYBODY),
    ],
    ids=["run", "bundle", "learner", "submission"],
)
def test_every_setting_of_a_config_takes_effect_or_is_refused(command, usable, tmp_path):
    member = read_json(LEARNER / "learner.json")["members"][WORKER]["config"]
    # A saved config gives the workers without stating them.
    worker = BASE["workers"][WORKER] | {"adaptation": {"steps": 1, "grown": 1}}
    worker["training"] = {"tuned_weight": 1}
    worker = member if "--learner" in command else worker
    write_yaml(tmp_path / "base.yaml", {"workers": {WORKER: worker}, "provenance": {}})
    file, accepted = tmp_path / "mine.yaml", set()
    for keys, values in SETTINGS.items():
        for value in values:
            write_yaml(file, {"extends": "base.yaml"} | config_with(keys, value))
            if (work := work_of(*command, "--out", "out", "--config", file)) is None:
                continue
            accepted.add(keys)
            config = plain(work[1]) if command[0] == "bundle" else work[0].options["config"]
            assert value_at(config, keys) == value, keys
            if "--learner" in command and keys[0] not in usable:  # It must be so already.
                assert value_at({"workers": {WORKER: member}}, keys) == value, keys
            else:
                assert keys[0] in usable, keys
    assert {keys for keys in SETTINGS if keys[0] in usable} - accepted == set()


@cache
def flags_of(command):
    """Each flag, and whether it takes a value."""
    if command in COMMANDS:
        options = [p for p in COMMANDS[command].params if p.param_type_name == "option"]
        return {(p.secondary_opts or p.opts)[0]: not p.is_flag for p in options}
    with patch("argparse.ArgumentParser.parse_args", autospec=True, side_effect=Started) as parse:
        with pytest.raises(Started):
            getattr(programs, command).__wrapped__()
        actions = parse.call_args.args[0]._actions
    return {a.option_strings[0]: a.nargs is None for a in actions if a.nargs != 0}


VALUES = {
    "--protocol": "aaai2021",
    "--preset": "fast",
    "--learner": LEARNER,
    "--like": SAMPLE,
    "--submission": FOREIGN,
    "--submission_dir": FOREIGN,
}
# These decide what is printed, or what is done after the work.
NOT_PART_OF_THE_WORK = {"--verbose", "--debug_mode", "--no-check"}


@pytest.mark.parametrize(
    ("command", "refused"),
    [
        (["run", "--out", "out"], ""),
        (["run", "--out", "out", "--learner", LEARNER], "preset workers submission"),
        (
            ["run", "--out", "out", "--submission", FOREIGN],
            "preset workers devices learner ray inductive",
        ),
        (["ingestion"], ""),
        (["ingestion", "--learner", LEARNER], "preset submission_dir"),
        (["ingestion", "--submission_dir", FOREIGN], "preset learner ray inductive"),
        (["scoring"], ""),
        (["bundle", "--out", "out"], ""),
        (["bundle", "--out", "out", "--like", SAMPLE, "--tasks", 1], "test-datasets test-images"),
        (["competition", SAMPLE, "--out", "out", "--docker-image", "image"], ""),
    ],
    ids=lambda value: re.sub(r"\W+", " ", " ".join(p for p in value if str(p) == p)).strip(),
)
def test_every_flag_takes_effect_or_is_refused(command, refused, tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: default\nseed: 17")
    values = VALUES | {"--config": tmp_path / "mine.yaml"}
    plain_work, outcomes = work_of(*command), {}
    for flag, takes_value in flags_of(command[0]).items():
        if flag not in NOT_PART_OF_THE_WORK and not (flag in VALUES and flag in command):
            outcomes[flag] = work_of(*command, flag, *[values.get(flag, 17)] * takes_value)
    assert plain_work and len(outcomes) >= 6
    assert [flag for flag, work in outcomes.items() if work == plain_work] == []
    assert {flag[2:] for flag, work in outcomes.items() if work is None} == set(refused.split())


@pytest.mark.parametrize(
    ("text", "keeps"),
    [
        ("extends: paper", True),
        ("extends: fast\ndecoder: {name: self_training}", True),
        ("extends: fast\ndecoder: {name: self_training, options: {rounds: 1}}", False),
        ("extends: fast\ndecoder: {name: ridge}", False),
    ],
)
def test_a_learner_keeps_its_decoder_unless_the_user_states_another(tmp_path, text, keeps):
    (tmp_path / "mine.yaml").write_text(text)
    [request] = work_of("run", "--out=o", "--learner", LEARNER, "--config", tmp_path / "mine.yaml")
    assert request.options["keep_decoder"] is keeps


def test_a_learner_takes_the_config_that_trained_it_and_no_other(tmp_path):
    text = "extends: fast\nensembles: [vote]\nworkers: {a: {encoder: 'my:net', pretrained: false}}"
    (tmp_path / "mine.yaml").write_text(text)
    (tmp_path / "trust.yaml").write_text("workers: {b: {encoder: 'my:net'}}")
    config = load_config(file=tmp_path / "mine.yaml")
    config.save(tmp_path / "config.yaml")
    dataclasses.replace(config, ensembles=("best",)).save(tmp_path / "edited.yaml")
    dataclasses.replace(load_config(), workers=config.workers).save(tmp_path / "tested.yaml")
    write_json(
        tmp_path / "learner.json", {"members": {"a": {"config": plain(config.workers["a"])}}}
    )
    accepted = {
        name: bool(work_of("run", "--out=o", "--learner", tmp_path, f"--config={tmp_path / name}"))
        for name in ("mine.yaml", "config.yaml", "trust.yaml", "tested.yaml", "edited.yaml")
    }
    assert [name for name in accepted if not accepted[name]] == ["edited.yaml"]


def test_training_settings_are_refused_where_training_is_ruled_out(tmp_path):
    text = "extends: fast\nworkers: {mobilenet: {training: {rotation: 0%s}}}"
    for addition, accepted in (("", False), (", max_batches: 9", True)):
        (tmp_path / "mine.yaml").write_text(text % addition)
        assert bool(work_of("run", "--out=o", "--config", tmp_path / "mine.yaml")) is accepted


def test_a_submission_that_reads_the_context_is_given_the_options(tmp_path):
    (tmp_path / "model.py").write_text("def options(logger): return logger.context.options")
    command = ["run", "--out=o", "--submission", tmp_path, "--devices=cpu"]
    assert work_of(*command) is None
    assert work_of(*command, "--preset=fast")[0].options["config"]["devices"] == ["cpu"]

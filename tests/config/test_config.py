from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from metadelta.config import View, WorkerConfig, load_config, preset_names, stated_settings
from metadelta.config.settings import NETWORKS_WITHOUT_WEIGHTS
from metadelta.errors import MetaDeltaError
from metadelta.system.yaml_files import read_yaml, write_yaml


def load(tmp_path, text):
    (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
    return load_config(file=tmp_path / "mine.yaml")


@pytest.mark.parametrize("preset", preset_names())
def test_a_saved_preset_loads_unchanged(preset, tmp_path):
    config = load_config(preset)
    config.save(tmp_path / "saved.yaml")
    assert load_config(file=tmp_path / "saved.yaml") == config


@pytest.mark.parametrize("preset", ["default", "large", "paper"])
@pytest.mark.parametrize("size", [28, 128])
def test_presets_have_four_workers(preset, size):
    assert len(load_config(preset).active_workers(size)) >= 4
    assert len(load_config(preset, max_workers=2).active_workers(size)) == 2


def test_extending_changes_only_what_is_named(tmp_path):
    config = load(
        tmp_path,
        "\ufeffextends: default\r\nworkers:\r\n"
        "  resnet: null\r\n"
        "  convnext: {training: {learning_rate: 1e-3}, blocks: {final: 1}}\r\n"
        "  dinov2: {encoder: resnet50}\r\n",
    )
    default = load_config().workers
    assert "resnet" not in config.workers
    assert config.workers["mobilenet"] == default["mobilenet"]
    assert config.workers["convnext"].levels == default["convnext"].levels
    assert config.workers["convnext"].training.learning_rate == 0.001
    assert config.workers["convnext"].blocks == {"final": 1}
    # Another encoder inherits nothing: the old one's blocks and sizes would not fit it.
    assert config.workers["dinov2"].levels == ((View(),),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: fast\ntime_bugdet: 5", "unknown key time_bugdet. Did you mean time_budget?"),
        ("extends: fast\nworkers: {mobilenet: {training: {lr: 1}}}", "mobilenet.training.lr"),
        ("extends: fast\ntasks: 0", "tasks must be at least 1, not 0"),
        ("extends: fast\ntasks: yes", "tasks must be a whole number"),
        ("extends: fast\ntime_budget: .nan", "time_budget must be a number"),
        ("extends: quick", "Unknown preset 'quick'"),
        ("extends: mine.yaml", "extends itself"),
        ("workers: {a: {}}", "workers.a.encoder is missing"),
        ("workers: {../a: {encoder: conv4}}", "worker name"),
        ("extends: fast\nplan: {workers: {b: {views: [{}]}}}", "the plan names b"),
        ("workers: [", "not valid YAML"),
        ("extends: fast\nseed: 1\nseed: 2", "line 3: the key seed is given twice"),
        ("extends: fast\nworkers: {a: {encoder: x}, 'a': {encoder: y}}", "a is given twice"),
        ("extends: default\nworkers: {dino2: null}", "dino2 is null, .* inherits dinov2"),
        ("extends: fast\nchallengers: {tuned: null}", "no such worker"),
        ("extends: [fast, large]", "one preset or file"),
        ("extends: fast\ntime_budget: 1:30", "must be a number, not '1:30'"),
        ("extends: fast\ntime_budget: 1" + "0" * 400, "must be a number"),
        ("extends: fast\nseed: !!binary aa==", "remove the !tag"),
        ("workers: {a: {encoder: x, levels: [[{size: 32, scale: 1}]]}}", "a size and a scale"),
        ("workers: {a: {encoder: conv4, pretrained: true}}", "no pretrained weights"),
        (f"workers: {{a: {{encoder: x, pretrained: no, weights: '{__file__}'}}}}", "not read"),
        (f"workers: {{a: {{encoder: 'my:net', weights: '{__file__}'}}}}", "for a timm model"),
        ("workers: {a: {encoder: x, adaptation: {always: true}}}", "without adaptation.steps"),
        ("workers: {a: {encoder: x, adaptation: {steps: 1, generated: 1}}}", "adaptation.grown"),
        ("workers: {a: {encoder: x, for_drawings: true}}", "for challengers"),
        ("workers: {a: {encoder: x, min_image_size: 9, max_image_size: 8}}", "is above"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(MetaDeltaError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("010", 10),
        ("09", 9),
        ("1_000", 1000),
        ("0x10", 16),
        ("1e-3", 0.001),
        ("-.5", -0.5),
        ("no", False),
        ("1:30", "1:30"),
        ("2021-02-01", "2021-02-01"),
        ("=", "="),
    ],
)
def test_values_mean_what_they_look_like(tmp_path, text, value):
    config = load(tmp_path, f"extends: fast\ndecoder:\n  options:\n    x: {text}")
    assert repr(config.decoder.options["x"]) == repr(value)


@given(st.text("0123456789.e_-:xno", max_size=5))
@example("1e3")
@example("09")
def test_saved_text_is_read_back_as_text(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("yaml") / "saved.yaml"
    write_yaml(path, {text: text})
    assert read_yaml(path) == {text: text}


@pytest.mark.parametrize("name", ["encoder", "name", "blocks", "plan", "no", "010", "null"])
def test_a_worker_may_have_any_name(tmp_path, name):
    (tmp_path / "base.yaml").write_text(f"extends: fast\nworkers: {{{name}: {{encoder: x}}}}")
    config = load(tmp_path, f"extends: base.yaml\nworkers: {{{name}: {{weight: 2}}}}")
    assert config.workers == load_config("fast").workers | {name: WorkerConfig("x", weight=2)}


def test_decoder_options_change_only_what_they_name(tmp_path):
    (tmp_path / "base.yaml").write_text("extends: fast\ndecoder: {options: {name: a, size: 1}}")
    text = "decoder: {options: {name: b}}\nvalidation: {decoder: {options: {penalty: 1}}}"
    config = load(tmp_path, f"extends: base.yaml\n{text}")
    assert config.decoder.options == {"name": "b", "size": 1}
    assert config.validation.decoder.name == "ridge"


def test_devices_may_be_numbers(tmp_path):
    assert load(tmp_path, "extends: fast\ndevices: [0, 1, cpu]").devices == ("0", "1", "cpu")


def test_a_network_counts_as_pretrained_only_if_it_has_weights(tmp_path):
    from metadelta.encoders.small import SMALL_NETWORKS
    from metadelta.encoders.vectors import VECTOR_NETWORKS

    names = set(SMALL_NETWORKS | VECTOR_NETWORKS)
    assert names - set(NETWORKS_WITHOUT_WEIGHTS) == {"strokes", "standardised"}
    text = "workers: {a: {encoder: conv4}, b: {encoder: conv4, weights: b}, c: {encoder: strokes}}"
    assert [w.pretrained for w in load(tmp_path, text).workers.values()] == [False, True, True]


def test_what_an_earlier_version_accepted_and_saved_still_loads(tmp_path):
    worker = WorkerConfig("conv4", pretrained=True, levels=((View(32, 1.0),),), for_drawings=True)
    config = replace(load_config("fast"), workers={"a": worker})
    config.save(tmp_path / "saved.yaml")
    assert load_config(file=tmp_path / "saved.yaml") == config


@pytest.mark.parametrize(
    "change",
    [
        "workers: {a: {levels: [[{size: 64}]]}}",
        "workers: {a: {training: {max_batches: 0}}}",
        "workers: {c: {encoder: x}}",
        "validation: {max_tasks: 9}",
        "max_workers: 1",
    ],
)
def test_what_a_plan_has_settled_is_refused_until_the_plan_is_dropped(tmp_path, change):
    (tmp_path / "base.yaml").write_text(
        "workers: {a: {encoder: x}, b: {encoder: x}}\n"
        "plan: {workers: {a: {views: [{}]}, b: {views: [{}]}}}"
    )
    with pytest.raises(MetaDeltaError, match="plan: null"):
        load(tmp_path, f"extends: base.yaml\n{change}")
    assert load(tmp_path, f"extends: base.yaml\n{change}\nplan: null").plan is None


def test_only_the_users_own_files_state_settings(tmp_path):
    load_config("paper").save(tmp_path / "saved.yaml")
    (tmp_path / "a.yaml").write_text("extends: paper\nseed: 93")
    (tmp_path / "b.yaml").write_text("extends: a.yaml\ntasks: 2")
    (tmp_path / "c.yaml").write_text("extends: saved.yaml\ntasks: 2")
    assert stated_settings(None) == stated_settings(tmp_path / "saved.yaml") == set()
    assert stated_settings(tmp_path / "b.yaml") == {"seed", "tasks"}
    assert stated_settings(tmp_path / "c.yaml") == {"tasks"}


def aliases(count, each):
    lines = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * each)}]" for n in range(count))
    return "\n".join(["a0: &a0 x", *lines])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: " + "[" * 5000 + "]" * 5000, "32 deep"),
        ("a: " + "{a: " * 5000 + "}" * 5000, "32 deep"),
        ("a:\n" + "- " * 5000, "32 deep"),
        (aliases(5000, 1), "32 deep"),
        (aliases(10, 10), "200,000 characters"),
        ("a: &a [*a]", "its own anchor"),
        ("a: " + "x" * 200_000, "200,000 bytes"),
    ],
    ids=["lists", "mappings", "blocks", "chain", "aliases", "loop", "size"],
)
def test_yaml_past_a_limit_is_refused(tmp_path, text, message):
    with pytest.raises(MetaDeltaError, match=message):
        load(tmp_path, text)

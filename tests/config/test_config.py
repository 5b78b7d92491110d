import pytest

from metadelta.config import View, load_config, preset_names
from metadelta.errors import MetaDeltaError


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
        ("extends: fast\nprotocol: aaai", "one of cross-domain, aaai2021"),
        ("extends: quick", "Unknown preset 'quick'"),
        ("extends: mine.yaml", "extends itself"),
        ("workers: {a: {}}", "workers.a.encoder is missing"),
        ("workers: {../a: {encoder: conv4}}", "worker name"),
        ("extends: fast\nplan: {workers: {b: {views: [{}]}}}", "the plan names b"),
        ("workers: [", "not valid YAML"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(MetaDeltaError, match=message):
        load(tmp_path, text)

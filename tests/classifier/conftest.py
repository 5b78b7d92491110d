import pytest


@pytest.fixture(scope="session")
def fit_config_file(tiny_config, tmp_path_factory):
    """The tiny config as a run saves it, which is the one kind with run settings that fit takes."""
    path = tmp_path_factory.mktemp("fit") / "config.yaml"
    tiny_config.save(path)
    return path


@pytest.fixture(scope="session")
def strokes_config(tmp_path_factory):
    """One encoder with no weights, which embeds a digit at almost no cost."""
    path = tmp_path_factory.mktemp("strokes") / "config.yaml"
    path.write_text("workers: {s: {encoder: strokes}}")
    return path

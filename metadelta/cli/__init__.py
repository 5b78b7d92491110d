"""The command line. Each command imports what it needs when it runs, so that --help is instant."""

from .exits import clean_exit


def main() -> None:
    from .app import app

    with clean_exit():
        app(prog_name="metadelta")

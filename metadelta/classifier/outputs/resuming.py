"""A log of the predictions made so far, from which an interrupted command carries on."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import tee
from pathlib import Path
from typing import IO

from ...system.files import content_digest
from .predictions import Prediction

Predict = Callable[[Iterable[Path]], Iterator[Prediction]]


class PredictionLog:
    """JSON lines, each a prediction with the digest of its image. Iterating gives this run's."""

    def __init__(self, stream: IO[bytes], resumable: bool) -> None:
        self._stream, self._resumable = stream, resumable
        self._earlier = {digest: prediction for digest, prediction in self._read() if digest}
        stream.write(b"\n")  # Ends a line that an interruption cut short.
        self._start = stream.tell()
        self.reused = 0

    @property
    def resumes(self) -> bool:
        return bool(self._earlier)

    def record(self, files: Iterable[Path], predict: Predict) -> Iterator[Prediction]:
        """Yield each file's prediction. Only images that the log lacks go to `predict`."""
        every, ahead = tee((file, self._digest(file)) for file in files)
        fresh = predict(file for file, digest in ahead if digest not in self._earlier)
        for file, digest in every:
            if digest in self._earlier:
                prediction = replace(self._earlier[digest], file=file)
                self.reused += 1
            else:
                prediction = next(fresh)
            key = digest if prediction.readable else ""  # A broken image is tried again.
            entry = [key, str(file), prediction.ranking, prediction.unknown_score]
            self._stream.write(json.dumps(entry).encode() + b"\n")
            self._stream.flush()
            yield prediction

    def __iter__(self) -> Iterator[Prediction]:
        self._stream.seek(self._start)
        return (prediction for _, prediction in self._read())

    def _read(self) -> Iterator[tuple[str, Prediction]]:
        for line in self._stream:
            with suppress(ValueError, TypeError):  # An image whose line is damaged is done again.
                digest, file, ranking, score = json.loads(line)
                yield digest, Prediction(Path(file), tuple(map(tuple, ranking)), score)

    def _digest(self, file: Path) -> str:
        if self._resumable and file.is_file():  # A pipe can be read only once.
            with suppress(OSError):  # The image reader reports it.
                return content_digest([file])
        return ""


@contextmanager
def temporary_log() -> Iterator[PredictionLog]:
    with tempfile.TemporaryFile() as stream:
        yield PredictionLog(stream, resumable=False)


@contextmanager
def resumable_log(out: Path, job: str, afresh: bool) -> Iterator[PredictionLog]:
    """A hidden log beside `out`, which is removed on success. The caller holds the lock on `out`.

    `job` is one line that identifies the model and options. Another job's log is discarded.
    """
    target = out.resolve()
    path, heading = target.with_name(f".{target.name}.progress"), f"{job}\n".encode()
    path.touch(0o600)
    with path.open("r+b") as stream:
        if afresh or stream.readline() != heading:
            stream.seek(0)
            stream.truncate()
            stream.write(heading)
        yield PredictionLog(stream, resumable=True)
    path.unlink()

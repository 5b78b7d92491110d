"""`metadelta serve` against the Python call, under load, and killed while it is taught.

Every request goes to a server that this program has started, on loopback. The clients are
coroutines that write prepared bytes, so that they take little of the server's CPU time.
"""

import asyncio
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import httpx2
import psutil
import typer

from metadelta import FewShotClassifier
from metadelta.classifier.inputs import labelled

from .tables import publish

CLIENTS = 16
WAYS, SHOTS = 10, 5
BROKEN_EVERY = 10  # One upload in so many is broken.
MOST_PHOTOS, PHOTOS_TO_TEACH = 256, 40
MOST_REQUESTS = 20_000  # From each client.
TIMEOUT = 120

_PROGRAM = "import typer; from metadelta.cli.serve import serve; typer.run(serve)"


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[str]
    client: httpx2.Client


@contextmanager
def running(model: Path, *options: object) -> Iterator[Server]:
    """A server on a free port of loopback."""
    command = [sys.executable, "-c", _PROGRAM, str(model), "--port=0", *map(str, options)]
    environment = {name: value for name, value in os.environ.items() if name != "METADELTA_TOKEN"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stdout
            if not (line := process.stdout.readline()):
                raise RuntimeError("The server did not start.")
            url = line.split()[-1].partition("#")[0]
            with httpx2.Client(base_url=url, timeout=TIMEOUT, trust_env=False) as client:
                yield Server(process, client)
        finally:
            process.kill()


def main(
    data: Annotated[Path, typer.Argument(help="Class folders, or a set in the challenge layout.")],
    preset: str = "default",
    seconds: Annotated[float, typer.Option(help="Of load.", min=1, max=600)] = 60,
    repeats: Annotated[int, typer.Option(help="Single photos to time.", min=1, max=1000)] = 100,
    kills: Annotated[int, typer.Option(min=1, max=50)] = 10,
) -> None:
    examples, labels, photos = _split(data)
    with tempfile.TemporaryDirectory() as scratch:
        model, folder = Path(scratch, "model"), Path(scratch, "photos")
        FewShotClassifier(preset).fit(examples, labels).save(model)
        classifier = FewShotClassifier.load(model)  # Unlike a fitted one, it caches no features.
        contents = [photo.read_bytes() for photo in photos]
        with running(model) as server:
            rows = asyncio.run(_one_photo(server, classifier, contents, repeats))
            rows += _under_load(server, classifier, contents, seconds)
        folder.mkdir()
        for number, photo in enumerate(photos[:PHOTOS_TO_TEACH]):
            shutil.copy(photo, folder / f"{number}{photo.suffix}")
        rows += _killed(model, folder, kills)
    publish(f"serving_{preset}", [[f"`{preset}` on {data.name}", "Measured"], *rows])


def _split(data: Path) -> tuple[list[Path], list[str], list[Path]]:
    """The examples, their labels, and other photos of the same classes."""
    pictures, values = labelled(data, None, fewest_classes=2)
    classes = sorted(set(values.tolist()))[:WAYS]
    pairs = list(zip(pictures, values.tolist(), strict=True))
    random.Random(0).shuffle(pairs)
    examples: list[Path] = []
    labels: list[str] = []
    photos: list[Path] = []
    for picture, label in pairs:
        if isinstance(picture, Path) and label in classes:
            if labels.count(label) < SHOTS:
                examples.append(picture)
                labels.append(label)
            else:
                photos.append(picture)
    return examples, labels, photos[:MOST_PHOTOS]


class _Connection:
    """Posts files to /predict over one kept-alive connection."""

    def __init__(self, server: Server) -> None:
        self._url = server.client.base_url
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def post(self, content: bytes) -> tuple[int, Any]:
        """Return the status and the JSON, or the status 0 if the connection failed."""
        try:
            return await asyncio.wait_for(self._exchange(content), TIMEOUT)
        except (OSError, EOFError, ValueError, asyncio.TimeoutError):
            self.close()
            return 0, None

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
        self._streams = None

    async def _exchange(self, content: bytes) -> tuple[int, Any]:
        if not self._streams or self._streams[0].at_eof():
            self._streams = await asyncio.open_connection(self._url.host, self._url.port)
        reader, writer = self._streams
        part = b'Content-Disposition: form-data; name="file"; filename="photo"'
        body = b"--a-boundary\r\n%s\r\n\r\n%s\r\n--a-boundary--\r\n" % (part, content)
        writer.write(
            b"POST /predict HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n"
            b"Content-Type: multipart/form-data; boundary=a-boundary\r\n\r\n%s"
            % (self._url.netloc, len(body), body)
        )
        words = (await reader.readuntil(b"\r\n\r\n")).lower().split()
        length = int(words[words.index(b"content-length:") + 1])
        return int(words[1]), json.loads(await reader.readexactly(length))


async def _one_photo(
    server: Server, classifier: FewShotClassifier, contents: Sequence[bytes], repeats: int
) -> list[list[str]]:
    """The two take turns, with a pause in which the other's threads stop spinning."""
    connection, direct, served = _Connection(server), [], []
    for content in islice(cycle(contents), repeats + 3):
        await asyncio.sleep(0.05)
        start = time.perf_counter()
        classifier.predict_proba([content])
        direct.append(time.perf_counter() - start)
        await asyncio.sleep(0.05)
        start = time.perf_counter()
        if (status := (await connection.post(content))[0]) != 200:
            raise SystemExit(f"A photo got the status {status}.")
        served.append(time.perf_counter() - start)
    connection.close()
    python, http = (1000 * median(times[3:]) for times in (direct, served))
    return [
        ["One photo: the Python call, median ms", f"{python:.1f}"],
        ["One photo: the server, median ms", f"{http:.1f} ({http - python:+.1f})"],
    ]


def _under_load(
    server: Server, classifier: FewShotClassifier, contents: Sequence[bytes], seconds: float
) -> list[list[str]]:
    classifier.predict_proba(contents[:64])
    start, rounds = time.perf_counter(), 0
    while not rounds or time.perf_counter() - start < seconds / 6:
        expected, rounds = classifier.predict_proba(contents), rounds + 1
    batch_rate = rounds * len(contents) / (time.perf_counter() - start)
    columns = {label: column for column, label in enumerate(classifier.classes_.tolist())}
    broken = [b"", b"not an image", contents[0][:100], contents[0][:4] + bytes(5000)]
    counts: Counter[str] = Counter()
    megabytes: list[float] = []

    async def client(number: int, end: float) -> None:
        connection, choose = _Connection(server), random.Random(number)
        for sent in range(number, number + MOST_REQUESTS):
            if time.perf_counter() > end:
                break
            if sent % BROKEN_EVERY == 0:
                status, _ = await connection.post(choose.choice(broken))
                counts["refused" if status == 422 else "not refused"] += 1
                continue
            row = choose.randrange(len(contents))
            status, answer = await connection.post(contents[row])
            # Rounding depends on the batch, so the label need only be as likely as Python's.
            right = status == 200 and (
                expected[row, columns[answer["label"]]] > expected[row].max() - 0.05
            )
            counts["good" if right else "failed"] += 1
        connection.close()

    async def watch_memory() -> None:
        for _ in range(4):
            await asyncio.sleep(seconds / 4)
            megabytes.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)

    async def load(end: float) -> None:
        await asyncio.gather(watch_memory(), *(client(n, end) for n in range(CLIENTS)))

    start = time.perf_counter()
    asyncio.run(load(start + seconds))
    rate = counts["good"] / (time.perf_counter() - start)
    good, bad = counts["good"] + counts["failed"], counts["refused"] + counts["not refused"]
    case = f"{CLIENTS} clients, {seconds:g} s"
    return [
        [f"{case}: good requests that failed", f"{counts['failed']} of {good}"],
        [f"{case}: broken uploads refused", f"{counts['refused']} of {bad}"],
        [f"{case}: MB after each quarter", ", ".join(f"{size:.0f}" for size in megabytes)],
        [f"{case}: images a second", f"{rate:.1f}"],
        [f"{case}: share of Python's {batch_rate:.1f}", f"{rate / batch_rate:.0%}"],
    ]


def teach_until_killed(model: Path, folder: Path, delay: float) -> dict[str, str]:
    """Kill a server `delay` seconds after its first label. Return the confirmed labels, by file."""
    confirmed: dict[str, str] = {}
    with running(model, "--teach", folder) as server:
        killer = threading.Timer(delay, server.process.kill)
        state = server.client.get("/teach").raise_for_status().json()
        with suppress(httpx2.TransportError):
            while photo := state["photo"]:
                label = photo["ranking"][len(confirmed) % 2]["label"]
                response = server.client.put(f"/teach/{photo['id']}", json={"label": label})
                state, confirmed[photo["file"]] = response.raise_for_status().json(), label
                if len(confirmed) == 1:
                    killer.start()
        killer.cancel()
    return confirmed


def saved_labels(model: Path, folder: Path) -> dict[str, str]:
    """The labels that the saved model has for the folder's photos, by file."""
    fitted = FewShotClassifier.load(model).model_
    pairs = zip(map(Path, fitted.labelled.names), fitted.labelled.labels.tolist(), strict=True)
    own = ((file, number) for file, number in pairs if file.parent == folder.resolve())
    return {file.name: str(fitted.classes[number]) for file, number in own}


def _killed(model: Path, folder: Path, kills: int) -> list[list[str]]:
    opened = total = lost = early = 0
    for number in range(kills):
        taught = Path(shutil.copy(model, model.with_name("taught")))
        confirmed = teach_until_killed(taught, folder, random.Random(number).uniform(0.05, 1))
        saved = {}
        with suppress(ValueError):
            saved, opened = saved_labels(taught, folder), opened + 1
        total, lost = total + len(confirmed), lost + len(confirmed.items() - saved.items())
        early += len(confirmed) < len(list(folder.iterdir()))
    return [
        ["`kill -9`: kills before the last label", f"{early} of {kills}"],
        ["`kill -9`: models that open", f"{opened} of {kills}"],
        ["`kill -9`: confirmed labels lost", f"{lost} of {total}"],
    ]


if __name__ == "__main__":
    typer.run(main)

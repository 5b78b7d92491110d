"""Ingestion's child process: it serves the data to a submission and tells its parent each step."""

import importlib
import os
import pickle
import sys
import traceback
from functools import partial
from typing import Any

from ...data.run_context import RunContext, TestSize
from ...errors import MetaDeltaError
from ...system.files import is_disk_full
from ...system.processes import Channel
from ..predictions import checked, prediction_path, write_predictions
from .adapter_2021 import as_2022
from .generators import BatchGenerator, ImageStore, TaskGenerator
from .job import Job
from .logger import Logger
from .resuming import META_TRAINED
from .submissions import remove_unpacked

_CLOSING_SECONDS = 1.0


def serve(channel: Channel) -> None:
    """Run the job that the watchdog sends."""
    job: Job = channel.receive()
    if job.request.submission.is_file():  # A killed watchdog cannot remove what it unpacked.
        channel.when_orphaned = partial(remove_unpacked, job.code)
    if job.request.capture_output:
        with (job.request.output / "logs" / "output.txt").open("a") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
    try:
        _run(job, channel)
    except Exception as error:
        channel.send(("error", _explain(error)))
    else:
        channel.send(("done", None))


def _run(job: Job, channel: Channel) -> None:
    channel.send(("phase", "reading images"))
    store = ImageStore(job.image_size)
    store.check(job.test_files())  # A broken image should stop the run before it trains.
    model = _import_model(job)
    folder = str(job.request.output / "model")

    logger = _logger(job, channel)

    channel.send(("phase", "meta-training"))
    trained = job.request.output / META_TRAINED
    if not trained.exists() or getattr(model.MyMetaLearner, "resumes", False):
        _meta_train(job, store, model, logger).save(folder)
        trained.touch()

    channel.send(("phase", "meta-testing"))
    for number, rows in enumerate(job.tasks[job.answered :], start=job.answered + 1):
        task = store.task(job.test[rows.dataset], rows)
        channel.send(("task", number))
        learner = model.MyLearner()
        if hasattr(learner, "attach_logger"):
            learner.attach_logger(logger)
        learner.load(folder)
        channel.send(("loaded", number))
        predictor = learner.fit((*task.support_set, task.num_ways, task.num_shots))
        answer = checked(predictor.predict(task.query_set[0]), rows, f"Task {number}")
        write_predictions(prediction_path(job.request.output, number), answer)
        channel.send(("answered", number))


def _import_model(job: Job) -> Any:
    sys.path.insert(0, str(job.code))
    sys.dont_write_bytecode = True  # Leave the submission's folder as it was.
    model = importlib.import_module("model")
    for name in ("MyMetaLearner", "MyLearner"):
        if not hasattr(model, name):
            raise MetaDeltaError(f"model.py of {job.request.submission} must define {name}.")
    return as_2022(model) if (job.code / "config.gin").is_file() else model


def _logger(job: Job, channel: Channel) -> Logger:
    request = job.request
    context = RunContext(
        deadline=request.deadline and request.deadline - _CLOSING_SECONDS,
        test=TestSize.of(job.tasks[job.answered :]),
        protocol=request.protocol,
        image_size=job.image_size,
        balanced_queries=True,
        seed=request.seed,
        options=request.options,
        resume_from=str(request.output / "model") if request.resume else None,
    )
    return Logger(request.output / "logs", context, lambda facts: channel.send(("report", facts)))


def _meta_train(job: Job, store: ImageStore, model: Any, logger: Logger) -> Any:
    request, settings = job.request, job.settings
    classes = sum(len(dataset.class_names) for dataset in job.train)
    tasks = partial(TaskGenerator, store, seed=request.seed)
    valid = tasks(job.validation, settings.valid_config.shape()) if job.validation else None
    if settings.train_data_format == "task":
        meta_learner = model.MyMetaLearner(settings.train_config.N, classes, logger)
        return meta_learner.meta_fit(tasks(job.train, settings.train_config.shape()), valid)
    batches = BatchGenerator(store, job.train, settings.batch_size or 1, request.seed)
    return model.MyMetaLearner(classes, classes, logger).meta_fit(batches, valid)


def _explain(error: Exception) -> str:
    # Classes are compared by name, since a submission may have its own copy of this package.
    if MetaDeltaError.__name__ in (kind.__name__ for kind in type(error).__mro__):
        return str(error)
    if is_disk_full(error):
        return f"{error}. Free some space, then add --resume."
    text = "The submission raised an error:\n" + "".join(traceback.format_exception(error)).strip()
    if isinstance(error, pickle.UnpicklingError) and "Weights only load failed" in str(error):
        text += (
            "\nIt saves whole objects with torch.save, which torch 2.6 and later do not load by "
            "default. Pass weights_only=False to its torch.load or, if you trust its files, run "
            "with the environment variable TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1."
        )
    return text

"""The server's routes."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import fastapi
import jinja2
from fastapi import APIRouter, FastAPI, HTTPException, Request, Response, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer

from .. import __version__
from ..data.io.images import read_image
from ..data.io.parallel import CHUNK
from ..errors import MetaDeltaError
from ..system.hardware import usable_cores
from .access import Access, AccessMiddleware
from .batching import Batcher
from .images import read_upload, thumbnail
from .model_file import ModelFile
from .predicting import Job, Query, example_file, predict_batch
from .schemas import Decision, Prediction, Refusal, Summary, TeachingState, Unreadable
from .size_limit import SizeLimitMiddleware
from .teaching import Teacher

MAX_MEGABYTES = 64  # The limits of one request.
MAX_FILES = 256

_FOLDER = Path(__file__).parent
_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_PUBLIC_PATHS = {*_PAGE_FILES, "/docs", "/openapi.json", "/health"}  # None tells of the model.
_MAX_DECODING_THREADS = 16


class _Json(JSONResponse):
    """Takes dataclasses, and escapes all but ASCII, since a file's name need not be Unicode."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, default=vars).encode()


class _Jpeg(Response):
    media_type = "image/jpeg"


def create_app(model: ModelFile, access: Access, teacher: Teacher | None = None) -> FastAPI:
    """The whole server, as an ASGI application. Only a `teacher`'s routes change the model."""
    app = FastAPI(
        title="MetaDelta",
        version=__version__,
        description=f"A request may have up to {MAX_FILES} files and {MAX_MEGABYTES} MB. "
        "If the server has a token, send it as 'Authorization: Bearer TOKEN'.",
        docs_url=None,  # FastAPI's own two pages load their scripts from other sites.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        form_limits={"max_files": MAX_FILES, "max_fields": 8},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={RequestValidationError: _invalid_request},
    )
    # The dependency only describes the token. The middleware checks it, before any body is read.
    described = [fastapi.Depends(HTTPBearer(auto_error=False))] if access.token else []
    routes = APIRouter(
        dependencies=described, responses={"4XX": {"model": Refusal, "description": "Refused"}}
    )
    _add_prediction_routes(routes, model, teaching=teacher is not None)
    if teacher:
        _add_teaching_routes(routes, teacher)
    app.include_router(routes)
    _add_public_routes(app)
    app.add_middleware(SizeLimitMiddleware, megabytes=MAX_MEGABYTES)
    app.add_middleware(AccessMiddleware, access=access, public=_PUBLIC_PATHS)
    return app


def _add_prediction_routes(routes: APIRouter, model: ModelFile, teaching: bool) -> None:
    decoders = ThreadPoolExecutor(max(2, min(usable_cores(), _MAX_DECODING_THREADS)))
    batcher = Batcher(predict_batch, CHUNK)

    def decode(upload: UploadFile, query: Query) -> Job:
        classifier = model.classifier
        side = classifier.model_.input_shape[-1]
        return Job(query, classifier, read_image(read_upload(upload.file), side))

    async def answer(upload: UploadFile, top: int, nearest: int) -> Prediction | Unreadable:
        query = Query(upload.filename or "", top, nearest)
        try:
            job = await asyncio.wrap_future(decoders.submit(decode, upload, query))
        except MetaDeltaError as error:
            return Unreadable(query.file, str(error))
        return await asyncio.wrap_future(batcher.submit(job))

    @routes.post("/predict", response_model=Prediction | list[Prediction | Unreadable])
    async def predict(
        file: list[UploadFile],
        top: Annotated[int, fastapi.Query(ge=1, description="How many classes to rank.")] = 1,
        nearest: Annotated[
            int, fastapi.Query(ge=0, le=20, description="How many similar examples to give.")
        ] = 0,
    ) -> Response:
        """Classify one image, for one answer, or several, for a list in their order."""
        answers = []
        for start in range(0, len(file), CHUNK):  # Only one chunk's pixels are held at a time.
            chunk = (answer(upload, top, nearest) for upload in file[start : start + CHUNK])
            answers += await asyncio.gather(*chunk)
        if len(answers) > 1:
            return _Json(answers)
        if isinstance(only := answers[0], Unreadable):
            return _Json(Refusal(only.error), 422)
        return _Json(only)

    @routes.get("/model", response_model=Summary)
    async def summary() -> Response:
        """The model's classes, and how many labelled examples it has."""
        fitted = model.classifier.model_
        return _Json(
            Summary(model.path.name, fitted.classes.tolist(), len(fitted.labelled), teaching)
        )

    @routes.get("/examples/{id}", response_class=_Jpeg)
    def example(id: str) -> Response:
        """One of the model's examples, reduced. The nearest examples link here."""
        return _shown(example_file(model.classifier.model_, id))

    @routes.post("/thumbnail", response_class=_Jpeg)
    def preview(file: UploadFile) -> Response:
        """The image that is sent, upright and reduced, in a format that browsers show."""
        try:
            return _Jpeg(decoders.submit(lambda: thumbnail(read_upload(file.file))).result())
        except MetaDeltaError as error:
            return _Json(Refusal(str(error)), 422)


def _add_teaching_routes(routes: APIRouter, teacher: Teacher) -> None:
    thread = ThreadPoolExecutor(1)  # Predictions go on while it saves, or waits for the lock.

    async def respond(step: Callable[..., TeachingState], *arguments: object) -> Response:
        try:
            return _Json(await asyncio.wrap_future(thread.submit(step, *arguments)))
        except (MetaDeltaError, OSError) as error:
            return _Json(Refusal(str(error)), 409)

    @routes.get("/teach", response_model=TeachingState)
    async def state() -> Response:
        """The photo that is most useful to label next."""
        return await respond(teacher.state)

    @routes.put("/teach/{id}", response_model=TeachingState)
    async def decide(id: str, decision: Decision) -> Response:
        """Label or skip a photo. The answer comes once the model is saved."""
        return await respond(teacher.decide, id, decision.label)

    @routes.delete("/teach/{id}", response_model=TeachingState)
    async def undo(id: str) -> Response:
        """Undo the last label or skip, which must be this photo's."""
        return await respond(teacher.undo, id)

    @routes.get("/teach/{id}/image", response_class=_Jpeg)
    def photo(id: str) -> Response:
        """One of the folder's photos, reduced."""
        return _shown(teacher.pool.file_of(id))


def _add_public_routes(app: FastAPI) -> None:
    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is loaded. It needs no token."""
        return {"status": "ok"}

    @app.get("/docs", include_in_schema=False)
    def docs() -> Response:
        source = (_FOLDER / "docs.html").read_text(encoding="utf-8")
        return HTMLResponse(jinja2.Template(source, autoescape=True).render(app.openapi()))

    async def page_file(request: Request) -> Response:
        name, media_type = _PAGE_FILES[request.scope["path"]]
        return FileResponse(_FOLDER / "page" / name, media_type=media_type)

    for path in _PAGE_FILES:
        app.add_route(path, page_file, include_in_schema=False)


def _shown(file: Path | None) -> Response:
    if file is None:
        raise HTTPException(404, "There is no such image, or its file has moved or changed.")
    return _Jpeg(thumbnail(file))


async def _invalid_request(_: Request, error: RequestValidationError) -> Response:
    """FastAPI's own answer would repeat the input."""
    problems = (f"{' '.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors()[:3])
    return _Json(Refusal(" ".join(problems)), 422)

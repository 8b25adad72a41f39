"""Assembles the HTTP application around a running service."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version

from anyio import to_thread
from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from app.api import datasets, description, jobs, operations, pages, tasks
from app.api.access import DOCS_ASSETS, Access
from app.api.errors import handle_errors
from app.api.observer import Observer
from app.api.prefix import Prefix
from app.jobs.service import Service


def create_app(service: Service, keys: Sequence[str]) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        await to_thread.run_sync(service.close)

    app = FastAPIOffline(
        title="Snell",
        version=version("snell"),
        openapi_tags=description.TAGS,
        servers=[{"url": ".", "description": "Wherever this document is."}],
        docs_url=None,
        redoc_url=None,
        static_url=DOCS_ASSETS,
        generate_unique_id_function=lambda route: route.name,
        lifespan=lifespan,
    )
    for routes in (tasks, jobs, pages, datasets, operations):
        app.include_router(routes.router(service))
    app.openapi = lambda: description.document(app)  # type: ignore[method-assign]
    handle_errors(app)
    app.add_middleware(Access, keys=keys)
    app.add_middleware(Observer, metrics=service.metrics)
    app.add_middleware(Prefix, root_path=service.settings.root_path)
    return app

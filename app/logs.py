"""Logs: one JSON object a line, or coloured text on a terminal."""

import logging
import sys
from contextlib import suppress

import structlog
from structlog.typing import Processor


class _Logger(structlog.WriteLogger):
    def msg(self, message: str) -> None:
        with suppress(OSError):  # A full disk must not fail the request that would empty it.
            super().msg(message)

    info = warning = error = exception = msg


def configure_logs() -> None:
    context: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*context, renderer],
        logger_factory=lambda *_: _Logger(sys.stderr),
        cache_logger_on_first_use=True,
    )
    libraries = logging.StreamHandler()
    libraries.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=context))
    logging.basicConfig(handlers=[libraries], level=logging.WARNING)

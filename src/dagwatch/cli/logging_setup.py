"""Server logging: plain text if standard error is a terminal, otherwise JSON lines."""

import json
import logging
import sys
from datetime import UTC, datetime

from dagwatch.domain.masking import mask_text


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return mask_text(super().format(record))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat()
        entry = {
            "time": time,
            "level": record.levelname,
            "logger": record.name,
            "message": mask_text(record.getMessage()),
        }
        if record.exc_info:
            entry["exception"] = mask_text(self.formatException(record.exc_info))
        return json.dumps(entry)


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        _TextFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s") if sys.stderr.isatty() else _JsonFormatter()
    )
    logging.basicConfig(handlers=[handler])
    logging.getLogger("dagwatch").setLevel(logging.INFO)

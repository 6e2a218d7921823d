"""Runs data-rentgen's consumer code without Kafka, in its own virtual environment, for benchmarks.intake.

Each line of stdin is the path of a JSON lines file of events. Each file is stored as one batch, and then acknowledged
with a line on stdout.
"""

import asyncio
import logging
import os
import sys
from pathlib import Path

from data_rentgen.consumer.extractors import BatchExtractor
from data_rentgen.consumer.saver import DatabaseSaver
from data_rentgen.consumer.subscribers import OpenLineageRunEventAdapter
from data_rentgen.db.factory import create_session_factory
from data_rentgen.db.settings import DatabaseSettings


async def main() -> None:
    create_session = create_session_factory(DatabaseSettings(url=os.environ["DATA_RENTGEN__DATABASE__URL"]))
    for path in sys.stdin:
        extractor = BatchExtractor()
        extractor.add_events(
            list(map(OpenLineageRunEventAdapter.validate_json, Path(path.strip()).read_bytes().splitlines()))
        )
        async with create_session() as session:
            await DatabaseSaver(session, logging.getLogger("peer")).save(extractor.result)
        print("stored", flush=True)


asyncio.run(main())

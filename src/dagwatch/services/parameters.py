"""Parameter types that several services share."""

from typing import Annotated

from pydantic import Field

RowId = Annotated[int, Field(ge=0, lt=2**63)]
Cursor = Annotated[str | None, Field(description="The `next` field of the previous page")]
Limit = Annotated[int, Field(ge=1, le=10_000)]

"""Holiday calendars. Deadlines and alert rules refer to them by name."""

from sqlalchemy import Column, Table

from dagwatch.db.schema import Json, Text, metadata, primary_key_column

holiday_calendars = Table(
    "holiday_calendars",
    metadata,
    primary_key_column(),
    Column("name", Text, nullable=False, unique=True),
    Column("country", Text),
    Column("subdivision", Text),
    # In ISO format, ascending.
    Column("dates", Json, nullable=False),
    Column("timezone", Text),
)

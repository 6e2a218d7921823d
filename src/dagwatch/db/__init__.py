"""Tables, engine, migrations and the job queue. All code that differs between SQLite and PostgreSQL is here."""

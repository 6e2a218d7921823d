"""Ingestion: converts every input to facts and writes them."""

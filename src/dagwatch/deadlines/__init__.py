"""Deadlines with continuously updated forecasts, estimated run end times, and critical path analysis."""

"""Pure anomaly detection: thresholds, cadence, freshness and duration trends."""

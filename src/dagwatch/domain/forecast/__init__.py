"""Pure forecasting of run and deadline completion times."""

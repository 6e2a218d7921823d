"""The settings that the shipping DAGs share. The demo edits this module, which breaks two of them."""

RATES_TABLE = "carrier_rates"
PARCEL_LIMITS = {"weight_kg": 30, "length_cm": 120}

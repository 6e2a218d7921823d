"""Registers the plugin as a provider, as only providers can add CLI commands. Every `airflow` command imports this."""

from __future__ import annotations

from typing import Any

DOCTOR_HELP = "Show the origin of each setting, whether the server accepts the token, and the spool backlog"


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "dagwatch-airflow",
        "name": "Dagwatch",
        "description": "Reports DAGs, runs and tasks to Dagwatch.",
        "cli": ["dagwatch_airflow.provider.get_commands"],
    }


def get_commands() -> list[Any]:
    from airflow.cli.cli_config import ActionCommand, GroupCommand, lazy_load_command

    doctor = ActionCommand("doctor", DOCTOR_HELP, lazy_load_command("dagwatch_airflow.doctor.run_doctor"), ())
    return [GroupCommand("dagwatch", "Check the Dagwatch plugin", [doctor])]

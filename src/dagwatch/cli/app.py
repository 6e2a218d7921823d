"""The root command, on which the modules in `commands` register."""

from cyclopts import App, Parameter

app = App(
    name="dagwatch",
    help="Self-hosted monitoring, alerting and lineage for Apache Airflow.",
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=()),
)
lineage_app = app.command(App(name="lineage", help="Extract and query lineage."))

import sys
from typing import Annotated

from cyclopts import App, Parameter

from dagwatch.cli.app import lineage_app
from dagwatch.cli.output import AsJson, print_rows
lazy from dagwatch.cli.context import NO_LIMIT, open_context
lazy from dagwatch.lineage.aliases import Alias
lazy from dagwatch.lineage.impact import format_impact_csv
lazy from dagwatch.services import lineage

alias_app = lineage_app.command(App(name="alias", help="Declare that two names refer to the same dataset or database."))


@lineage_app.command(name="impact")
def list_downstream_nodes(
    name: str | None = None,
    *,
    namespace: str | None = None,
    source: str | None = None,
    dag_id: Annotated[str | None, Parameter(alias="--dag")] = None,
    task_id: Annotated[str | None, Parameter(alias="--task")] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Parameter(name="--csv", negative=())] = False,
) -> None:
    """List the nodes downstream of a dataset, job, DAG or task, with their owners.

    Parameters
    ----------
    name
        A dataset's URI, or with --namespace the name of a dataset or job.
    namespace
        The OpenLineage namespace of the dataset or job.
    source
        The source of the DAG given by --dag-id.
    dag_id
        Start from this DAG.
    task_id
        With --dag-id: start from this task.
    as_csv
        Print CSV.
    """
    start = lineage.NodeSelector(namespace=namespace, name=name, source=source, dag_id=dag_id, task_id=task_id)
    result = lineage.get_impact(open_context(), start)
    if as_csv:
        sys.stdout.write(format_impact_csv(result))
    else:
        rows = [dict(item) for item in result.items]
        print_rows(rows, ["depth", "kind", "name", "owners", "via"], as_json=as_json)
    summary_stream = sys.stderr if as_csv or as_json else sys.stdout
    print(result.coverage.summary, file=summary_stream)
    if result.truncated:
        print(f"Only the nearest {len(result.items):,} are listed.", file=summary_stream)


@alias_app.command(name="add")
def add_alias(namespace: str, to_namespace: str, /, *, name: str | None = None, to_name: str | None = None) -> None:
    """Make NAMESPACE an alias of TO_NAMESPACE. With --name and --to-name, alias a single dataset.

    Parameters
    ----------
    namespace
        The namespace that is the alias.
    to_namespace
        The canonical namespace.
    name
        The dataset's name in NAMESPACE.
    to_name
        The dataset's name in TO_NAMESPACE.
    """
    lineage.add_alias(open_context(), Alias(namespace=namespace, name=name, to_namespace=to_namespace, to_name=to_name))


@alias_app.command(name="list")
def list_aliases(*, as_json: AsJson = False) -> None:
    """List the aliases."""
    rows = [alias.model_dump() for alias in lineage.list_aliases(open_context(), limit=NO_LIMIT).items]
    print_rows(rows, list(Alias.model_fields), as_json=as_json)


@alias_app.command(name="remove")
def remove_alias(namespace: str, /, *, name: str | None = None) -> None:
    """Remove an alias.

    Parameters
    ----------
    namespace
        The namespace that is the alias.
    name
        The dataset's name, if the alias is for a single dataset.
    """
    lineage.remove_alias(open_context(), namespace, name)

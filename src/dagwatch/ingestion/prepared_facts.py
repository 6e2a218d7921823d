"""Filters and masks facts for the write path."""

from collections.abc import Iterable
from typing import NamedTuple, Self, assert_type, final

import msgspec

from dagwatch.catalog.sources import Source
from dagwatch.catalog.watermarks import accepts_filtered_data
from dagwatch.domain import facts as f
from dagwatch.domain import lineage_facts as lineage
from dagwatch.domain.clock_skew import Receipt
from dagwatch.domain.lineage_facts import AnyFact, TaskName
from dagwatch.domain.masking import mask_fact
from dagwatch.ingestion.try_details import prepare_try_detail

_DAG_FACT_TYPES = (f.Dag, f.Run, f.TryFact, f.Task, lineage.RunReport, f.Snapshot, f.DagVersion)
_TASK_OR_JOB_FACT_TYPES = (lineage.ObservedLineage, lineage.DeclaredLineage, lineage.Check)
_UNFILTERED_FACT_TYPES = (
    lineage.Dataset,
    lineage.Job,
    lineage.QualityTest,
    lineage.QualityTestRun,
    f.Heartbeat,
    f.ImportErrors,
    f.SpoolBacklog,
)
_UNKNOWN_RECEIPT = Receipt()


class _SerializedBatch(NamedTuple):
    method: f.IngestionMethod | None
    facts: tuple[AnyFact, ...]
    receipt: Receipt = _UNKNOWN_RECEIPT


_DECODER = msgspec.json.Decoder(_SerializedBatch)


@final
class PreparedFacts:
    """The only input of `ingest_facts`. The constructor filters and masks, so call it before the transaction opens.

    `method` is None if no ingestion method delivered the facts, as for lineage that Dagwatch derives from SQL.
    `receipt` is used to correct the skew of the sender's clock.
    """

    def __init__(
        self,
        source: Source,
        method: f.IngestionMethod | None,
        facts: Iterable[AnyFact],
        receipt: Receipt = _UNKNOWN_RECEIPT,
    ) -> None:
        self.source = source
        self.method = method
        self.receipt = receipt
        self.facts = tuple(_prepare_fact(fact) for fact in facts if is_included(source, fact))

    def to_json(self) -> bytes:
        return msgspec.json.encode((self.method, self.facts, self.receipt))

    @classmethod
    def from_json(cls, source: Source, data: bytes) -> Self:
        """Restores the output of `to_json` without preparing it again."""
        prepared = cls(source, None, ())
        prepared.method, prepared.facts, prepared.receipt = _DECODER.decode(data)
        return prepared


def is_included(source: Source, fact: AnyFact) -> bool:
    """Returns whether the options of `source` allow `fact` to be stored. The type checker requires every fact type."""
    if isinstance(fact, _DAG_FACT_TYPES):
        if isinstance(fact, f.Snapshot) and fact.is_narrowed:
            return accepts_filtered_data(source.url)
        return fact.dag_id is None or source.options.includes_dag(fact.dag_id)
    if isinstance(fact, _UNFILTERED_FACT_TYPES):
        return True
    if isinstance(fact, lineage.Check) and fact.root_job_name:
        # The root job may not be a DAG at all, so its absence from `include` proves nothing.
        return not source.options.excludes_dag(fact.root_job_name)
    if isinstance(fact, _TASK_OR_JOB_FACT_TYPES):
        return not isinstance(fact.by, TaskName) or source.options.includes_dag(fact.by.dag_id)
    assert_type(fact, f.SourceCode | f.ModuleCode | f.LocalImports)
    return source.options.source_code


def _prepare_fact(fact: AnyFact) -> AnyFact:
    return mask_fact(prepare_try_detail(fact) if isinstance(fact, f.TryDetail) else fact)

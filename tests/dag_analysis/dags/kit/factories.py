from dataclasses import dataclass, field
from datetime import datetime

from airflow import DAG

from . import operators
from .operators import PatientSensor

START = datetime(2026, 1, 1)


class HouseDag(DAG):
    def __init__(self, name, **kwargs):
        super().__init__(dag_id=f"house_{name}", start_date=START, **kwargs)


def new_dag(name, **kwargs):
    return DAG(name, start_date=START, **kwargs)


@dataclass
class Pipeline:
    name: str
    after: list = field(default_factory=list)
    then: str = None

    @property
    def dag_id(self):
        return "pipeline_" + self.name

    def build(self):
        with new_dag(self.dag_id) as dag:
            for upstream in self.after:
                PatientSensor(upstream=upstream)
            if self.then is not None:
                operators.Kick(task_id="next", trigger_dag_id=self.then)
        return dag


def never_called(dag):
    return operators.Kick(task_id="never", trigger_dag_id="never", dag=dag)

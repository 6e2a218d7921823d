from collections import namedtuple

from airflow import DAG
from kit import Team
from kit.factories import START
from kit.operators import ExternalTaskSensor, TriggerDagRunOperator

Source = namedtuple("Source", "dag task")
UPSTREAM = {"a": ["one", "two"], "skipped": ["three"], "b": []}
dag = DAG(dag_id="loops", start_date=START)

# link: sensor loops a_0 a one
# link: sensor loops a_1 a two
for name, tasks in sorted(UPSTREAM.items()):
    if name.startswith("skip"):
        continue
    for i, task in enumerate(tasks):
        ExternalTaskSensor(task_id=f"{name}_{i}", external_dag_id=name, external_task_id=task, dag=dag)

# link: trigger loops tell_legal legal
[TriggerDagRunOperator(task_id=f"tell_{t.value}", trigger_dag_id=t.value, dag=dag) for t in Team if t is not Team.SALES]

for nothing in []:
    TriggerDagRunOperator(task_id="nothing", trigger_dag_id="nothing", dag=dag)

sources = []
sources.append(Source("c", task="end"))
# link: sensor loops wait_c c end
for other, task in sources:
    ExternalTaskSensor(task_id="wait_" + other, external_dag_id=other, external_task_id=task, dag=dag)

# link: trigger step_1 next step_2
# link: trigger step_2 next step_3
for n in range(1, 10):
    if n == 3:
        break
    with DAG(f"step_{n}", start_date=START) as globals()[f"step_{n}"]:
        TriggerDagRunOperator(task_id="next", trigger_dag_id=f"step_{n + 1}")

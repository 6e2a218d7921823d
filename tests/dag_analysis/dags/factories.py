from functools import partial

from airflow import DAG
from kit.factories import HouseDag, Pipeline, never_called, new_dag
from kit.operators import EmptyOperator, ExternalTaskSensor, Kick, OrdersSensor

# link: sensor pipeline_a wait_x x end
# link: trigger pipeline_b next pipeline_a
for pipeline in (Pipeline("a", after=["x"]), Pipeline("b", then="pipeline_a")):
    globals()[pipeline.dag_id] = pipeline.build()

with HouseDag("first") as first:
    # link: sensor house_first wait_shop_orders shop_orders end
    end = OrdersSensor() >> EmptyOperator(task_id="end")

second = new_dag("second", default_args={"external_dag_id": "by_default"})
wait = partial(ExternalTaskSensor, dag=second)
# link: sensor second by_object house_first end
by_object = wait(task_id="by_object", external_dag_id=first.dag_id, external_task_id=end.task_id)
# link: sensor second by_default by_default
wait(task_id="by_default")
# link: trigger second adopted house_first
by_object >> Kick(task_id="adopted", trigger_dag_id=first.dag_id)
# link: trigger second added house_first
second.add_task(Kick(task_id="added", trigger_dag_id=first.dag_id))
Kick(task_id="in_no_dag", trigger_dag_id=first.dag_id)

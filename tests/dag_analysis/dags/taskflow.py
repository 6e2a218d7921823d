from airflow.decorators import dag, task, task_group
from airflow.utils.task_group import TaskGroup
from kit.factories import START
from kit.operators import ExternalTaskSensor, Kick, TriggerDagRunOperator


@task_group
def fan(target):
    Kick(task_id="kick", trigger_dag_id=target)


@dag(start_date=START)
def groups():
    with TaskGroup("outer") as outer:
        with TaskGroup(group_id="inner"):
            # link: trigger groups outer.inner.deep a
            Kick(task_id="deep", trigger_dag_id="a")
        with TaskGroup("bare", prefix_group_id=False):
            # link: trigger groups plain b
            Kick(task_id="plain", trigger_dag_id="b")
    # link: trigger groups outer.given c
    Kick(task_id="given", trigger_dag_id="c", task_group=outer)
    # link: trigger groups fan.kick d
    # link: trigger groups fan__1.kick e
    # link: trigger groups renamed.kick f
    fan("d")
    fan("e")
    fan.override(group_id="renamed")("f")

    @task
    def at_run_time(**context):
        Kick(task_id="inside", trigger_dag_id="inside").execute(context)

    at_run_time()


@dag("mapped", start_date=START)
def other_name():
    @task
    def confs():
        return [{}]

    # link: trigger mapped each a
    # link: trigger mapped each b
    TriggerDagRunOperator.partial(task_id="each").expand(trigger_dag_id=["a", "b"])
    # link: trigger mapped fixed c
    Kick.partial(task_id="fixed", trigger_dag_id="c").expand(conf=confs())
    # link: sensor mapped pairs d end
    ExternalTaskSensor.partial(task_id="pairs").expand_kwargs([{"external_dag_id": "d", "external_task_id": "end"}])


@dag(start_date=START)
def never_built():
    Kick(task_id="never", trigger_dag_id="never")


groups()
other_name()

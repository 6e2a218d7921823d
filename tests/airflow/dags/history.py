from datetime import timedelta

import pendulum

try:
    from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
    from airflow.sdk import DAG, BaseOperator, BaseSensorOperator, task
except ImportError:
    from airflow import DAG
    from airflow.decorators import task
    from airflow.models import BaseOperator
    from airflow.sensors.base import BaseSensorOperator
    from airflow.triggers.temporal import TimeDeltaTrigger

# Airflow fails a sensor that is rescheduled before its previous process exits, as on a busy machine.
WAIT = timedelta(seconds=15)


class SecondPokeSensor(BaseSensorOperator):
    def poke(self, context):
        from pathlib import Path

        marker = Path(__file__).with_name(f"{context['run_id']}.poked")
        was_poked = marker.exists()
        marker.touch()
        return was_poked


class DeferringOperator(BaseOperator):
    def execute(self, context):
        self.defer(trigger=TimeDeltaTrigger(WAIT), method_name="resume")

    def resume(self, context, event=None):
        pass


with DAG("history_waits", start_date=pendulum.datetime(2024, 1, 1), schedule=None):
    SecondPokeSensor(task_id="rescheduled", mode="reschedule", poke_interval=WAIT.seconds)
    DeferringOperator(task_id="deferred")

    @task(max_active_tis_per_dag=1)
    def mapped(number):
        pass

    @task
    def fails():
        raise ValueError("broken")

    mapped.expand(number=[0, 1])
    fails()

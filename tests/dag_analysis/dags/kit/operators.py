try:
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.providers.standard.sensors.external_task import ExternalTaskMarker, ExternalTaskSensor
except ImportError:
    from airflow.operators.empty import EmptyOperator
    from airflow.operators.trigger_dagrun import TriggerDagRunOperator
    from airflow.sensors.external_task import ExternalTaskMarker, ExternalTaskSensor


class PatientSensor(ExternalTaskSensor):
    def __init__(self, *, upstream, step="end", **kwargs):
        kwargs.setdefault("task_id", f"wait_{upstream}")
        super().__init__(external_dag_id=upstream, external_task_id=step, mode="reschedule", **kwargs)


class OrdersSensor(PatientSensor):
    UPSTREAM = "shop_orders"

    def __init__(self, **kwargs):
        super(OrdersSensor, self).__init__(upstream=self.UPSTREAM, **kwargs)


class Kick(TriggerDagRunOperator):
    pass

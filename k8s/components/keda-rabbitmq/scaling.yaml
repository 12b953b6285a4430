apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: dq-worker
spec:
  scaleTargetRef:
    name: dq-worker
  # Never 0: waiting and delayed jobs are started by a live worker.
  minReplicaCount: 1
  maxReplicaCount: 10
  triggers:
    # Ready messages only. A job that waits on a limit has left the queue, so it adds no pod.
    - type: rabbitmq
      metadata:
        queueName: default
        mode: QueueLength
        value: "100"
        # Over HTTP, KEDA would also count the messages that workers hold.
        protocol: amqp
      authenticationRef:
        name: dq-worker
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: dq-worker
spec:
  secretTargetRef:
    # Its host must resolve from KEDA's namespace too.
    - {parameter: host, name: dq-worker, key: DQ_BROKER_URL}

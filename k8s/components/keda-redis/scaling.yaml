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
    - type: redis
      metadata:
        # DQ_NAMESPACE, then the queue.
        listName: dramatiq:default
        listLength: "100"
        databaseIndex: "0"
        enableTLS: "false"
      authenticationRef:
        name: dq-worker
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: dq-worker
spec:
  secretTargetRef:
    # KEDA takes no Redis URL. The address is HOST:PORT, as seen from KEDA's namespace.
    - {parameter: address, name: dq-worker, key: KEDA_REDIS_ADDRESS}
    - {parameter: password, name: dq-worker, key: KEDA_REDIS_PASSWORD}

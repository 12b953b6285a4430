groups:
  - name: dq-middleware
    rules:
      - alert: DqWorkersGone
        expr: |-
          max by (namespace) (max_over_time(dq_processes[6h]))
          unless max by (namespace) (dq_processes)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No worker reports.
          runbook: docs/runbook.md#dqworkersgone

      - alert: DqStoreUnavailable
        expr: |-
          min by (namespace) (dq_store_up) == 0
          or sum by (namespace) (increase(dq_store_errors_total[2m])) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: Workers cannot use Redis, so guarded jobs do not run.
          runbook: docs/runbook.md#dqstoreunavailable

      - alert: DqBrokerUnavailable
        expr: |-
          min by (namespace) (dq_broker_up) == 0
          or sum by (namespace) (increase(dq_broker_errors_total[2m])) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: Workers cannot use the broker.
          runbook: docs/runbook.md#dqbrokerunavailable

      - alert: DqQueueNotDraining
        expr: |-
          max by (namespace, queue) (dq_ready_messages) > 0
          and max by (namespace, queue) (dq_ready_messages)
            >= max by (namespace, queue) (dq_ready_messages offset 10m)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Queue {{ $labels.queue }} has a backlog that does not shrink.
          runbook: docs/runbook.md#dqqueuenotdraining

      - alert: DqJobsWaitingLong
        expr: |-
          max by (namespace, queue, actor) (dq_oldest_waiting_seconds) > 3600
          unless on (namespace, actor) dq_actor_paused == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Actor {{ $labels.actor }} has a job that has waited for over an hour.
          runbook: docs/runbook.md#dqjobswaitinglong

      - alert: DqJobsFailing
        expr: |-
          sum by (namespace, queue, actor) (rate(dq_jobs_total{outcome="failed"}[5m]))
          / sum by (namespace, queue, actor) (rate(dq_jobs_total[5m])) > 0.2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Actor {{ $labels.actor }} fails over a fifth of its attempts.
          runbook: docs/runbook.md#dqjobsfailing

      - alert: DqDeadLetters
        expr: |-
          max by (namespace, queue) (dq_dead_messages)
          > max by (namespace, queue) (dq_dead_messages offset 15m)
        labels:
          severity: warning
        annotations:
          summary: Queue {{ $labels.queue }} has new dead letters.
          runbook: docs/runbook.md#dqdeadletters

      - alert: DqThrottleTripped
        expr: max by (namespace) (max_over_time(dq_tripped_throttles[2m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A throttle has refused jobs for a quarter of an hour.
          runbook: docs/runbook.md#dqthrottletripped

      - alert: DqOrderHeld
        expr: max by (namespace) (dq_held_order_keys) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A dead letter holds up the jobs of an InOrder key.
          runbook: docs/runbook.md#dqorderheld

      - alert: DqJobsStuck
        expr: sum by (namespace, queue, actor) (dq_stuck_jobs) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Actor {{ $labels.actor }} has timed-out jobs that do not end.
          runbook: docs/runbook.md#dqjobsstuck

      - alert: DqLocksLost
        expr: sum by (namespace, queue, actor) (increase(dq_locks_lost_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Actor {{ $labels.actor }} ran on without its lock.
          runbook: docs/runbook.md#dqlockslost

      - alert: DqPauseForgotten
        expr: |-
          max by (namespace) (dq_actor_paused) > 0
          or max by (namespace) (dq_paused_keys) > 0
        for: 6h
        labels:
          severity: info
        annotations:
          summary: An actor or key has been paused for six hours.
          runbook: docs/runbook.md#dqpauseforgotten

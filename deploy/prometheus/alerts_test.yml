# promtool test rules deploy/prometheus/alerts_test.yml
# Each case names a time when its alert must be quiet, then one when it must fire.
rule_files:
  - alerts.yml

tests:
  - name: the last worker goes, while another namespace only replaces one
    interval: 1m
    input_series:
      - series: dq_processes{namespace="a"}
        values: 2 2 stale
      - series: dq_processes{namespace="b",pod="1"}
        values: 2 2 stale
      - series: dq_processes{namespace="b",pod="2"}
        values: _ _ _ 2x20
    alert_rule_test:
      - {alertname: DqWorkersGone, eval_time: 6m}
      - alertname: DqWorkersGone
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a}
            exp_annotations:
              summary: No worker reports.
              runbook: docs/runbook.md#dqworkersgone

  - name: a Redis that answers reads but fails writes, and one that fails once
    interval: 1m
    input_series:
      - series: dq_store_up{namespace="a"}
        values: 1x20
      - series: dq_store_errors_total{namespace="a"}
        values: 0+5x20
      - series: dq_store_errors_total{namespace="b"}
        values: 0 0 0 1x20
    alert_rule_test:
      - {alertname: DqStoreUnavailable, eval_time: 3m}
      - alertname: DqStoreUnavailable
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a}
            exp_annotations:
              summary: Workers cannot use Redis, so guarded jobs do not run.
              runbook: docs/runbook.md#dqstoreunavailable

  - name: one worker of two has no broker
    interval: 1m
    input_series:
      - series: dq_broker_up{namespace="a",pod="1"}
        values: 1x20
      - series: dq_broker_up{namespace="a",pod="2"}
        values: 1 0x20
    alert_rule_test:
      - {alertname: DqBrokerUnavailable, eval_time: 3m}
      - alertname: DqBrokerUnavailable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a}
            exp_annotations:
              summary: Workers cannot use the broker.
              runbook: docs/runbook.md#dqbrokerunavailable

  - name: a growing queue, a draining one and an empty one
    interval: 1m
    input_series:
      - series: dq_ready_messages{namespace="a",pod="1",queue="q"}
        values: 10+5x40
      - series: dq_ready_messages{namespace="a",pod="2",queue="q"}
        values: 10+5x40
      - series: dq_ready_messages{namespace="a",queue="draining"}
        values: 9000-100x40
      - series: dq_ready_messages{namespace="a",queue="empty"}
        values: 0x40
    alert_rule_test:
      - {alertname: DqQueueNotDraining, eval_time: 20m}
      - alertname: DqQueueNotDraining
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, queue: q}
            exp_annotations:
              summary: Queue q has a backlog that does not shrink.
              runbook: docs/runbook.md#dqqueuenotdraining

  - name: an old job, and one of a paused actor
    interval: 1m
    input_series:
      - series: dq_oldest_waiting_seconds{namespace="a",queue="q",actor="x"}
        values: 3000+60x30
      - series: dq_actor_paused{namespace="a",actor="x"}
        values: 0x30
      - series: dq_oldest_waiting_seconds{namespace="a",queue="q",actor="y"}
        values: 3000+60x30
      - series: dq_actor_paused{namespace="a",actor="y"}
        values: 1x30
    alert_rule_test:
      - {alertname: DqJobsWaitingLong, eval_time: 14m}
      - alertname: DqJobsWaitingLong
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, queue: q, actor: x}
            exp_annotations:
              summary: Actor x has a job that has waited for over an hour.
              runbook: docs/runbook.md#dqjobswaitinglong

  - name: half of the attempts fail, and a tenth
    interval: 1m
    input_series:
      - series: dq_jobs_total{namespace="a",queue="q",actor="x",outcome="failed"}
        values: 0+5x20
      - series: dq_jobs_total{namespace="a",queue="q",actor="x",outcome="completed"}
        values: 0+5x20
      - series: dq_jobs_total{namespace="a",queue="q",actor="y",outcome="failed"}
        values: 0+1x20
      - series: dq_jobs_total{namespace="a",queue="q",actor="y",outcome="completed"}
        values: 0+9x20
    alert_rule_test:
      - {alertname: DqJobsFailing, eval_time: 9m}
      - alertname: DqJobsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, queue: q, actor: x}
            exp_annotations:
              summary: Actor x fails over a fifth of its attempts.
              runbook: docs/runbook.md#dqjobsfailing

  - name: old dead letters and a new pod, then a new dead letter
    interval: 1m
    input_series:
      - series: dq_dead_messages{namespace="a",pod="1",queue="q"}
        values: 4x20 5x10
      - series: dq_dead_messages{namespace="a",pod="2",queue="q"}
        values: _x18 4x2 5x10
    alert_rule_test:
      - {alertname: DqDeadLetters, eval_time: 20m}
      - alertname: DqDeadLetters
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, queue: q}
            exp_annotations:
              summary: Queue q has new dead letters.
              runbook: docs/runbook.md#dqdeadletters

  - name: a breaker whose probes keep failing, and one that recovers
    interval: 1m
    input_series:
      - series: dq_tripped_throttles{namespace="a"}
        values: 1x8 0 1x20
      - series: dq_tripped_throttles{namespace="b"}
        values: 1x10 0x20
    alert_rule_test:
      - {alertname: DqThrottleTripped, eval_time: 14m}
      - alertname: DqThrottleTripped
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a}
            exp_annotations:
              summary: A throttle has refused jobs for a quarter of an hour.
              runbook: docs/runbook.md#dqthrottletripped

  - name: an InOrder key that stays held, and one that is resumed
    interval: 1m
    input_series:
      - series: dq_held_order_keys{namespace="a"}
        values: 1x10
      - series: dq_held_order_keys{namespace="b"}
        values: 1x2 0x8
    alert_rule_test:
      - {alertname: DqOrderHeld, eval_time: 4m}
      - alertname: DqOrderHeld
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a}
            exp_annotations:
              summary: A dead letter holds up the jobs of an InOrder key.
              runbook: docs/runbook.md#dqorderheld

  - name: a job that stays stuck, and one that ends
    interval: 1m
    input_series:
      - series: dq_stuck_jobs{namespace="a",queue="q",actor="x"}
        values: 0 1x20
      - series: dq_stuck_jobs{namespace="a",queue="q",actor="y"}
        values: 0 1x5 0x20
    alert_rule_test:
      - {alertname: DqJobsStuck, eval_time: 9m}
      - alertname: DqJobsStuck
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, queue: q, actor: x}
            exp_annotations:
              summary: Actor x has timed-out jobs that do not end.
              runbook: docs/runbook.md#dqjobsstuck

  - name: the first lost lock
    interval: 1m
    input_series:
      - series: dq_locks_lost_total{namespace="a",queue="q",actor="x"}
        values: 0x5 1x10
      - series: dq_locks_lost_total{namespace="a",queue="q",actor="y"}
        values: 0x20
    alert_rule_test:
      - {alertname: DqLocksLost, eval_time: 5m}
      - alertname: DqLocksLost
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, queue: q, actor: x}
            exp_annotations:
              summary: Actor x ran on without its lock.
              runbook: docs/runbook.md#dqlockslost

  - name: a key that stays paused
    interval: 5m
    input_series:
      - series: dq_actor_paused{namespace="a",actor="x"}
        values: 0x100
      - series: dq_paused_keys{namespace="a"}
        values: 1x100
    alert_rule_test:
      - {alertname: DqPauseForgotten, eval_time: 5h}
      - alertname: DqPauseForgotten
        eval_time: 7h
        exp_alerts:
          - exp_labels: {severity: info, namespace: a}
            exp_annotations:
              summary: An actor or key has been paused for six hours.
              runbook: docs/runbook.md#dqpauseforgotten

# promtool test rules deploy/prometheus/alerts_test.yml
# A check without exp_alerts says that its alert must be quiet.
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
        exp_alerts: &gone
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

  - name: a migration that an older worker holds up, and one that is soon done
    interval: 1m
    input_series:
      - series: dq_migration_pending{namespace="a"}
        values: 1x20
      - series: dq_migration_pending{namespace="b"}
        values: 1x5 0x15
    alert_rule_test:
      - {alertname: DqMigrationPending, eval_time: 9m}
      - alertname: DqMigrationPending
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: a}
            exp_annotations:
              summary: Guarded jobs wait for a migration, which begins once every worker of the earlier release has stopped.
              runbook: docs/runbook.md#dqmigrationpending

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
      - {alertname: DqQueueNotDraining, eval_time: 14m}
      - alertname: DqQueueNotDraining
        eval_time: 30m
        exp_alerts: &not_draining
          - exp_labels: {severity: warning, namespace: a, queue: q}
            exp_annotations:
              summary: Queue q has a backlog that does not shrink.
              runbook: docs/runbook.md#dqqueuenotdraining
      - {alertname: DqQueueNotDraining, eval_time: 16m, exp_alerts: *not_draining}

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
        exp_alerts: &waiting_long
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
        exp_alerts: &dead_letters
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
        exp_alerts: &tripped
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
        exp_alerts: &order_held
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
        exp_alerts: &lock_lost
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
        exp_alerts: &paused
          - exp_labels: {severity: warning, namespace: a}
            exp_annotations:
              summary: An actor or key has been paused for six hours.
              runbook: docs/runbook.md#dqpauseforgotten

  - name: workers that stay away for a day, and then come back
    interval: 5m
    input_series:
      - series: dq_processes{namespace="a"}
        values: 2 2 stale _x297 2x5
    alert_rule_test:
      - {alertname: DqWorkersGone, eval_time: 7h, exp_alerts: *gone}
      - {alertname: DqWorkersGone, eval_time: 24h, exp_alerts: *gone}
      - {alertname: DqWorkersGone, eval_time: 25h5m}

  - name: workers that have never answered, beside another job's dead target
    interval: 1m
    input_series:
      - series: up{namespace="a",job="a/dq-worker"}
        values: 0x10
      - series: up{namespace="b",job="b/web"}
        values: 0x10
    alert_rule_test:
      - {alertname: DqWorkersGone, eval_time: 4m}
      - {alertname: DqWorkersGone, eval_time: 6m, exp_alerts: *gone}

  - name: every thread is busy, and one backlog grows while another drains
    interval: 1m
    input_series:
      - series: dq_threads{namespace="a"}
        values: 16x60
      - series: dq_busy_threads{namespace="a"}
        values: 16x60
      - series: dq_ready_messages{namespace="a",queue="q"}
        values: 0x60
      - series: dq_waiting_jobs{namespace="a",queue="q",actor="x"}
        values: 500+10x29 0x30
      - series: dq_runnable_jobs{namespace="a",queue="q",actor="x"}
        values: 34 30 28 34 30 28 34 30 28 34 30 28 34 30 28 34 30 28 34 30 28 34 30 28 34 30 28 34 30 28 0x30
      - series: dq_waiting_jobs{namespace="a",queue="q",actor="y"}
        values: 9000-100x60
      - series: dq_runnable_jobs{namespace="a",queue="q",actor="y"}
        values: 9000-100x60
    alert_rule_test:
      - {alertname: DqWorkersOverloaded, eval_time: 14m}
      - alertname: DqWorkersOverloaded
        eval_time: 16m
        exp_alerts: &overloaded
          - exp_labels: {severity: warning, namespace: a, queue: q, actor: x}
            exp_annotations:
              summary: Actor x has jobs that wait only for a thread.
              runbook: docs/runbook.md#dqworkersoverloaded
      - {alertname: DqWorkersOverloaded, eval_time: 29m, exp_alerts: *overloaded}
      - {alertname: DqWorkersOverloaded, eval_time: 31m}

  - name: an old job that lacks only a thread is not blamed on a limit
    interval: 1m
    input_series:
      - series: dq_threads{namespace="a"}
        values: 16x30
      - series: dq_busy_threads{namespace="a"}
        values: 16x30
      - series: dq_waiting_jobs{namespace="a",queue="q",actor="x"}
        values: 9000-1x30
      - series: dq_runnable_jobs{namespace="a",queue="q",actor="x"}
        values: 9000-1x30
      - series: dq_oldest_waiting_seconds{namespace="a",queue="q",actor="x"}
        values: 4000+60x30
    alert_rule_test:
      - {alertname: DqJobsWaitingLong, eval_time: 20m}
      - {alertname: DqWorkersOverloaded, eval_time: 20m, exp_alerts: *overloaded}

  - name: a rate limit that shows a few runnable jobs beside idle threads
    interval: 1m
    input_series:
      - series: dq_threads{namespace="a"}
        values: 16x30
      - series: dq_busy_threads{namespace="a"}
        values: 2x30
      - series: dq_waiting_jobs{namespace="a",queue="q",actor="x"}
        values: 9000+10x30
      - series: dq_runnable_jobs{namespace="a",queue="q",actor="x"}
        values: 5x30
      - series: dq_oldest_waiting_seconds{namespace="a",queue="q",actor="x"}
        values: 4000+60x30
    alert_rule_test:
      - {alertname: DqWorkersOverloaded, eval_time: 20m}
      - {alertname: DqJobsWaitingLong, eval_time: 20m, exp_alerts: *waiting_long}

  - name: a limit that is full, while other jobs keep every thread busy
    interval: 1m
    input_series:
      - series: dq_threads{namespace="a"}
        values: 16x30
      - series: dq_busy_threads{namespace="a"}
        values: 16x30
      - series: dq_waiting_jobs{namespace="a",queue="q",actor="x"}
        values: 9000+10x30
      - series: dq_runnable_jobs{namespace="a",queue="q",actor="x"}
        values: 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1
      - series: dq_oldest_waiting_seconds{namespace="a",queue="q",actor="x"}
        values: 4000+60x30
    alert_rule_test:
      - {alertname: DqWorkersOverloaded, eval_time: 20m}
      - {alertname: DqJobsWaitingLong, eval_time: 20m, exp_alerts: *waiting_long}

  - name: a renamed actor whose jobs are then moved, and one that a deploy leaves for a moment
    interval: 1m
    input_series:
      - series: dq_unserved_jobs{namespace="a",queue="q",actor="x",pod="1"}
        values: 40x20 stale
      - series: dq_unserved_jobs{namespace="a",queue="q",actor="x",pod="2"}
        values: 40x20 stale
      - series: dq_oldest_waiting_seconds{namespace="a",queue="q",actor="x"}
        values: 4000+60x20 stale
      - series: dq_unserved_jobs{namespace="a",queue="q",actor="y"}
        values: 7x3 0x30
      - series: dq_waiting_jobs{namespace="a",queue="q",actor="y"}
        values: 7x3 0x30
    alert_rule_test:
      - {alertname: DqJobsUnserved, eval_time: 9m}
      - alertname: DqJobsUnserved
        eval_time: 11m
        exp_alerts: &unserved
          - exp_labels: {severity: warning, namespace: a, queue: q, actor: x}
            exp_annotations:
              summary: No worker serves the waiting jobs of actor x on queue q.
              runbook: docs/runbook.md#dqjobsunserved
      - {alertname: DqJobsWaitingLong, eval_time: 11m}
      - {alertname: DqJobsUnserved, eval_time: 22m}

  - name: a dead letter in a queue's first minutes
    interval: 1m
    input_series:
      - series: dq_dead_messages{namespace="a",queue="q"}
        values: 0 0 1x30
    alert_rule_test:
      - {alertname: DqDeadLetters, eval_time: 1m}
      - {alertname: DqDeadLetters, eval_time: 2m, exp_alerts: *dead_letters}
      - {alertname: DqDeadLetters, eval_time: 20m}

  - name: dead letters before the first scrape
    interval: 1m
    input_series:
      - series: dq_dead_messages{namespace="a",queue="q"}
        values: 3x30
    alert_rule_test:
      - {alertname: DqDeadLetters, eval_time: 1m, exp_alerts: *dead_letters}
      - {alertname: DqDeadLetters, eval_time: 20m}

  - name: a dead letter just after the old ones were retried
    interval: 1m
    input_series:
      - series: dq_dead_messages{namespace="a",queue="q"}
        values: 900x20 0 0 1x10
    alert_rule_test:
      - {alertname: DqDeadLetters, eval_time: 22m}
      - {alertname: DqDeadLetters, eval_time: 23m, exp_alerts: *dead_letters}

  - name: dead letters from a time with no scrapes, beside a queue that has only its old ones
    interval: 1m
    input_series:
      - series: dq_dead_messages{namespace="a",queue="q",pod="1"}
        values: 4x20 stale
      - series: dq_dead_messages{namespace="a",queue="q",pod="2"}
        values: _x60 9x30
      - series: dq_dead_messages{namespace="a",queue="old",pod="1"}
        values: 4x20 stale
      - series: dq_dead_messages{namespace="a",queue="old",pod="2"}
        values: _x60 4x30
    alert_rule_test:
      - {alertname: DqDeadLetters, eval_time: 61m, exp_alerts: *dead_letters}
      - {alertname: DqDeadLetters, eval_time: 80m}

  - name: dead letters that stay through a worker's restart, until they are retried
    interval: 5m
    input_series:
      - series: dq_dead_messages{namespace="a",queue="q"}
        values: 4x100 stale _ 4x197 0x5
    alert_rule_test:
      - {alertname: DqDeadLettersForgotten, eval_time: 23h}
      - alertname: DqDeadLettersForgotten
        eval_time: 24h5m
        exp_alerts: &dead_forgotten
          - exp_labels: {severity: warning, namespace: a, queue: q}
            exp_annotations:
              summary: Queue q has had dead letters for a day.
              runbook: docs/runbook.md#dqdeadlettersforgotten
      - {alertname: DqDeadLettersForgotten, eval_time: 25h10m}

  - name: a lock that is lost before the first scrape
    interval: 1m
    input_series:
      - series: dq_locks_lost_total{namespace="a",queue="q",actor="x"}
        values: 1x30
    alert_rule_test:
      - {alertname: DqLocksLost, eval_time: 1m, exp_alerts: *lock_lost}
      - {alertname: DqLocksLost, eval_time: 20m}

  - name: a pause that lasts through a worker's restart, until it is lifted
    interval: 5m
    input_series:
      - series: dq_paused_keys{namespace="a"}
        values: 1x40 stale _ 1x46 0x5
    alert_rule_test:
      - {alertname: DqPauseForgotten, eval_time: 6h5m, exp_alerts: *paused}
      - {alertname: DqPauseForgotten, eval_time: 7h35m}

  - name: alerts last while nothing can be read, and end once all is well
    interval: 1m
    input_series:
      - series: dq_ready_messages{namespace="a",queue="q"}
        values: 50x30 stale _x58 0x10
      - series: dq_waiting_jobs{namespace="a",queue="q",actor="x"}
        values: 50x30 stale _x58 0x10
      - series: dq_runnable_jobs{namespace="a",queue="q",actor="x"}
        values: 50x30 stale _x58 0x10
      - series: dq_tripped_throttles{namespace="a"}
        values: 1x30 stale _x58 0x10
      - series: dq_held_order_keys{namespace="a"}
        values: 1x30 stale _x58 0x10
    alert_rule_test:
      - {alertname: DqQueueNotDraining, eval_time: 80m, exp_alerts: *not_draining}
      - {alertname: DqWorkersOverloaded, eval_time: 80m, exp_alerts: *overloaded}
      - {alertname: DqThrottleTripped, eval_time: 80m, exp_alerts: *tripped}
      - {alertname: DqOrderHeld, eval_time: 80m, exp_alerts: *order_held}
      - {alertname: DqQueueNotDraining, eval_time: 95m}
      - {alertname: DqWorkersOverloaded, eval_time: 95m}
      - {alertname: DqThrottleTripped, eval_time: 95m}
      - {alertname: DqOrderHeld, eval_time: 95m}

  - name: the same for jobs that no worker serves
    interval: 1m
    input_series:
      - series: dq_waiting_jobs{namespace="a",queue="q",actor="x"}
        values: 50x30 stale _x58 0x10
      - series: dq_unserved_jobs{namespace="a",queue="q",actor="x"}
        values: 50x30 stale _x58 0x10
    alert_rule_test:
      - {alertname: DqJobsUnserved, eval_time: 80m, exp_alerts: *unserved}
      - {alertname: DqJobsUnserved, eval_time: 95m}

  - name: the same for an old job
    interval: 1m
    input_series:
      - series: dq_waiting_jobs{namespace="a",queue="q",actor="x"}
        values: 50x30 stale _x58 0x10
      - series: dq_oldest_waiting_seconds{namespace="a",queue="q",actor="x"}
        values: 4000x30 stale _x58 0x10
    alert_rule_test:
      - {alertname: DqJobsWaitingLong, eval_time: 80m, exp_alerts: *waiting_long}
      - {alertname: DqJobsWaitingLong, eval_time: 95m}

  - name: an alert that was only pending does not fire while nothing can be read
    interval: 1m
    input_series:
      - series: dq_held_order_keys{namespace="a"}
        values: 1 1 stale
    alert_rule_test:
      - {alertname: DqOrderHeld, eval_time: 20m}

  - name: a dead letter expires, and one pod sees that before the other
    interval: 1m
    input_series:
      - series: dq_dead_messages{namespace="a",queue="q",pod="1"}
        values: 5x30 4x10
      - series: dq_dead_messages{namespace="a",queue="q",pod="2"}
        values: 5x31 4x9
    alert_rule_test:
      - {alertname: DqDeadLetters, eval_time: 31m}

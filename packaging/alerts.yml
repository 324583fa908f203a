# Prometheus alert rules for `waitscope serve`. The thresholds are starting points: tune them to your workload.
groups:
  - name: waitscope
    rules:
      - alert: WaitscopeDown
        expr: waitscope_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: the server is not running, or its segment cannot be read"
          description: Run `waitscope info` on that host. After a crash, `waitscope sessions` shows what each session was doing.

      - alert: PostgresLongLockWait
        expr: max by (job, instance, wait_event) (waitscope_longest_wait_in_progress_seconds{wait_event_type="Lock"}) > 30
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: a session has waited {{ $value | humanizeDuration }} for a {{ $labels.wait_event }} lock"
          description: Run `waitscope blockers --at now` on that host.

      - alert: PostgresLockPileUp
        expr: sum by (job, instance) (waitscope_waits_in_progress{wait_event_type="Lock"}) >= 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }}: {{ $value }} sessions are waiting for locks"
          description: Run `waitscope blockers --at now` on that host.

      - alert: PostgresCommitWaitsForStandby
        expr: max by (job, instance) (waitscope_longest_wait_in_progress_seconds{wait_event="SyncRep"}) > 10
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }}: a commit has waited {{ $value | humanizeDuration }} for a synchronous standby"
          description: Check pg_stat_replication, and the standbys in synchronous_standby_names.

      # The event is WALSync up to PostgreSQL 16, and WalSync after.
      - alert: PostgresSlowWalSync
        expr: >
          histogram_quantile(0.99,
            sum by (job, instance, le) (rate(waitscope_wait_seconds_bucket{wait_event=~"(?i)walsync"}[5m]))
          ) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }}: 1 in 100 WAL syncs takes {{ $value | humanizeDuration }} or more"
          description: Run `waitscope waits --event walsync --histogram --interval 1m` on that host, and check its disk.

      - alert: PostgresCrashed
        expr: time() - waitscope_unclean_stop_timestamp_seconds < 15 * 60 or increase(waitscope_crash_restarts_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }}: the server crashed, or stopped without shutting down"
          description: Run `waitscope save crash.waitscope` on that host, before the dead sessions' traces are reused. If it has been started again since, add `--previous`.

      # Ordinary running gives no warning.
      - alert: WaitscopeFiguresIncomplete
        expr: waitscope_warning_ongoing + increase(waitscope_warnings_total[15m]) > 0
        for: 1m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }}: waitscope's figures are incomplete ({{ $labels.kind }})"
          description: Run `waitscope warnings` on that host, which says what is missing and what to do.

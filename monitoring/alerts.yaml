# Prometheus rules for the metrics of queries.yaml. See docs/monitoring.md.
# A group has the worst values of its members, so most rules leave those out.

groups:
  - name: incsync
    rules:
      - alert: IncsyncStreamFailing
        expr: incsync_stream_consecutive_failures{member_of=""} >= 3
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'Stream {{ $labels.stream }} keeps failing. See last_error in incsync.status.'

      # Raise the limit if your schedules are slower than it.
      - alert: IncsyncStreamStale
        expr: incsync_stream_lag_seconds{member_of=""} > 3600 and incsync_stream_scheduled == 1 and incsync_stream_paused == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Stream {{ $labels.stream }} is {{ $value | humanizeDuration }} behind. See reason in incsync.status.'

      - alert: IncsyncStreamUnattended
        expr: incsync_stream_unattended{member_of=""} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'Nothing will start stream {{ $labels.stream }}. See reason in incsync.status.'

      - alert: IncsyncRowsRejected
        expr: incsync_stream_rejected_rows{member_of=""} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Stream {{ $labels.stream }} has rows in incsync.rejected. Mend the cause, and call incsync_retry.'

      - alert: IncsyncVerificationFailed
        expr: incsync_stream_verification_failed == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'The copy of stream {{ $labels.stream }} differs, or could not be compared. See incsync.verifications.'

      - alert: IncsyncSlotHoldsWal
        expr: incsync_stream_retained_wal_bytes{member_of=""} > 10 * 2 ^ 30
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: 'The slot of stream {{ $labels.stream }} holds {{ $value | humanize1024 }}B of WAL at the source.'

      - alert: IncsyncMetricsMissing
        expr: absent(incsync_stream_running)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'The exporter reports no stream, so no other alert of incsync can fire.'

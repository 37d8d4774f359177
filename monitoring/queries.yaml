# Queries for postgres_exporter, as its --extend.query-path. See docs/monitoring.md.
# Connect it to the database that has incsync, as a member of pg_monitor.

incsync_stream:
  query: |
    SELECT current_database() AS datname, s.stream, coalesce(g.name, '') AS member_of,
      (s.state = 'running')::int AS running,
      (s.state = 'paused')::int AS paused,
      (s.state = 'held' OR coalesce(s.reason LIKE '%no scheduler is running%', false))::int AS unattended,
      (EXISTS (SELECT FROM incsync.schedules c WHERE c.stream IN (d.name, g.name) AND c.schedule IS NOT NULL))::int AS scheduled,
      extract(epoch FROM s.lag)::float8 AS lag_seconds,
      s.consecutive_failures,
      s.rejected_rows,
      s.retained_wal AS retained_wal_bytes,
      extract(epoch FROM s.consistent_at)::float8 AS consistent_timestamp_seconds,
      extract(epoch FROM s.verified_at)::float8 AS verified_timestamp_seconds,
      (v.problem IS NOT NULL)::int AS verification_failed
    FROM incsync.status s
    JOIN incsync.streams d ON d.name = s.stream
    LEFT JOIN incsync.streams g ON g.id = d.group_id
    LEFT JOIN incsync.verifications v ON v.stream = s.stream
  metrics:
    - datname: {usage: LABEL, description: Database that has the stream}
    - stream: {usage: LABEL, description: Name of the stream or group}
    - member_of: {usage: LABEL, description: Name of its group}
    - running: {usage: GAUGE, description: Whether a run is under way}
    - paused: {usage: GAUGE, description: Whether it is paused}
    - unattended: {usage: GAUGE, description: Whether it is held or no scheduler is running}
    - scheduled: {usage: GAUGE, description: Whether it or its group has a schedule}
    - lag_seconds: {usage: GAUGE, description: Time since the last successful read began}
    - consecutive_failures: {usage: GAUGE, description: Runs that have failed since the last successful one}
    - rejected_rows: {usage: GAUGE, description: Rows in quarantine}
    - retained_wal_bytes: {usage: GAUGE, description: WAL that its slot holds at the source}
    - consistent_timestamp_seconds: {usage: GAUGE, description: When the source had the state that a consistent group shows}
    - verified_timestamp_seconds: {usage: GAUGE, description: When the copy was last proven equal}
    - verification_failed: {usage: GAUGE, description: Whether the last scheduled verification has failed}

incsync_progress:
  query: |
    SELECT current_database() AS datname, stream, max(rows_read) AS rows_read, max(rows_estimated) AS rows_estimated,
      extract(epoch FROM clock_timestamp() - min(started_at))::float8 AS running_seconds
    FROM incsync.progress GROUP BY stream
  metrics:
    - datname: {usage: LABEL, description: Database that has the stream}
    - stream: {usage: LABEL, description: Name of the stream}
    - rows_read: {usage: GAUGE, description: Rows that the run under way has read}
    - rows_estimated: {usage: GAUGE, description: Rows that it is expected to read}
    - running_seconds: {usage: GAUGE, description: Time since it began}

CREATE FUNCTION incsync.active_runs(
	OUT stream_id integer, OUT run_id bigint, OUT pid integer, OUT started_at timestamptz,
	OUT chunks bigint, OUT rows_read bigint, OUT rows_estimated bigint,
	OUT percent integer, OUT rows_per_second bigint, OUT time_left interval)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'incsync_active_runs' LANGUAGE c ROWS 10;
COMMENT ON FUNCTION incsync.active_runs IS 'Internal: the rows of incsync.progress';

CREATE VIEW incsync.progress WITH (security_invoker) AS
SELECT s.name AS stream, a.run_id, a.pid, a.started_at, a.chunks, a.rows_read, a.rows_estimated,
	a.percent, a.rows_per_second, a.time_left
FROM incsync.active_runs() a JOIN incsync.streams s ON s.id = a.stream_id;
COMMENT ON VIEW incsync.progress IS 'Runs under way';
COMMENT ON COLUMN incsync.progress.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.progress.run_id IS 'Number of the run';
COMMENT ON COLUMN incsync.progress.pid IS 'Process that does the run';
COMMENT ON COLUMN incsync.progress.started_at IS 'When the run began';
COMMENT ON COLUMN incsync.progress.chunks IS 'Chunks that the run has finished';
COMMENT ON COLUMN incsync.progress.rows_read IS 'Rows read so far, with those of the runs that this one resumes';
COMMENT ON COLUMN incsync.progress.rows_estimated IS 'Rows expected in all; NULL while unknown';
COMMENT ON COLUMN incsync.progress.percent IS 'rows_read as a share of rows_estimated, at most 99';
COMMENT ON COLUMN incsync.progress.rows_per_second IS 'Average rate of this run';
COMMENT ON COLUMN incsync.progress.time_left IS 'Time that the remaining rows take at that rate';

CREATE FUNCTION incsync.is_running(stream_id integer) RETURNS boolean
	AS 'MODULE_PATHNAME', 'incsync_is_running' LANGUAGE c STRICT;
COMMENT ON FUNCTION incsync.is_running IS 'Internal: whether a process is running the stream';

-- Volatile, so that a run which ended after the caller's snapshot does not count.
CREATE FUNCTION incsync.is_unfinished(id bigint) RETURNS boolean VOLATILE
	RETURN EXISTS (SELECT FROM incsync.runs WHERE run_id = id AND status = 'running');
COMMENT ON FUNCTION incsync.is_unfinished IS 'Internal: whether a run''s record still says running';

CREATE VIEW incsync.status WITH (security_invoker) AS
SELECT s.name AS stream,
	CASE
		WHEN activity = 'running' THEN 'running'
		WHEN c.consecutive_failures > 0 OR activity = 'interrupted' THEN 'failing'
		WHEN c.fresh_as_of IS NULL THEN 'new'
		ELSE 'ok'
	END AS state,
	c.checkpoint,
	CASE WHEN cardinality(c.resume_position) = 1 THEN c.resume_position[1]
		ELSE '(' || array_to_string(c.resume_position, ', ', 'NULL') || ')'
	END AS resume_position,
	c.gapless,
	c.last_success_at,
	clock_timestamp() - c.fresh_as_of AS lag,
	NULL::timestamptz AS next_run_at,
	c.consecutive_failures,
	CASE WHEN activity = 'interrupted' THEN 'the run was interrupted' ELSE c.last_error END AS last_error,
	NULL::bigint AS retained_wal
FROM incsync.streams s
JOIN incsync.checkpoints c ON c.stream = s.name,
LATERAL (SELECT CASE
	WHEN incsync.is_running(s.id) THEN 'running'
	WHEN (SELECT incsync.is_unfinished(max(r.run_id)) FROM incsync.runs r
		WHERE r.stream = s.name AND r.status = 'running') THEN 'interrupted'
	END AS activity) a;
COMMENT ON VIEW incsync.status IS 'Health of each stream';
COMMENT ON COLUMN incsync.status.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.status.state IS 'new, running, ok or failing';
COMMENT ON COLUMN incsync.status.checkpoint IS 'Cursor value up to which rows are delivered';
COMMENT ON COLUMN incsync.status.resume_position IS 'How far the committed chunks of an unfinished run got';
COMMENT ON COLUMN incsync.status.gapless IS 'Whether rows that commit late are sure to arrive; NULL if that is not known';
COMMENT ON COLUMN incsync.status.last_success_at IS 'When the last successful run ended';
COMMENT ON COLUMN incsync.status.lag IS 'Time since the last successful read began';
COMMENT ON COLUMN incsync.status.next_run_at IS 'When the next scheduled run is due; NULL without a schedule';
COMMENT ON COLUMN incsync.status.consecutive_failures IS 'Runs that have failed since the last successful one';
COMMENT ON COLUMN incsync.status.last_error IS 'Error of the last run, unless one has succeeded since';
COMMENT ON COLUMN incsync.status.retained_wal IS 'Bytes of WAL held at the source; NULL without a replication slot';

GRANT SELECT ON incsync.progress, incsync.status TO PUBLIC;


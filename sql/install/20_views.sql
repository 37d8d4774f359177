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

CREATE FUNCTION incsync.agenda(OUT stream_id integer, OUT state text, OUT next_run_at timestamptz,
	OUT reason text, OUT was_cut_off boolean, OUT consistent_at timestamptz, OUT rejected_rows bigint, OUT verified_at timestamptz)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'incsync_agenda' LANGUAGE c;
COMMENT ON FUNCTION incsync.agenda IS 'Internal: what the scheduler makes of each stream, for incsync.status';

CREATE FUNCTION incsync.slot_states(OUT stream_id integer, OUT retained_wal bigint, OUT warning text)
	RETURNS SETOF record AS 'MODULE_PATHNAME', 'incsync_slot_states' LANGUAGE c STABLE ROWS 10;
COMMENT ON FUNCTION incsync.slot_states IS 'Internal: asks each source about its slots, for incsync.status';

CREATE VIEW incsync.status WITH (security_invoker) AS
WITH each_stream AS MATERIALIZED (
	SELECT s.id, s.group_id, s.is_group, a.state, a.next_run_at, a.reason, a.consistent_at, a.rejected_rows, a.verified_at, c.stream, c.checkpoint,
		coalesce(c.resume_position, (SELECT min(r.resume_position) FROM incsync.ranges r
			WHERE r.stream = c.stream AND c.pass_split IS NOT NULL AND NOT r.done)) AS resume_position,
		c.gapless, c.last_success_at, c.fresh_as_of, c.consecutive_failures,
		CASE WHEN a.was_cut_off THEN 'the run was interrupted' ELSE c.last_error END AS last_error
	FROM incsync.streams s
	JOIN incsync.checkpoints c ON c.stream = s.name
	JOIN incsync.agenda() a ON a.stream_id = s.id
), slots AS MATERIALIZED (
	SELECT shown_in AS id, max(l.retained_wal) AS retained_wal, min(l.warning) AS warning
	FROM incsync.slot_states() l JOIN incsync.streams s ON s.id = l.stream_id, unnest(ARRAY[s.id, s.group_id]) shown_in GROUP BY 1
), members AS (
	SELECT group_id, min(next_run_at) AS next_run_at, max(consecutive_failures) AS consecutive_failures,
		min(stream || ': ' || last_error) AS last_error,
		CASE WHEN NOT bool_and(gapless) OR count(gapless) = count(*) THEN bool_and(gapless) END AS gapless,
		min(last_success_at) FILTER (WHERE state <> 'waiting') AS last_success_at,
		min(fresh_as_of) FILTER (WHERE state <> 'waiting') AS fresh_as_of
	FROM each_stream GROUP BY group_id
)
SELECT s.stream, s.state, s.checkpoint,
	CASE WHEN cardinality(s.resume_position) = 1 THEN s.resume_position[1]
		ELSE '(' || array_to_string(s.resume_position, ', ', 'NULL') || ')'
	END AS resume_position,
	CASE WHEN s.is_group THEN m.gapless ELSE s.gapless END AS gapless,
	CASE WHEN s.is_group THEN m.last_success_at ELSE s.last_success_at END AS last_success_at,
	clock_timestamp() - CASE WHEN s.is_group THEN m.fresh_as_of ELSE s.fresh_as_of END AS lag,
	CASE WHEN m.group_id IS NULL THEN s.next_run_at ELSE m.next_run_at END AS next_run_at,
	greatest(s.consecutive_failures, m.consecutive_failures) AS consecutive_failures,
	coalesce(s.last_error, m.last_error) AS last_error,
	l.retained_wal,
	coalesce((
		SELECT 'source table ' || min(source) || ' is missing'
		FROM incsync.dynamic_tables d, unnest(d.sources) source
		WHERE d.stream = s.stream AND NOT d.binds_itself AND to_regclass('incsync.dynamic_' || s.id) IS NULL
			AND NOT EXISTS (SELECT FROM pg_class c WHERE c.relname = (parse_ident(source))[2]::name
				AND c.relnamespace = to_regnamespace(quote_ident((parse_ident(source))[1])))
	), nullif(concat_ws('; ', s.reason, l.warning), '')) AS reason,
	s.consistent_at, s.rejected_rows, s.verified_at
FROM each_stream s LEFT JOIN members m ON m.group_id = s.id LEFT JOIN slots l ON l.id = s.id;
COMMENT ON VIEW incsync.status IS 'Health of each stream; a group shows the worst of its members';
COMMENT ON COLUMN incsync.status.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.status.state IS 'new, waiting, running, ok, failing, paused or held';
COMMENT ON COLUMN incsync.status.checkpoint IS 'Cursor value up to which rows are delivered';
COMMENT ON COLUMN incsync.status.resume_position IS 'How far the committed chunks of an unfinished run got';
COMMENT ON COLUMN incsync.status.gapless IS 'Whether rows that commit late are sure to arrive; NULL if that is not known';
COMMENT ON COLUMN incsync.status.last_success_at IS 'When the last successful run ended';
COMMENT ON COLUMN incsync.status.lag IS 'Time since the last successful read began';
COMMENT ON COLUMN incsync.status.next_run_at IS 'When the next scheduled run is due; NULL without a schedule';
COMMENT ON COLUMN incsync.status.consecutive_failures IS 'Runs that have failed since the last successful one';
COMMENT ON COLUMN incsync.status.last_error IS 'Error of the last run, unless one has succeeded since';
COMMENT ON COLUMN incsync.status.retained_wal IS 'Bytes of WAL that its replication slot holds at the source now; NULL without one';
COMMENT ON COLUMN incsync.status.reason IS 'Why the stream is not being kept fresh, or what is wrong with its slot; NULL if all is well';
COMMENT ON COLUMN incsync.status.consistent_at IS 'With option consistent, when the source had the state that the copies show; NULL if they show none';
COMMENT ON COLUMN incsync.status.rejected_rows IS 'How many of its rows are in incsync.rejected';
COMMENT ON COLUMN incsync.status.verified_at IS 'When option verify_schedule last found the copy equal, or made it so';

GRANT SELECT ON incsync.progress, incsync.status TO PUBLIC;


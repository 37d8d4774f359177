\echo Use "ALTER EXTENSION incsync UPDATE" to load this file. \quit

-- This may be the first of several steps, so the library must match the control file, not 0.2.0.
-- The call also has the scheduler look at this database when the update commits.
SELECT incsync.require_library(default_version) FROM pg_catalog.pg_available_extensions WHERE name = 'incsync';

ALTER TABLE incsync.slots ADD timeline bigint;
COMMENT ON COLUMN incsync.slots.timeline IS 'Internal: that of the source on which the position lies; NULL if it is not known';

CREATE FUNCTION incsync.watch_for_drop() RETURNS void
	AS 'MODULE_PATHNAME', 'incsync_watch_for_drop' LANGUAGE c;
COMMENT ON FUNCTION incsync.watch_for_drop IS 'Internal: if this transaction drops the extension, warns of what stays at the sources';

-- Not in C, so that no command fails for a library that is missing or of another version.
CREATE FUNCTION incsync.before_drop() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '1s' AS $$
BEGIN
	IF EXISTS (SELECT FROM incsync.slots WHERE source_database IS NOT NULL AND (made_slot OR made_publication)) THEN
		PERFORM incsync.watch_for_drop();
	END IF;
EXCEPTION WHEN OTHERS THEN
	IF tg_tag = 'DROP EXTENSION' THEN
		RAISE WARNING 'incsync could not look for its replication slots: %', SQLERRM USING
			HINT = 'If this drops incsync, look in pg_replication_slots and pg_publication at each source. A slot holds WAL until it is dropped.';
	END IF;
END
$$;
COMMENT ON FUNCTION incsync.before_drop IS 'Internal: calls watch_for_drop if a source has something that incsync made';

CREATE EVENT TRIGGER incsync_before_drop ON ddl_command_start
	WHEN TAG IN ('DROP EXTENSION', 'DROP OWNED', 'DROP SCHEMA') EXECUTE FUNCTION incsync.before_drop();
ALTER EVENT TRIGGER incsync_before_drop ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER incsync_before_drop IS 'Warns of the replication slots and publications that dropping incsync leaves at its sources';

ALTER TABLE incsync.streams ADD key_is_unique boolean;
COMMENT ON COLUMN incsync.streams.key_is_unique IS 'Whether the source has kept key_columns unique, so that the stream relies on it; NULL until that is known';

ALTER TABLE incsync.checkpoints ADD key_actions bigint NOT NULL DEFAULT 0;
COMMENT ON COLUMN incsync.checkpoints.key_actions IS 'Internal: how often a stream has set off an ON UPDATE action that may have changed this one''s rows';

ALTER TABLE incsync.files ADD lost boolean NOT NULL DEFAULT false;
COMMENT ON COLUMN incsync.files.lost IS 'Whether it was gone or damaged when all rows were last written again';

CREATE TABLE incsync.known_tables (
	stream text,
	table_oid oid,
	source_database text,
	source_table text NOT NULL,
	settings jsonb,
	is_part boolean NOT NULL DEFAULT false,
	PRIMARY KEY (stream, table_oid, source_database)
);
COMMENT ON TABLE incsync.known_tables IS 'The tables that each group has seen, so that what is set on a member follows its table';
COMMENT ON COLUMN incsync.known_tables.stream IS 'Name of the group';
COMMENT ON COLUMN incsync.known_tables.table_oid IS 'OID of the table at the source';
COMMENT ON COLUMN incsync.known_tables.source_database IS 'Internal: the cluster and database in which it has that OID';
COMMENT ON COLUMN incsync.known_tables.source_table IS 'Name under which the group last saw it';
COMMENT ON COLUMN incsync.known_tables.settings IS 'What was set on its member, while it has none; its next member gets that';
COMMENT ON COLUMN incsync.known_tables.is_part IS 'Whether it is a partition or an heir of source_table, and has no member of its own';
ALTER TABLE incsync.known_tables ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_streams ON incsync.known_tables FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
GRANT SELECT ON incsync.known_tables TO PUBLIC;
SELECT pg_extension_config_dump('incsync.known_tables', '');

-- A table may have been renamed since its member last ran.
INSERT INTO incsync.known_tables
SELECT g.name, identity[2]::oid, identity[1], s.source_table
FROM incsync.streams s JOIN incsync.streams g ON g.id = s.group_id JOIN incsync.checkpoints c ON c.stream = s.name,
	regexp_match(coalesce(c.pass_source_state, c.source_state)->>'identity', '^(.*)/([0-9]+)$') identity
WHERE identity IS NOT NULL AND s.query IS NULL
ORDER BY s.overridden = '{}', s.id
ON CONFLICT DO NOTHING;

ALTER TABLE incsync.checkpoints ADD quiet text, ADD in_step boolean NOT NULL DEFAULT false, ADD consistent_at timestamptz;
COMMENT ON COLUMN incsync.checkpoints.quiet IS 'Internal: what the last run saw of both tables, by which a round tells that another would find nothing';
COMMENT ON COLUMN incsync.checkpoints.in_step IS 'With option consistent, whether its rows are of the same moment as those of its group';
COMMENT ON COLUMN incsync.checkpoints.consistent_at IS 'With option consistent, that moment; incsync.status says whether it holds for all members';

CREATE INDEX streams_group_idx ON incsync.streams (group_id);
CREATE INDEX streams_destination_idx ON incsync.streams ((destination_table::oid));

COMMENT ON COLUMN incsync.schedules.schedule IS 'A cron expression, an interval, continuous, or upstream';

-- A function cannot gain a column, and the view must stay.
ALTER FUNCTION incsync.agenda RENAME TO former_agenda;
CREATE FUNCTION incsync.agenda(OUT stream_id integer, OUT state text, OUT next_run_at timestamptz,
	OUT reason text, OUT was_cut_off boolean, OUT consistent_at timestamptz, OUT rejected_rows bigint, OUT verified_at timestamptz)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'incsync_agenda' LANGUAGE c;
COMMENT ON FUNCTION incsync.agenda IS 'Internal: what the scheduler makes of each stream, for incsync.status';

CREATE OR REPLACE VIEW incsync.status WITH (security_invoker) AS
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
COMMENT ON COLUMN incsync.status.consistent_at IS 'With option consistent, when the source had the state that the copies show; NULL if they show none';
COMMENT ON COLUMN incsync.status.rejected_rows IS 'How many of its rows are in incsync.rejected';
COMMENT ON COLUMN incsync.status.verified_at IS 'When option verify_schedule last found the copy equal, or made it so';
DROP FUNCTION incsync.former_agenda;

ALTER TABLE incsync.streams ADD cut_over_at timestamptz;
COMMENT ON COLUMN incsync.streams.cut_over_at IS 'When incsync_cutover handed its destination to the application; it does not run until incsync_resume';

CREATE TABLE incsync.mirrors (
	stream text PRIMARY KEY,
	source_database text,
	version text,
	retry_at timestamptz
);
COMMENT ON TABLE incsync.mirrors IS 'How far each stream or group with option copy_schema has followed its source''s definitions';
COMMENT ON COLUMN incsync.mirrors.stream IS 'Name of the stream or group';
COMMENT ON COLUMN incsync.mirrors.source_database IS 'Internal: the cluster and database to which the ids in incsync.mirrored_objects belong';
COMMENT ON COLUMN incsync.mirrors.version IS 'Internal: stands for the definitions of both sides when they were last compared';
COMMENT ON COLUMN incsync.mirrors.retry_at IS 'When a scheduled run next tries to make what is still missing; NULL if nothing is';

-- A function's signature may be too long for a B-tree.
CREATE TABLE incsync.mirrored_objects (
	stream text NOT NULL,
	object text NOT NULL,
	source_id text,
	is_followed boolean NOT NULL,
	seen text,
	alike text,
	trigger_table incsync.table_ref,
	problem text
);
CREATE INDEX mirrored_objects_source_idx ON incsync.mirrored_objects (stream, source_id);
CREATE INDEX mirrored_objects_object_idx ON incsync.mirrored_objects USING hash (object);
CREATE INDEX mirrored_objects_trigger_idx ON incsync.mirrored_objects ((trigger_table::oid)) WHERE trigger_table IS NOT NULL;
ALTER TABLE incsync.mirrored_objects REPLICA IDENTITY FULL;
COMMENT ON TABLE incsync.mirrored_objects IS 'The objects that option copy_schema looks after, as opposed to those that a user has added';
COMMENT ON COLUMN incsync.mirrored_objects.stream IS 'Name of the stream or group';
COMMENT ON COLUMN incsync.mirrored_objects.object IS 'Kind and name of the object in this database';
COMMENT ON COLUMN incsync.mirrored_objects.source_id IS 'Internal: identifies its original through renames';
COMMENT ON COLUMN incsync.mirrored_objects.is_followed IS 'Whether it is changed and dropped along with its original';
COMMENT ON COLUMN incsync.mirrored_objects.seen IS 'Internal: what was last seen of its original';
COMMENT ON COLUMN incsync.mirrored_objects.alike IS 'Internal: stands for its definition and its original''s, if they were found to mean the same';
COMMENT ON COLUMN incsync.mirrored_objects.trigger_table IS 'For a trigger, its table; it does not fire on synced rows';
COMMENT ON COLUMN incsync.mirrored_objects.problem IS 'Why it was not made or changed at the last try';

ALTER TABLE incsync.mirrors ENABLE ROW LEVEL SECURITY;
ALTER TABLE incsync.mirrored_objects ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_streams ON incsync.mirrors FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
CREATE POLICY own_streams ON incsync.mirrored_objects FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
GRANT SELECT ON incsync.mirrors, incsync.mirrored_objects TO PUBLIC;
SELECT pg_extension_config_dump('incsync.mirrors', '');
SELECT pg_extension_config_dump('incsync.mirrored_objects', '');

CREATE FUNCTION incsync_schema_diff(stream text)
RETURNS TABLE (object text, kind text, change text, statement text, detail text) AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_schema_diff IS 'List how the definitions at the destination differ from the source''s, with the statements that close each difference';

CREATE FUNCTION incsync_cutover(stream text, dry_run boolean DEFAULT false, timeout anycompatible DEFAULT NULL::text)
RETURNS TABLE (step text, ok boolean, detail text) AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_cutover IS 'End a migration: prove that the copy is whole, set its sequences and pause the streams';

CREATE TABLE incsync.pushes (
	stream text PRIMARY KEY,
	id uuid NOT NULL DEFAULT gen_random_uuid(),
	secret uuid NOT NULL DEFAULT gen_random_uuid(),
	generation uuid NOT NULL DEFAULT gen_random_uuid(),
	token text,
	writer text,
	epoch bigint NOT NULL DEFAULT 0,
	is_fenced boolean NOT NULL DEFAULT false,
	referenced text[] NOT NULL DEFAULT '{}'
);
COMMENT ON TABLE incsync.pushes IS 'What ties each stream with option destination_server to its position on that server';
COMMENT ON COLUMN incsync.pushes.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.pushes.id IS 'Identifies its rows in the table _incsync_positions there';
COMMENT ON COLUMN incsync.pushes.secret IS 'Internal: signs the positions, so that the destination cannot make one up';
COMMENT ON COLUMN incsync.pushes.generation IS 'Internal: changes when the checkpoint is reset';
COMMENT ON COLUMN incsync.pushes.token IS 'Internal: equals the one there while the checkpoint here is the true one';
COMMENT ON COLUMN incsync.pushes.writer IS 'The server that has last written, as of its start';
COMMENT ON COLUMN incsync.pushes.epoch IS 'Internal: counts the changes of writer';
COMMENT ON COLUMN incsync.pushes.is_fenced IS 'Whether another copy of this server has taken the stream over';
COMMENT ON COLUMN incsync.pushes.referenced IS 'The tables there to which its foreign keys refer';

CREATE TABLE incsync.pushed_ranges (
	stream text,
	number integer,
	pass_started_at timestamptz,
	token text NOT NULL,
	PRIMARY KEY (stream, number)
);
COMMENT ON TABLE incsync.pushed_ranges IS 'As incsync.pushes, for the key ranges of a parallel pass';
COMMENT ON COLUMN incsync.pushed_ranges.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.pushed_ranges.number IS 'As in incsync.ranges';
COMMENT ON COLUMN incsync.pushed_ranges.pass_started_at IS 'Identifies the pass';
COMMENT ON COLUMN incsync.pushed_ranges.token IS 'Internal: equals the one there while the position here is the true one';

ALTER TABLE incsync.pushes ENABLE ROW LEVEL SECURITY;
ALTER TABLE incsync.pushed_ranges ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_streams ON incsync.pushes FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
CREATE POLICY own_streams ON incsync.pushed_ranges FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
GRANT SELECT ON incsync.pushes, incsync.pushed_ranges TO PUBLIC;
SELECT pg_extension_config_dump('incsync.pushes', '');
SELECT pg_extension_config_dump('incsync.pushed_ranges', '');

ALTER TABLE incsync.runs ADD rows_rejected bigint NOT NULL DEFAULT 0, ADD verification jsonb, ADD runs integer;
ALTER TABLE incsync.runs ALTER runs SET DEFAULT 1;
COMMENT ON COLUMN incsync.runs.rows_rejected IS 'Rows that went to incsync.rejected';
COMMENT ON COLUMN incsync.runs.verification IS 'What a comparison of option verify_schedule has found; NULL for a run';
COMMENT ON COLUMN incsync.runs.runs IS 'How many runs of one hour the record sums up; NULL in one of version 0.1.0, which is never summed up';

CREATE TABLE incsync.rejections (
	stream text,
	digest bytea,
	source_key text NOT NULL,
	key jsonb,
	data jsonb,
	error_code text NOT NULL,
	error_message text NOT NULL,
	run_id bigint,
	rejected_at timestamptz NOT NULL DEFAULT clock_timestamp(),
	PRIMARY KEY (stream, digest)
);
COMMENT ON TABLE incsync.rejections IS 'Internal: the rows of incsync.rejected, with what finds each at its source';
COMMENT ON COLUMN incsync.rejections.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.rejections.digest IS 'Internal: a hash of source_key, which may be too long for an index';
COMMENT ON COLUMN incsync.rejections.source_key IS 'Internal: the columns and values that find the row; sealed if the stream has a mask';
COMMENT ON COLUMN incsync.rejections.key IS 'As in incsync.rejected';
COMMENT ON COLUMN incsync.rejections.data IS 'As in incsync.rejected';
COMMENT ON COLUMN incsync.rejections.error_code IS 'As in incsync.rejected';
COMMENT ON COLUMN incsync.rejections.error_message IS 'As in incsync.rejected';
COMMENT ON COLUMN incsync.rejections.run_id IS 'As in incsync.rejected';
COMMENT ON COLUMN incsync.rejections.rejected_at IS 'As in incsync.rejected';

CREATE VIEW incsync.rejected WITH (security_invoker) AS
SELECT stream, key, data, error_code, error_message, run_id, rejected_at FROM incsync.rejections;
COMMENT ON VIEW incsync.rejected IS 'Rows that a stream with on_error quarantine could not write; deleting one gives up on it';
COMMENT ON COLUMN incsync.rejected.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.rejected.key IS 'The key of the row at the source; NULL if it has none';
COMMENT ON COLUMN incsync.rejected.data IS 'The columns that the stream has read, after any mask';
COMMENT ON COLUMN incsync.rejected.error_code IS 'SQLSTATE of the error';
COMMENT ON COLUMN incsync.rejected.error_message IS 'The error, with its detail';
COMMENT ON COLUMN incsync.rejected.run_id IS 'The last run that rejected it';
COMMENT ON COLUMN incsync.rejected.rejected_at IS 'When that was';

CREATE TABLE incsync.secrets (
	stream text UNIQUE,
	owner incsync.role_ref,
	secret text NOT NULL DEFAULT replace(gen_random_uuid()::text || gen_random_uuid(), '-', '')
);
ALTER TABLE incsync.secrets REPLICA IDENTITY FULL;
COMMENT ON TABLE incsync.secrets IS 'The keys of the hashes of option mask; only the owner of a stream sees its key';
COMMENT ON COLUMN incsync.secrets.stream IS 'Name of the stream or group that uses it; NULL in the row of an owner';
COMMENT ON COLUMN incsync.secrets.owner IS 'The role whose new streams get it; NULL in the row of a stream';
COMMENT ON COLUMN incsync.secrets.secret IS 'The key for HMAC-SHA256';

CREATE TABLE incsync.verifications (
	stream text PRIMARY KEY,
	scheduled_at timestamptz NOT NULL DEFAULT clock_timestamp(),
	last_active_at timestamptz,
	verified_at timestamptz,
	problem text
);
COMMENT ON TABLE incsync.verifications IS 'Where each stream with option verify_schedule stands';
COMMENT ON COLUMN incsync.verifications.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.verifications.scheduled_at IS 'When the option was set, from which an interval counts';
COMMENT ON COLUMN incsync.verifications.last_active_at IS 'When a verification last began or ended';
COMMENT ON COLUMN incsync.verifications.verified_at IS 'When the last one began that found the copy equal, or made it so';
COMMENT ON COLUMN incsync.verifications.problem IS 'Why the last one has failed; NULL if it has not';

-- Unlike the rest, rows and secrets are not for pg_monitor.
ALTER TABLE incsync.rejections ENABLE ROW LEVEL SECURITY;
ALTER TABLE incsync.secrets ENABLE ROW LEVEL SECURITY;
ALTER TABLE incsync.verifications ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_streams ON incsync.rejections FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams WHERE pg_has_role(owner::oid, 'USAGE')));
CREATE POLICY give_up ON incsync.rejections FOR DELETE
	USING (stream IN (SELECT name FROM incsync.streams WHERE pg_has_role(owner::oid, 'USAGE')));
CREATE POLICY own_streams ON incsync.secrets FOR SELECT
	USING (pg_has_role(owner::oid, 'USAGE') OR stream IN (SELECT name FROM incsync.streams s WHERE pg_has_role(s.owner::oid, 'USAGE')));
CREATE POLICY own_streams ON incsync.verifications FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
GRANT SELECT ON incsync.secrets, incsync.verifications TO PUBLIC;
GRANT SELECT, DELETE ON incsync.rejections, incsync.rejected TO PUBLIC;
SELECT pg_extension_config_dump('incsync.rejections', '');
SELECT pg_extension_config_dump('incsync.secrets', '');
SELECT pg_extension_config_dump('incsync.verifications', '');

CREATE FUNCTION incsync_retry(stream text) RETURNS incsync.run_result
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_retry IS 'Read the rejected rows of a stream or group from the source again, and write those that now fit';

CREATE FUNCTION incsync_definitions(pattern text DEFAULT '*') RETURNS SETOF text
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_definitions IS 'List the statements that recreate your streams, without secrets';

CREATE FUNCTION incsync_create_source(name text, conninfo text, if_exists text) RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_create_source(text, text, text) IS 'The same, where one that exists is an error, is skipped, or is updated to match';

CREATE TABLE incsync.lakes (
	stream text PRIMARY KEY,
	location text NOT NULL,
	table_namespace text NOT NULL,
	table_name text NOT NULL,
	tag text NOT NULL,
	layout text NOT NULL,
	snapshot_id bigint NOT NULL,
	sequence_number bigint NOT NULL,
	pending text,
	epoch bigint NOT NULL,
	swept_epoch bigint NOT NULL,
	next_seq bigint NOT NULL,
	truncated_seq bigint NOT NULL,
	shown_snapshot_id bigint NOT NULL,
	shown_schema_id integer NOT NULL,
	shown_spec_id integer NOT NULL,
	table_uuid text,
	metadata_location text,
	previous_metadata_location text,
	UNIQUE (table_namespace, table_name)
);
COMMENT ON TABLE incsync.lakes IS 'Where the Iceberg table of each stream stands';
COMMENT ON COLUMN incsync.lakes.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.lakes.location IS 'URL of the table';
COMMENT ON COLUMN incsync.lakes.table_namespace IS 'Its namespace in incsync.iceberg_tables';
COMMENT ON COLUMN incsync.lakes.table_name IS 'Its name there';
COMMENT ON COLUMN incsync.lakes.tag IS 'Internal: what the names of its files begin with';
COMMENT ON COLUMN incsync.lakes.layout IS 'Internal: its fields, key and partitions';
COMMENT ON COLUMN incsync.lakes.snapshot_id IS 'The newest snapshot that has committed here';
COMMENT ON COLUMN incsync.lakes.sequence_number IS 'Sequence number of that snapshot';
COMMENT ON COLUMN incsync.lakes.pending IS 'That snapshot as JSON, until the table is known to show it';
COMMENT ON COLUMN incsync.lakes.epoch IS 'Internal: the number in the names of new files';
COMMENT ON COLUMN incsync.lakes.swept_epoch IS 'Internal: no failed run has left files with a lower one';
COMMENT ON COLUMN incsync.lakes.next_seq IS 'Internal: the next value of _incsync_seq';
COMMENT ON COLUMN incsync.lakes.truncated_seq IS 'Internal: that of the last TRUNCATE in a history, or 0';
COMMENT ON COLUMN incsync.lakes.shown_snapshot_id IS 'The current snapshot of the table, as last seen; 0 for none';
COMMENT ON COLUMN incsync.lakes.shown_schema_id IS 'Its current schema then';
COMMENT ON COLUMN incsync.lakes.shown_spec_id IS 'Its partition spec then';
COMMENT ON COLUMN incsync.lakes.table_uuid IS 'Its UUID; NULL until it exists';
COMMENT ON COLUMN incsync.lakes.metadata_location IS 'URL of its metadata file then';
COMMENT ON COLUMN incsync.lakes.previous_metadata_location IS 'URL of the one before';

CREATE SEQUENCE incsync.lake_ids;
COMMENT ON SEQUENCE incsync.lake_ids IS 'Internal: numbers the files and segments of Iceberg tables';

CREATE TABLE incsync.lake_files (
	id bigint PRIMARY KEY,
	stream text NOT NULL,
	kind text NOT NULL,
	name text NOT NULL,
	bytes bigint NOT NULL,
	rows bigint NOT NULL,
	checksum bigint NOT NULL,
	partition bytea NOT NULL,
	entry bytea NOT NULL,
	manifest bigint NOT NULL,
	snapshot_id bigint NOT NULL,
	sequence_number bigint NOT NULL,
	retired_sequence bigint,
	retired_at timestamptz
);
CREATE INDEX lake_files_stream_idx ON incsync.lake_files (stream, retired_sequence);
COMMENT ON TABLE incsync.lake_files IS 'The files of Iceberg tables, until their last snapshot has expired';
COMMENT ON COLUMN incsync.lake_files.id IS 'Internal: by which the other tables know it';
COMMENT ON COLUMN incsync.lake_files.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.lake_files.kind IS 'data, deletes, manifest, delete manifest or manifest list';
COMMENT ON COLUMN incsync.lake_files.name IS 'Its name in the folder data or metadata';
COMMENT ON COLUMN incsync.lake_files.bytes IS 'Its size';
COMMENT ON COLUMN incsync.lake_files.rows IS 'Its rows, deleted ones too';
COMMENT ON COLUMN incsync.lake_files.checksum IS 'CRC-32C of its content';
COMMENT ON COLUMN incsync.lake_files.partition IS 'Internal: the values of its partition';
COMMENT ON COLUMN incsync.lake_files.entry IS 'Internal: what its manifest or manifest list says of it';
COMMENT ON COLUMN incsync.lake_files.manifest IS 'Internal: the id of that manifest, or 0';
COMMENT ON COLUMN incsync.lake_files.snapshot_id IS 'The snapshot that has added it';
COMMENT ON COLUMN incsync.lake_files.sequence_number IS 'Sequence number of that snapshot';
COMMENT ON COLUMN incsync.lake_files.retired_sequence IS 'That of the first snapshot without it; NULL while it is in use';
COMMENT ON COLUMN incsync.lake_files.retired_at IS 'When readers got that snapshot';

CREATE TABLE incsync.lake_deletes (
	data_file bigint,
	delete_file bigint,
	stream text NOT NULL,
	rows bigint NOT NULL,
	positions bytea NOT NULL,
	PRIMARY KEY (data_file, delete_file)
);
CREATE INDEX lake_deletes_stream_idx ON incsync.lake_deletes (stream);
COMMENT ON TABLE incsync.lake_deletes IS 'Internal: what the delete files of Iceberg tables say';
COMMENT ON COLUMN incsync.lake_deletes.data_file IS 'The file that has the rows';
COMMENT ON COLUMN incsync.lake_deletes.delete_file IS 'The file that deletes them';
COMMENT ON COLUMN incsync.lake_deletes.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.lake_deletes.rows IS 'How many they are';
COMMENT ON COLUMN incsync.lake_deletes.positions IS 'The step from each to the next';

CREATE TABLE incsync.lake_segments (
	id bigint PRIMARY KEY,
	stream text NOT NULL,
	entries bigint NOT NULL
);
CREATE INDEX lake_segments_stream_idx ON incsync.lake_segments (stream);
COMMENT ON TABLE incsync.lake_segments IS 'Internal: the sorted parts of the index that finds a key in an Iceberg table';
COMMENT ON COLUMN incsync.lake_segments.id IS 'By which its blocks know it';
COMMENT ON COLUMN incsync.lake_segments.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.lake_segments.entries IS 'How many it has';

CREATE TABLE incsync.lake_blocks (
	segment bigint,
	last_key bytea,
	entries bytea NOT NULL,
	PRIMARY KEY (segment, last_key)
);
COMMENT ON TABLE incsync.lake_blocks IS 'Internal: the entries of those segments';
COMMENT ON COLUMN incsync.lake_blocks.segment IS 'The id of its segment';
COMMENT ON COLUMN incsync.lake_blocks.last_key IS 'The key of its last entry';
COMMENT ON COLUMN incsync.lake_blocks.entries IS 'For each row its key, its place and a hash of its values';

-- The bounds in the entries of files are values of rows, so those are not for pg_monitor.
ALTER TABLE incsync.lakes ENABLE ROW LEVEL SECURITY;
ALTER TABLE incsync.lake_files ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_streams ON incsync.lakes FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
CREATE POLICY own_streams ON incsync.lake_files FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams WHERE pg_has_role(owner::oid, 'USAGE')));
GRANT SELECT ON incsync.lakes, incsync.lake_files TO PUBLIC;
SELECT pg_extension_config_dump('incsync.lakes', '');
SELECT pg_extension_config_dump('incsync.lake_ids', '');
SELECT pg_extension_config_dump('incsync.lake_files', '');
SELECT pg_extension_config_dump('incsync.lake_deletes', '');
SELECT pg_extension_config_dump('incsync.lake_segments', '');
SELECT pg_extension_config_dump('incsync.lake_blocks', '');

-- OFFSET keeps even a superuser's reader from committing through it.
CREATE VIEW incsync.iceberg_tables WITH (security_invoker) AS
SELECT 'incsync'::varchar AS catalog_name, table_namespace::varchar, table_name::varchar,
	metadata_location::varchar, previous_metadata_location::varchar, 'TABLE'::varchar AS iceberg_type
FROM incsync.lakes WHERE metadata_location IS NOT NULL OFFSET 0;
COMMENT ON VIEW incsync.iceberg_tables IS 'The Iceberg tables of the streams, as a JDBC catalog has them';
COMMENT ON COLUMN incsync.iceberg_tables.catalog_name IS 'Always incsync';
COMMENT ON COLUMN incsync.iceberg_tables.table_namespace IS 'From option catalog_table';
COMMENT ON COLUMN incsync.iceberg_tables.table_name IS 'From option catalog_table';
COMMENT ON COLUMN incsync.iceberg_tables.metadata_location IS 'URL of its current metadata file';
COMMENT ON COLUMN incsync.iceberg_tables.previous_metadata_location IS 'URL of the one before';
COMMENT ON COLUMN incsync.iceberg_tables.iceberg_type IS 'Always TABLE';

CREATE VIEW incsync.iceberg_namespace_properties WITH (security_invoker) AS
SELECT DISTINCT catalog_name, table_namespace AS namespace, 'exists'::varchar AS property_key, 'true'::varchar AS property_value
FROM incsync.iceberg_tables;
COMMENT ON VIEW incsync.iceberg_namespace_properties IS 'The namespaces of incsync.iceberg_tables, as a JDBC catalog has them';
COMMENT ON COLUMN incsync.iceberg_namespace_properties.catalog_name IS 'Always incsync';
COMMENT ON COLUMN incsync.iceberg_namespace_properties.namespace IS 'Its name';
COMMENT ON COLUMN incsync.iceberg_namespace_properties.property_key IS 'Always exists';
COMMENT ON COLUMN incsync.iceberg_namespace_properties.property_value IS 'Always true';
GRANT SELECT ON incsync.iceberg_tables, incsync.iceberg_namespace_properties TO PUBLIC;

CREATE FUNCTION incsync.catalog_validator(text[], oid) RETURNS void
	AS 'MODULE_PATHNAME', 'incsync_catalog_validator' LANGUAGE c STRICT;
COMMENT ON FUNCTION incsync.catalog_validator IS 'Internal: checks the options of a catalog';

CREATE FOREIGN DATA WRAPPER incsync_catalog VALIDATOR incsync.catalog_validator;
COMMENT ON FOREIGN DATA WRAPPER incsync_catalog IS 'Holds Iceberg REST catalogs. GRANT USAGE on it lets a role create them.';

CREATE FUNCTION incsync_create_catalog(name text, options jsonb) RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_create_catalog IS 'Register an Iceberg REST catalog to commit through';

CREATE FUNCTION incsync_alter_catalog(name text, options jsonb, for_role text DEFAULT NULL) RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_alter_catalog IS 'Merge options into a catalog; JSON null removes one, and secrets apply to for_role';

CREATE FUNCTION incsync_drop_catalog(name text, if_exists boolean DEFAULT false, cascade boolean DEFAULT false)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_drop_catalog IS 'Drop a catalog; cascade drops its streams too, and tables always stay';

ALTER TABLE incsync.dynamic_tables ADD rebuild_pace real;
COMMENT ON COLUMN incsync.dynamic_tables.rebuild_pace IS 'Microseconds that its last rebuild took for each row of the sources';

CREATE TABLE incsync.change_logs (
	source oid PRIMARY KEY,
	attributes smallint[] NOT NULL
);
COMMENT ON TABLE incsync.change_logs IS 'Internal: the tables whose changes are logged for dynamic tables';
COMMENT ON COLUMN incsync.change_logs.source IS 'The table';
COMMENT ON COLUMN incsync.change_logs.attributes IS 'The numbers of the columns that are logged';

CREATE TABLE incsync.change_log_readers (
	source oid,
	stream_id integer,
	view oid NOT NULL,
	attributes smallint[] NOT NULL,
	trigger_version text,
	next_xid bigint,
	own_xid bigint,
	own_command bigint,
	running_xids bigint[],
	PRIMARY KEY (source, stream_id)
);
CREATE INDEX ON incsync.change_log_readers (stream_id);
COMMENT ON TABLE incsync.change_log_readers IS 'Internal: how far each dynamic table has read each change log';
COMMENT ON COLUMN incsync.change_log_readers.source IS 'The table whose log it is';
COMMENT ON COLUMN incsync.change_log_readers.stream_id IS 'The dynamic table';
COMMENT ON COLUMN incsync.change_log_readers.view IS 'Its view of the source, which goes when it is dropped';
COMMENT ON COLUMN incsync.change_log_readers.attributes IS 'The numbers of the columns that it reads';
COMMENT ON COLUMN incsync.change_log_readers.trigger_version IS 'That of the trigger when it began to read';
COMMENT ON COLUMN incsync.change_log_readers.next_xid IS 'The first transaction that its last refresh could not see; NULL if it needs no changes';
COMMENT ON COLUMN incsync.change_log_readers.own_xid IS 'The transaction of that refresh';
COMMENT ON COLUMN incsync.change_log_readers.own_command IS 'The first command of that transaction that it did not see';
COMMENT ON COLUMN incsync.change_log_readers.running_xids IS 'The earlier transactions that it did not see';

CREATE FUNCTION incsync.require_timeless(text) RETURNS text
	AS 'MODULE_PATHNAME', 'incsync_require_timeless' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION incsync.require_timeless IS 'Internal: fails for text such as today, which is no fixed date';

CREATE FUNCTION incsync.tidy_logs() RETURNS void AS 'MODULE_PATHNAME', 'incsync_tidy_logs' LANGUAGE c;
COMMENT ON FUNCTION incsync.tidy_logs IS 'Internal: removes the triggers and change logs of dynamic tables that are gone';
REVOKE ALL ON FUNCTION incsync.tidy_logs FROM PUBLIC;

-- Not in C, so that no command fails for a library that is missing or of another version.
CREATE FUNCTION incsync.after_drop() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
	IF EXISTS (SELECT FROM pg_event_trigger_dropped_objects() WHERE schema_name = 'incsync' AND object_type = 'view') THEN
		BEGIN
			PERFORM incsync.tidy_logs();
		EXCEPTION WHEN OTHERS THEN
			RAISE LOG 'incsync could not remove a change log: %', SQLERRM;
		END;
	END IF;
END
$$;
COMMENT ON FUNCTION incsync.after_drop IS 'Internal: calls tidy_logs if a dynamic table has been dropped';

CREATE EVENT TRIGGER incsync_after_drop ON sql_drop
	WHEN TAG IN ('DROP TABLE', 'DROP OWNED', 'DROP SCHEMA') EXECUTE FUNCTION incsync.after_drop();
ALTER EVENT TRIGGER incsync_after_drop ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER incsync_after_drop IS 'Removes the triggers and change logs that only a dropped dynamic table has needed';

-- Last, since it reads the catalog as this version has it.
CREATE FUNCTION incsync.share_logs() RETURNS void AS 'MODULE_PATHNAME', 'incsync_share_logs' LANGUAGE c;
SELECT incsync.share_logs();
DROP FUNCTION incsync.share_logs();

CREATE FUNCTION incsync.source_validator(text[], oid) RETURNS void
	AS 'MODULE_PATHNAME', 'incsync_source_validator' LANGUAGE c STRICT;
COMMENT ON FUNCTION incsync.source_validator IS 'Internal: checks the options of a source';

CREATE FOREIGN DATA WRAPPER incsync VALIDATOR incsync.source_validator;
COMMENT ON FOREIGN DATA WRAPPER incsync IS 'Holds sources. GRANT USAGE on it lets a role create them.';

CREATE FUNCTION incsync.storage_validator(text[], oid) RETURNS void
	AS 'MODULE_PATHNAME', 'incsync_storage_validator' LANGUAGE c STRICT;
COMMENT ON FUNCTION incsync.storage_validator IS 'Internal: checks the options of a storage';

CREATE FOREIGN DATA WRAPPER incsync_storage VALIDATOR incsync.storage_validator;
COMMENT ON FOREIGN DATA WRAPPER incsync_storage IS 'Holds storages. GRANT USAGE on it lets a role create them.';

CREATE FUNCTION incsync.writing_row(is_stored boolean, VARIADIC key "any") RETURNS boolean
	AS 'MODULE_PATHNAME', 'incsync_writing_row' LANGUAGE c COST 1;
COMMENT ON FUNCTION incsync.writing_row IS 'Internal: notes which row a run is writing, for counts and errors';

CREATE FUNCTION incsync.staged_rows() RETURNS SETOF record
	AS 'MODULE_PATHNAME', 'incsync_staged_rows' LANGUAGE c;
COMMENT ON FUNCTION incsync.staged_rows IS 'Internal: the rows that a run is writing to a distributed table';

CREATE FUNCTION incsync_create_source(name text, conninfo text) RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_create_source IS 'Register a PostgreSQL database to read from, by URI or key=value string';

CREATE FUNCTION incsync_alter_source(name text, conninfo text, for_role text DEFAULT NULL) RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_alter_source IS 'Merge connection settings into a source; user and password apply to for_role';

CREATE FUNCTION incsync_drop_source(name text, if_exists boolean DEFAULT false, cascade boolean DEFAULT false)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_drop_source IS 'Drop a source that incsync made; cascade drops its streams too';

CREATE FUNCTION incsync_create_storage(name text, options jsonb) RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_create_storage IS 'Register an S3 service to write files to';

CREATE FUNCTION incsync_alter_storage(name text, options jsonb, for_role text DEFAULT NULL) RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_alter_storage IS 'Merge options into a storage; JSON null removes one, and keys apply to for_role';

CREATE FUNCTION incsync_drop_storage(name text, if_exists boolean DEFAULT false, cascade boolean DEFAULT false)
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_drop_storage IS 'Drop a storage; cascade drops its streams too, and files always stay';

CREATE FUNCTION incsync.log_change() RETURNS trigger AS 'MODULE_PATHNAME', 'incsync_log_change' LANGUAGE c;
COMMENT ON FUNCTION incsync.log_change IS 'Internal: logs a change for a dynamic table';

CREATE FUNCTION incsync.decode_log_message(bytea) RETURNS jsonb
	AS 'MODULE_PATHNAME', 'incsync_decode_log_message' LANGUAGE c STABLE STRICT;
COMMENT ON FUNCTION incsync.decode_log_message IS 'Internal: shows a message of pgoutput as a run reads it';

CREATE FUNCTION incsync.row_image(record) RETURNS bytea
	AS 'MODULE_PATHNAME', 'incsync_row_image' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION incsync.row_image IS 'Internal: the bytes of a row';

CREATE FUNCTION incsync.row_hash(record) RETURNS bigint
	AS 'MODULE_PATHNAME', 'incsync_row_hash' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION incsync.row_hash IS 'Internal: finds a row of a dynamic table';

CREATE FUNCTION incsync_create_dynamic_table(name text, query text, freshness anycompatible DEFAULT NULL::text,
	refresh_mode text DEFAULT 'auto', options jsonb DEFAULT '{}')
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_create_dynamic_table IS 'Create a table that holds the result of a query, and a stream that keeps it fresh';

CREATE FUNCTION incsync_import_sling(yaml text, dry_run boolean DEFAULT false, prefix text DEFAULT '')
RETURNS TABLE (stream text, sql text, notes text[]) AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_import_sling IS 'Create or update the streams of a Sling replication file, and show the equivalent SQL';

CREATE FUNCTION incsync_discover(source text DEFAULT NULL, pattern text DEFAULT '*')
RETURNS TABLE (table_name text, kind text, primary_key text, suggested_cursor text,
	cursor_indexed boolean, estimated_rows bigint)
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_discover IS 'List the readable tables of a source, with their keys and likely cursors';

CREATE FUNCTION incsync_create_stream(
	name text,
	source text DEFAULT NULL,
	source_table text DEFAULT NULL,
	destination text DEFAULT NULL,
	cursor_column text DEFAULT NULL,
	upsert_key text DEFAULT NULL,
	mode text DEFAULT 'incremental',
	lookback anycompatible DEFAULT NULL::text,
	query text DEFAULT NULL,
	transform text DEFAULT NULL,
	schedule text DEFAULT NULL,
	options jsonb DEFAULT '{}')
RETURNS void AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_create_stream IS 'Define and check a stream, and create its destination if that is missing';

CREATE FUNCTION incsync_alter_stream(stream text, options jsonb) RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_alter_stream IS 'Change any argument or option of a stream by name; JSON null resets it';

CREATE FUNCTION incsync_drop_stream(stream text, if_exists boolean DEFAULT false) RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_drop_stream IS 'Drop a stream with its checkpoint and run records; the destination stays';

CREATE FUNCTION incsync_run(stream text, overwrite boolean DEFAULT false, options jsonb DEFAULT '{}')
RETURNS incsync.run_result AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_run IS 'Copy new and changed rows now, or with overwrite make the destination equal to the source; options hold for this run only';

CREATE FUNCTION incsync_run_all(pattern text DEFAULT '*', raise_on_error boolean DEFAULT false)
RETURNS SETOF incsync.run_result AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_run_all IS 'Run your streams in dependency order, and go on past a failure';

CREATE FUNCTION incsync_backfill(stream text, from_value anycompatible, to_value anycompatible)
RETURNS incsync.run_result AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_backfill IS 'Read the rows from from_value up to but without to_value again, and leave the checkpoint alone';

CREATE FUNCTION incsync_retry(stream text) RETURNS incsync.run_result
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_retry IS 'Read the rejected rows of a stream or group from the source again, and write those that now fit';

CREATE FUNCTION incsync_definitions(pattern text DEFAULT '*') RETURNS SETOF text
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_definitions IS 'List the statements that recreate your streams, without secrets';

CREATE FUNCTION incsync_create_source(name text, conninfo text, if_exists text) RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_create_source(text, text, text) IS 'The same, where one that exists is an error, is skipped, or is updated to match';

CREATE FUNCTION incsync_start(stream text, overwrite boolean DEFAULT false) RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_start IS 'Run a stream in the background, without waiting for it';

CREATE FUNCTION incsync_cancel(stream text) RETURNS boolean
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_cancel IS 'Stop the run that is under way; false if there is none';

CREATE FUNCTION incsync_verify(stream text, repair boolean DEFAULT false,
	OUT source_rows bigint, OUT destination_rows bigint, OUT missing bigint, OUT extra bigint,
	OUT different bigint, OUT repaired bigint, OUT sample_keys text[])
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_verify IS 'Count the rows in which source and destination differ, and with repair mend them';

CREATE FUNCTION incsync_schema_diff(stream text)
RETURNS TABLE (object text, kind text, change text, statement text, detail text) AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_schema_diff IS 'List how the definitions at the destination differ from the source''s, with the statements that close each difference';

CREATE FUNCTION incsync_cutover(stream text, dry_run boolean DEFAULT false, timeout anycompatible DEFAULT NULL::text)
RETURNS TABLE (step text, ok boolean, detail text) AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_cutover IS 'End a migration: prove that the copy is whole, set its sequences and pause the streams';

CREATE FUNCTION incsync_is_destination(table_name regclass) RETURNS boolean
	AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION incsync_is_destination IS 'Whether a stream writes to the table; a stream that reads it asks this';

CREATE FUNCTION incsync_reset(stream text, cursor_value anycompatible DEFAULT NULL::text) RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_reset IS 'Make the next run read everything again, or from cursor_value on';

CREATE FUNCTION incsync_preview(stream text, max_rows integer DEFAULT 10, draft boolean DEFAULT false)
RETURNS SETOF jsonb AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_preview IS 'Show the first rows that the next run reads, as they would be written, or with draft as the newest transform makes them';

CREATE FUNCTION incsync_draft_transform(stream text, transform text) RETURNS integer
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_draft_transform IS 'Check and save a new revision of a transform, which runs do not use yet';

CREATE FUNCTION incsync_publish_transform(stream text, revision integer DEFAULT NULL, reload boolean DEFAULT true)
RETURNS integer AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_publish_transform IS 'Make runs use a revision, by default the newest; with reload the next one reads a merged table again';

CREATE FUNCTION incsync_validate(stream text) RETURNS TABLE (check_name text, ok boolean, detail text)
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_validate IS 'Check a stream''s connection, privileges, columns, types and key index';

CREATE FUNCTION incsync_check_cursor(stream text) RETURNS TABLE (check_name text, ok boolean, detail text)
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_check_cursor IS 'Check how well the cursor column finds changes, with a fix for each weakness';

CREATE FUNCTION incsync_explain(stream text) RETURNS SETOF text
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_explain IS 'Show how the next run will read and write, with its SQL';

CREATE FUNCTION incsync_schedule(stream text, schedule text, options jsonb DEFAULT '{}') RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_schedule IS 'Run a stream by a cron expression, at an interval, or after those that feed it (upstream)';

CREATE FUNCTION incsync_unschedule(stream text) RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_unschedule IS 'Remove a stream''s schedule';

CREATE FUNCTION incsync_pause(pattern text) RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_pause IS 'Keep the scheduler from starting the streams that match';

CREATE FUNCTION incsync_resume(pattern text) RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_resume IS 'Let the scheduler start the streams that match, after a pause or a restore';

CREATE FUNCTION incsync_next_runs(schedule text, after timestamptz DEFAULT now(), count integer DEFAULT 5,
	options jsonb DEFAULT '{}')
RETURNS SETOF timestamptz AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_next_runs IS 'List the times at which a schedule would fire';

CREATE FUNCTION incsync_rediscover(pattern text DEFAULT '*')
RETURNS TABLE (stream text, table_name text, change text, detail text)
AS 'MODULE_PATHNAME' LANGUAGE c;
COMMENT ON FUNCTION incsync_rediscover IS 'Look now for the new and dropped tables of groups, and for tables that streams wait for';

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

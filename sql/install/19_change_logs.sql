-- What dynamic tables share. The tables are not dumped: a restored dynamic table is rebuilt.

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

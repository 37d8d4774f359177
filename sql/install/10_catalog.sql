\echo Use "CREATE EXTENSION incsync" to load this file. \quit

CREATE SCHEMA incsync;
COMMENT ON SCHEMA incsync IS 'State of incsync. GRANT USAGE on it lets a role use incsync.';
GRANT USAGE ON SCHEMA incsync TO pg_monitor;

CREATE FUNCTION incsync.require_library(version text) RETURNS void
	AS 'MODULE_PATHNAME', 'incsync_require_library' LANGUAGE c STRICT;
COMMENT ON FUNCTION incsync.require_library IS 'Internal: fails unless the loaded library has that version';
SELECT incsync.require_library('@VERSION@');

-- regclass and regrole dump a dropped object as a bare number, which a restore
-- would bind to something else, and fail the whole restore on an absent name.
CREATE TYPE incsync.table_ref;
CREATE FUNCTION incsync.table_ref_in(cstring) RETURNS incsync.table_ref
	AS 'MODULE_PATHNAME', 'incsync_table_ref_in' LANGUAGE c STABLE STRICT;
CREATE FUNCTION incsync.table_ref_out(incsync.table_ref) RETURNS cstring
	AS 'MODULE_PATHNAME', 'incsync_table_ref_out' LANGUAGE c STABLE STRICT;
CREATE TYPE incsync.table_ref (INPUT = incsync.table_ref_in, OUTPUT = incsync.table_ref_out, LIKE = oid);
CREATE CAST (incsync.table_ref AS oid) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (incsync.table_ref AS regclass) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (oid AS incsync.table_ref) WITHOUT FUNCTION AS ASSIGNMENT;
COMMENT ON TYPE incsync.table_ref IS 'A table, followed through renames; "-" once it is gone';
COMMENT ON FUNCTION incsync.table_ref_in IS 'Internal: input of table_ref';
COMMENT ON FUNCTION incsync.table_ref_out IS 'Internal: output of table_ref';

CREATE TYPE incsync.role_ref;
CREATE FUNCTION incsync.role_ref_in(cstring) RETURNS incsync.role_ref
	AS 'MODULE_PATHNAME', 'incsync_role_ref_in' LANGUAGE c STABLE STRICT;
CREATE FUNCTION incsync.role_ref_out(incsync.role_ref) RETURNS cstring
	AS 'MODULE_PATHNAME', 'incsync_role_ref_out' LANGUAGE c STABLE STRICT;
CREATE TYPE incsync.role_ref (INPUT = incsync.role_ref_in, OUTPUT = incsync.role_ref_out, LIKE = oid);
CREATE CAST (incsync.role_ref AS oid) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (incsync.role_ref AS regrole) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (oid AS incsync.role_ref) WITHOUT FUNCTION AS ASSIGNMENT;
COMMENT ON TYPE incsync.role_ref IS 'A role, followed through renames; "-" once it is gone';
COMMENT ON FUNCTION incsync.role_ref_in IS 'Internal: input of role_ref';
COMMENT ON FUNCTION incsync.role_ref_out IS 'Internal: output of role_ref';

CREATE TABLE incsync.streams (
	name text PRIMARY KEY,
	id serial UNIQUE,
	owner incsync.role_ref NOT NULL,
	source text,
	source_table text,
	query text,
	destination text NOT NULL,
	destination_table incsync.table_ref NOT NULL,
	cursor_column text,
	upsert_key text,
	mode text NOT NULL,
	lookback text,
	search_path text NOT NULL,
	options jsonb NOT NULL,
	transform_revision integer,
	key_columns text[] NOT NULL,
	compared_columns text[] NOT NULL,
	source_columns text[] NOT NULL,
	source_types text[] NOT NULL,
	excluded_columns text[] NOT NULL,
	made_destination boolean NOT NULL,
	unchecked boolean NOT NULL,
	is_group boolean NOT NULL,
	group_id integer,
	overridden text[] NOT NULL,
	left_out jsonb NOT NULL DEFAULT '{}',
	paused boolean NOT NULL DEFAULT false,
	created_at timestamptz NOT NULL DEFAULT now(),
	key_is_unique boolean,
	cut_over_at timestamptz
);
CREATE INDEX streams_group_idx ON incsync.streams (group_id);
CREATE INDEX streams_destination_idx ON incsync.streams ((destination_table::oid));
COMMENT ON TABLE incsync.streams IS 'Stream definitions; change them with incsync_alter_stream';
COMMENT ON COLUMN incsync.streams.name IS 'Name of the stream';
COMMENT ON COLUMN incsync.streams.id IS 'Number that identifies the stream in locks';
COMMENT ON COLUMN incsync.streams.owner IS 'Role whose rights a run has';
COMMENT ON COLUMN incsync.streams.source IS 'Foreign server to read from; NULL is this database';
COMMENT ON COLUMN incsync.streams.source_table IS 'Table, view or foreign table to read; for a group, a pattern';
COMMENT ON COLUMN incsync.streams.query IS 'SELECT to run on the source, in place of reading source_table';
COMMENT ON COLUMN incsync.streams.transform_revision IS 'Revision in incsync.transforms that runs use; NULL for none';
COMMENT ON COLUMN incsync.streams.compared_columns IS 'For a stream without a key, the columns by which it knows a stored row';
COMMENT ON COLUMN incsync.streams.excluded_columns IS 'Internal: place and name of each column that exclude_columns last matched';
COMMENT ON COLUMN incsync.streams.destination IS 'URL, or name that the table had when the stream was last defined; for a group, a template';
COMMENT ON COLUMN incsync.streams.destination_table IS 'Table that runs write to';
COMMENT ON COLUMN incsync.streams.cursor_column IS 'Source column that grows when a row changes, or xmin';
COMMENT ON COLUMN incsync.streams.upsert_key IS 'The upsert key, if one was given';
COMMENT ON COLUMN incsync.streams.key_columns IS 'Columns that identify a row in the destination';
COMMENT ON COLUMN incsync.streams.mode IS 'How changes are found';
COMMENT ON COLUMN incsync.streams.lookback IS 'How far below the checkpoint each run starts';
COMMENT ON COLUMN incsync.streams.search_path IS 'search_path in force during a run';
COMMENT ON COLUMN incsync.streams.options IS 'Options that were set; the others have their defaults';
COMMENT ON COLUMN incsync.streams.source_columns IS 'Columns of the source or its transform as last accepted; empty for a group, or before the table exists';
COMMENT ON COLUMN incsync.streams.source_types IS 'Types of those columns';
COMMENT ON COLUMN incsync.streams.made_destination IS 'Whether incsync created the destination';
COMMENT ON COLUMN incsync.streams.unchecked IS 'Whether its definition waits to be checked until the source table exists';
COMMENT ON COLUMN incsync.streams.is_group IS 'Whether source_table is a pattern, with a member stream for each table';
COMMENT ON COLUMN incsync.streams.group_id IS 'For a member, the id of its group';
COMMENT ON COLUMN incsync.streams.overridden IS 'For a member, the options that it does not take from its group';
COMMENT ON COLUMN incsync.streams.left_out IS 'For a group, the tables that it does not copy, each with the reason';
COMMENT ON COLUMN incsync.streams.paused IS 'Whether it is paused, if it has no row in incsync.schedules to say so';
COMMENT ON COLUMN incsync.streams.created_at IS 'When the stream was created';
COMMENT ON COLUMN incsync.streams.key_is_unique IS 'Whether the source has kept key_columns unique, so that the stream relies on it; NULL until that is known';
COMMENT ON COLUMN incsync.streams.cut_over_at IS 'When incsync_cutover handed its destination to the application; it does not run until incsync_resume';

-- No table has a foreign key to streams, since a parallel restore loads them in any order.
CREATE TABLE incsync.checkpoints (
	stream text PRIMARY KEY,
	checkpoint text,
	cursor_type text,
	source_state jsonb,
	gapless boolean,
	destination_storage text[],
	destination_has_rows boolean NOT NULL DEFAULT false,
	overwriting boolean NOT NULL DEFAULT false,
	deletes_checked_at timestamptz,
	deletes_took_ms bigint NOT NULL DEFAULT 0,
	deletes_pending boolean NOT NULL DEFAULT false,
	local_sources incsync.table_ref[],
	resume_position text[],
	pass_order text,
	pass_split text,
	pass_from text,
	pass_to text,
	pass_checkpoint text,
	pass_source_state jsonb,
	pass_into_empty boolean,
	pass_awaits_parents boolean,
	pass_rows bigint,
	pass_started_at timestamptz,
	fresh_as_of timestamptz,
	last_success_at timestamptz,
	consecutive_failures integer NOT NULL DEFAULT 0,
	last_error text,
	last_status text,
	last_started_at timestamptz,
	last_finished_at timestamptz,
	last_scheduled_at timestamptz,
	last_deleted_at timestamptz,
	successes bigint NOT NULL DEFAULT 0,
	upstream_seen bigint NOT NULL DEFAULT 0,
	retry_at timestamptz,
	wants_run boolean NOT NULL DEFAULT false,
	table_missing boolean NOT NULL DEFAULT false,
	rediscover_at timestamptz,
	key_actions bigint NOT NULL DEFAULT 0,
	quiet text,
	in_step boolean NOT NULL DEFAULT false,
	consistent_at timestamptz
);
COMMENT ON TABLE incsync.checkpoints IS 'How far each stream has got; commits with the rows that it covers';
COMMENT ON COLUMN incsync.checkpoints.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.checkpoints.checkpoint IS 'Cursor value up to which rows are delivered; NULL before the first copy ends';
COMMENT ON COLUMN incsync.checkpoints.cursor_type IS 'Type and collation that the saved cursor values belong to';
COMMENT ON COLUMN incsync.checkpoints.source_state IS 'Internal: the source''s identity and open transactions when the last finished pass began';
COMMENT ON COLUMN incsync.checkpoints.gapless IS 'Whether rows that commit late are sure to arrive, as last judged';
COMMENT ON COLUMN incsync.checkpoints.destination_storage IS 'Internal: the destination''s files, to notice a TRUNCATE';
COMMENT ON COLUMN incsync.checkpoints.destination_has_rows IS 'Whether the last run left any rows in the destination';
COMMENT ON COLUMN incsync.checkpoints.overwriting IS 'Whether an overwrite is unfinished';
COMMENT ON COLUMN incsync.checkpoints.deletes_checked_at IS 'When a run last looked for deleted rows';
COMMENT ON COLUMN incsync.checkpoints.resume_position IS 'Last row committed by an unfinished pass over a cursor range';
COMMENT ON COLUMN incsync.checkpoints.pass_order IS 'Columns that resume_position holds values of';
COMMENT ON COLUMN incsync.checkpoints.pass_split IS 'Column by which incsync.ranges cuts the pass; NULL if it is whole';
COMMENT ON COLUMN incsync.checkpoints.pass_from IS 'Lowest cursor value of the unfinished pass; NULL in a first copy';
COMMENT ON COLUMN incsync.checkpoints.pass_to IS 'Highest cursor value of the unfinished pass';
COMMENT ON COLUMN incsync.checkpoints.pass_checkpoint IS 'What the checkpoint becomes when the pass ends';
COMMENT ON COLUMN incsync.checkpoints.pass_source_state IS 'Internal: what source_state becomes when the pass ends';
COMMENT ON COLUMN incsync.checkpoints.pass_into_empty IS 'Whether the pass may still load without merging';
COMMENT ON COLUMN incsync.checkpoints.pass_rows IS 'Rows that the unfinished pass has read';
COMMENT ON COLUMN incsync.checkpoints.pass_started_at IS 'When the unfinished pass began';
COMMENT ON COLUMN incsync.checkpoints.fresh_as_of IS 'When the last finished pass began';
COMMENT ON COLUMN incsync.checkpoints.last_success_at IS 'When the last successful run ended';
COMMENT ON COLUMN incsync.checkpoints.consecutive_failures IS 'Runs that have failed since the last successful one';
COMMENT ON COLUMN incsync.checkpoints.last_error IS 'Error of the last run, unless one has succeeded since';
COMMENT ON COLUMN incsync.checkpoints.deletes_took_ms IS 'How long the last search for deleted rows took';
COMMENT ON COLUMN incsync.checkpoints.deletes_pending IS 'Whether deleted rows stay because another stream''s rows refer to them';
COMMENT ON COLUMN incsync.checkpoints.local_sources IS 'Tables of this database that the stream reads';
COMMENT ON COLUMN incsync.checkpoints.pass_awaits_parents IS 'Whether the pass has stopped once for rows that a foreign key needs';
COMMENT ON COLUMN incsync.checkpoints.last_status IS 'Status of the last run';
COMMENT ON COLUMN incsync.checkpoints.last_started_at IS 'When the last run began';
COMMENT ON COLUMN incsync.checkpoints.last_finished_at IS 'When a run last ended';
COMMENT ON COLUMN incsync.checkpoints.last_scheduled_at IS 'When the scheduler last began a run';
COMMENT ON COLUMN incsync.checkpoints.last_deleted_at IS 'When a run that deleted rows last ended';
COMMENT ON COLUMN incsync.checkpoints.successes IS 'Runs that have succeeded';
COMMENT ON COLUMN incsync.checkpoints.upstream_seen IS 'Sum of the successes of the streams that feed this one, at its last scheduled run';
COMMENT ON COLUMN incsync.checkpoints.retry_at IS 'After a failure, the earliest time of the next scheduled run';
COMMENT ON COLUMN incsync.checkpoints.wants_run IS 'Whether the scheduler is to finish a pass, whatever the schedule';
COMMENT ON COLUMN incsync.checkpoints.table_missing IS 'Whether the stream waits for its source table to exist';
COMMENT ON COLUMN incsync.checkpoints.rediscover_at IS 'When to look again for new tables, or for the missing one';
COMMENT ON COLUMN incsync.checkpoints.key_actions IS 'Internal: how often a stream has set off an ON UPDATE action that may have changed this one''s rows';
COMMENT ON COLUMN incsync.checkpoints.quiet IS 'Internal: what the last run saw of both tables, by which a round tells that another would find nothing';
COMMENT ON COLUMN incsync.checkpoints.in_step IS 'With option consistent, whether its rows are of the same moment as those of its group';
COMMENT ON COLUMN incsync.checkpoints.consistent_at IS 'With option consistent, that moment; incsync.status says whether it holds for all members';

CREATE TABLE incsync.ranges (
	stream text,
	number integer,
	from_key text,
	to_key text,
	pass_order text,
	resume_position text[],
	done boolean NOT NULL DEFAULT false,
	rows_read bigint NOT NULL DEFAULT 0,
	destination_has_rows boolean NOT NULL DEFAULT false,
	PRIMARY KEY (stream, number)
);
COMMENT ON TABLE incsync.ranges IS 'The key ranges of an unfinished parallel pass; each commits with its rows';
COMMENT ON COLUMN incsync.ranges.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.ranges.number IS 'Its place among them, from 0';
COMMENT ON COLUMN incsync.ranges.from_key IS 'Lowest value of the first key column; NULL for any';
COMMENT ON COLUMN incsync.ranges.to_key IS 'Value at which the next range begins; NULL for the last';
COMMENT ON COLUMN incsync.ranges.pass_order IS 'Columns that resume_position holds values of';
COMMENT ON COLUMN incsync.ranges.resume_position IS 'Last row committed';
COMMENT ON COLUMN incsync.ranges.done IS 'Whether all its rows are delivered';
COMMENT ON COLUMN incsync.ranges.rows_read IS 'Rows of its committed chunks';
COMMENT ON COLUMN incsync.ranges.destination_has_rows IS 'Internal: as in incsync.checkpoints, which only the first worker writes';

-- A run that reads rows again must know which of them it has appended, and without a key only this tells.
CREATE TABLE incsync.ledgers (
	stream text NOT NULL,
	pass_started_at timestamptz NOT NULL,
	hashes bytea NOT NULL
);
ALTER TABLE incsync.ledgers ALTER hashes SET STORAGE EXTERNAL;
CREATE INDEX ledgers_stream_idx ON incsync.ledgers (stream);
-- Or a publication of all tables would forbid deletes.
ALTER TABLE incsync.ledgers REPLICA IDENTITY FULL;
COMMENT ON TABLE incsync.ledgers IS 'Internal: the delivered rows that a stream without a key will read again';
COMMENT ON COLUMN incsync.ledgers.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.ledgers.pass_started_at IS 'When the pass that read them began';
COMMENT ON COLUMN incsync.ledgers.hashes IS 'Eight bytes for each row';

CREATE TABLE incsync.partitions (
	stream text,
	starts_at timestamp,
	folder text NOT NULL,
	source_rows bigint NOT NULL DEFAULT 0,
	checksum bigint NOT NULL DEFAULT 0,
	pending_rows bigint,
	PRIMARY KEY (stream, starts_at)
);
CREATE INDEX partitions_pending_idx ON incsync.partitions (stream, starts_at) WHERE pending_rows IS NOT NULL;
COMMENT ON TABLE incsync.partitions IS 'The partitions of each stream that writes files';
COMMENT ON COLUMN incsync.partitions.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.partitions.starts_at IS 'Local time at which it begins; infinity for the partition of NULL, or of all rows';
COMMENT ON COLUMN incsync.partitions.folder IS 'Its path, from the first partition variable of the destination on';
COMMENT ON COLUMN incsync.partitions.source_rows IS 'Rows that the source had in it when it was last read';
COMMENT ON COLUMN incsync.partitions.checksum IS 'Internal: of the rows in its files';
COMMENT ON COLUMN incsync.partitions.pending_rows IS 'About how many rows it has, if it is yet to be read again; else NULL';

CREATE TABLE incsync.files (
	stream text,
	folder text,
	name text,
	number bigint,
	rows bigint NOT NULL,
	bytes bigint NOT NULL,
	pass_started_at timestamptz,
	written_at timestamptz,
	lost boolean NOT NULL DEFAULT false,
	PRIMARY KEY (stream, folder, name)
);
CREATE INDEX files_number_idx ON incsync.files (stream, number) WHERE folder = '';
CREATE INDEX files_unfinished_idx ON incsync.files (stream) WHERE written_at IS NULL;
COMMENT ON TABLE incsync.files IS 'The files that each stream has written, and so may replace or remove';
COMMENT ON COLUMN incsync.files.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.files.folder IS 'As in incsync.partitions; empty without partitions';
COMMENT ON COLUMN incsync.files.name IS 'Name of the file';
COMMENT ON COLUMN incsync.files.number IS 'The number in its name';
COMMENT ON COLUMN incsync.files.rows IS 'Rows in it; 0 if it was adopted';
COMMENT ON COLUMN incsync.files.bytes IS 'Its size';
COMMENT ON COLUMN incsync.files.pass_started_at IS 'When the pass that wrote it began';
COMMENT ON COLUMN incsync.files.written_at IS 'When it was complete; NULL from just before it is written until then';
COMMENT ON COLUMN incsync.files.lost IS 'Whether it was gone or damaged when all rows were last written again';

CREATE TABLE incsync.dynamic_tables (
	stream text PRIMARY KEY,
	definition text,
	sources text[] NOT NULL,
	why_full text,
	why_rebuild text,
	binds_itself boolean NOT NULL,
	layout text,
	source_storage text,
	own_storage text,
	rebuild_pace real
);
COMMENT ON TABLE incsync.dynamic_tables IS 'What the last refresh of each dynamic table found';
COMMENT ON COLUMN incsync.dynamic_tables.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.dynamic_tables.definition IS 'Its query, with the names that its tables then had';
COMMENT ON COLUMN incsync.dynamic_tables.sources IS 'The tables that it reads';
COMMENT ON COLUMN incsync.dynamic_tables.why_full IS 'Why every refresh is a full one; NULL if they are incremental';
COMMENT ON COLUMN incsync.dynamic_tables.why_rebuild IS 'Why the next refresh computes all rows, if that is known already';
COMMENT ON COLUMN incsync.dynamic_tables.binds_itself IS 'Internal: incsync has dropped its view, and the next refresh makes it again';
COMMENT ON COLUMN incsync.dynamic_tables.layout IS 'Internal: what its change logs and stored groups were made for';
COMMENT ON COLUMN incsync.dynamic_tables.source_storage IS 'Internal: the files and triggers of its sources';
COMMENT ON COLUMN incsync.dynamic_tables.own_storage IS 'Internal: its own files';
COMMENT ON COLUMN incsync.dynamic_tables.rebuild_pace IS 'Microseconds that its last rebuild took for each row of the sources';

CREATE TABLE incsync.slots (
	stream text PRIMARY KEY,
	slot text NOT NULL,
	publication text NOT NULL,
	made_slot boolean NOT NULL,
	made_publication boolean NOT NULL,
	home text NOT NULL,
	source_database text,
	binding text,
	position pg_lsn,
	ahead_until pg_lsn,
	column_names text[],
	timeline bigint
);
COMMENT ON TABLE incsync.slots IS 'The replication slot and publication of each stream in mode log';
COMMENT ON COLUMN incsync.slots.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.slots.slot IS 'Its slot at the source, which the members of a group share';
COMMENT ON COLUMN incsync.slots.publication IS 'Its publication at the source';
COMMENT ON COLUMN incsync.slots.made_slot IS 'Whether incsync makes the slot, and so drops it';
COMMENT ON COLUMN incsync.slots.made_publication IS 'Whether incsync makes the publication, and so drops it';
COMMENT ON COLUMN incsync.slots.home IS 'Internal: the database that may use them, which a copy of it is not';
COMMENT ON COLUMN incsync.slots.source_database IS 'Internal: the database that has them; NULL before the first run';
COMMENT ON COLUMN incsync.slots.binding IS 'Internal: the table, and its place in the publication';
COMMENT ON COLUMN incsync.slots.position IS 'Transactions that committed before it are delivered; commits with their rows';
COMMENT ON COLUMN incsync.slots.ahead_until IS 'Internal: before it, a stored row may be newer than a change of it';
COMMENT ON COLUMN incsync.slots.column_names IS 'Internal: those of the table before that position, by column number';
COMMENT ON COLUMN incsync.slots.timeline IS 'Internal: that of the source on which the position lies; NULL if it is not known';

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

CREATE TABLE incsync.transforms (
	stream text,
	revision integer,
	transform text NOT NULL,
	search_path text NOT NULL,
	timezone text NOT NULL,
	created_by text NOT NULL,
	created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
	published_at timestamptz,
	PRIMARY KEY (stream, revision)
);
COMMENT ON TABLE incsync.transforms IS 'Every revision of each transform; incsync.streams says which one runs use';
COMMENT ON COLUMN incsync.transforms.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.transforms.revision IS 'Number of the revision, from 1';
COMMENT ON COLUMN incsync.transforms.transform IS 'A SELECT over source, the incoming rows';
COMMENT ON COLUMN incsync.transforms.search_path IS 'search_path that it was saved with, and runs with';
COMMENT ON COLUMN incsync.transforms.timezone IS 'TimeZone that it was saved with, and runs with';
COMMENT ON COLUMN incsync.transforms.created_by IS 'Role that saved it';
COMMENT ON COLUMN incsync.transforms.created_at IS 'When it was saved';
COMMENT ON COLUMN incsync.transforms.published_at IS 'When it was last published; NULL for a draft';

CREATE TABLE incsync.schedules (
	stream text PRIMARY KEY,
	schedule text NOT NULL,
	active boolean NOT NULL DEFAULT true,
	options jsonb NOT NULL DEFAULT '{}',
	changed_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
COMMENT ON TABLE incsync.schedules IS 'When the scheduler runs each stream; a superuser may edit it';
COMMENT ON COLUMN incsync.schedules.stream IS 'Name of the stream or group';
COMMENT ON COLUMN incsync.schedules.schedule IS 'A cron expression, an interval, continuous, or upstream';
COMMENT ON COLUMN incsync.schedules.active IS 'False while it is paused';
COMMENT ON COLUMN incsync.schedules.options IS 'timezone, window_start, window_stop, window_days, outside_window';
COMMENT ON COLUMN incsync.schedules.changed_at IS 'When schedule or options last changed; an interval counts from then';

CREATE FUNCTION incsync.check_schedule() RETURNS trigger
	AS 'MODULE_PATHNAME', 'incsync_check_schedule' LANGUAGE c;
COMMENT ON FUNCTION incsync.check_schedule IS 'Internal: validates a row of incsync.schedules, and tells the scheduler';
CREATE TRIGGER check_schedule BEFORE INSERT OR UPDATE ON incsync.schedules
	FOR EACH ROW EXECUTE FUNCTION incsync.check_schedule();

-- Left out of dumps on purpose, so that a restored copy runs nothing by itself.
CREATE TABLE incsync.released (
	stream text PRIMARY KEY,
	database oid NOT NULL
);
COMMENT ON TABLE incsync.released IS 'Streams that the scheduler may run here; the others are held until incsync_resume';
COMMENT ON COLUMN incsync.released.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.released.database IS 'Database in which it was released, which a copy of that database is not';

CREATE TABLE incsync.runs (
	run_id bigserial PRIMARY KEY,
	stream text NOT NULL,
	status text NOT NULL DEFAULT 'running'
		CHECK (status IN ('running', 'succeeded', 'failed', 'cancelled', 'interrupted')),
	rows_read bigint NOT NULL DEFAULT 0,
	rows_inserted bigint NOT NULL DEFAULT 0,
	rows_updated bigint NOT NULL DEFAULT 0,
	rows_unchanged bigint NOT NULL DEFAULT 0,
	rows_deleted bigint NOT NULL DEFAULT 0,
	checkpoint text,
	duration interval,
	error_message text,
	started_by text NOT NULL,
	started_at timestamptz NOT NULL DEFAULT clock_timestamp(),
	finished_at timestamptz,
	chunks bigint NOT NULL DEFAULT 0,
	cursor_from text,
	cursor_to text,
	warnings text[] NOT NULL DEFAULT '{}',
	error_code text,
	transform_revision integer,
	is_backfill boolean NOT NULL DEFAULT false,
	refresh text,
	rows_rejected bigint NOT NULL DEFAULT 0,
	verification jsonb,
	runs integer DEFAULT 1
);
CREATE INDEX runs_stream_idx ON incsync.runs (stream, started_at);
CREATE INDEX runs_running_idx ON incsync.runs (stream) WHERE status = 'running';
COMMENT ON TABLE incsync.runs IS 'One record for each run; counts cover committed chunks only';
COMMENT ON COLUMN incsync.runs.run_id IS 'Number of the run';
COMMENT ON COLUMN incsync.runs.stream IS 'Name of the stream';
COMMENT ON COLUMN incsync.runs.status IS 'running, succeeded, failed, cancelled or interrupted';
COMMENT ON COLUMN incsync.runs.rows_read IS 'Rows read from the source';
COMMENT ON COLUMN incsync.runs.rows_inserted IS 'Rows added to the destination';
COMMENT ON COLUMN incsync.runs.rows_updated IS 'Rows changed in the destination, or new versions of rows that it has';
COMMENT ON COLUMN incsync.runs.rows_unchanged IS 'Rows read but not written';
COMMENT ON COLUMN incsync.runs.rows_deleted IS 'Rows removed from the destination, or marked as deleted';
COMMENT ON COLUMN incsync.runs.checkpoint IS 'The stream''s checkpoint after the run';
COMMENT ON COLUMN incsync.runs.duration IS 'How long the run took';
COMMENT ON COLUMN incsync.runs.error_message IS 'Why the run did not succeed';
COMMENT ON COLUMN incsync.runs.started_by IS 'Role that asked for the run, or scheduler';
COMMENT ON COLUMN incsync.runs.started_at IS 'When the run began';
COMMENT ON COLUMN incsync.runs.finished_at IS 'When the run ended';
COMMENT ON COLUMN incsync.runs.chunks IS 'Chunks of rows that the run wrote';
COMMENT ON COLUMN incsync.runs.cursor_from IS 'Lowest cursor value to read; NULL in a first copy';
COMMENT ON COLUMN incsync.runs.cursor_to IS 'Highest cursor value to read';
COMMENT ON COLUMN incsync.runs.warnings IS 'Warnings that the run raised';
COMMENT ON COLUMN incsync.runs.error_code IS 'SQLSTATE of the error';
COMMENT ON COLUMN incsync.runs.transform_revision IS 'Revision of the transform that the run used';
COMMENT ON COLUMN incsync.runs.refresh IS 'For a dynamic table: incremental, rebuild or full';
COMMENT ON COLUMN incsync.runs.rows_rejected IS 'Rows that went to incsync.rejected';
COMMENT ON COLUMN incsync.runs.verification IS 'What a comparison of option verify_schedule has found; NULL for a run';
COMMENT ON COLUMN incsync.runs.runs IS 'How many runs of one hour the record sums up; NULL in one of version 0.1.0, which is never summed up';
COMMENT ON COLUMN incsync.runs.is_backfill IS 'Whether incsync_backfill asked for the run';

CREATE TYPE incsync.run_result AS (
	run_id bigint,
	stream text,
	status text,
	rows_read bigint,
	rows_inserted bigint,
	rows_updated bigint,
	rows_unchanged bigint,
	rows_deleted bigint,
	checkpoint text,
	duration interval,
	error_message text
);
COMMENT ON TYPE incsync.run_result IS 'Outcome of a run: the first columns of incsync.runs';

ALTER TABLE incsync.streams ENABLE ROW LEVEL SECURITY;
ALTER TABLE incsync.checkpoints ENABLE ROW LEVEL SECURITY;
ALTER TABLE incsync.runs ENABLE ROW LEVEL SECURITY;
ALTER TABLE incsync.schedules ENABLE ROW LEVEL SECURITY;
ALTER TABLE incsync.transforms ENABLE ROW LEVEL SECURITY;
ALTER TABLE incsync.ledgers ENABLE ROW LEVEL SECURITY;
ALTER TABLE incsync.partitions ENABLE ROW LEVEL SECURITY;
ALTER TABLE incsync.dynamic_tables ENABLE ROW LEVEL SECURITY;
ALTER TABLE incsync.files ENABLE ROW LEVEL SECURITY;
ALTER TABLE incsync.slots ENABLE ROW LEVEL SECURITY;
ALTER TABLE incsync.ranges ENABLE ROW LEVEL SECURITY;
ALTER TABLE incsync.known_tables ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_streams ON incsync.streams FOR SELECT
	USING (pg_has_role(owner::oid, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE'));
CREATE POLICY own_streams ON incsync.checkpoints FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
CREATE POLICY own_streams ON incsync.runs FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
CREATE POLICY own_streams ON incsync.schedules FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
CREATE POLICY own_streams ON incsync.transforms FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
CREATE POLICY own_streams ON incsync.partitions FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
CREATE POLICY own_streams ON incsync.dynamic_tables FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
CREATE POLICY own_streams ON incsync.files FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
CREATE POLICY own_streams ON incsync.slots FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
CREATE POLICY own_streams ON incsync.ranges FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
CREATE POLICY own_streams ON incsync.ledgers FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
CREATE POLICY own_streams ON incsync.known_tables FOR SELECT
	USING (stream IN (SELECT name FROM incsync.streams));
GRANT SELECT ON incsync.streams, incsync.checkpoints, incsync.schedules, incsync.runs,
	incsync.transforms, incsync.ledgers, incsync.partitions, incsync.files, incsync.dynamic_tables, incsync.slots, incsync.ranges,
	incsync.known_tables, incsync.streams_id_seq, incsync.runs_run_id_seq TO PUBLIC;

SELECT pg_extension_config_dump('incsync.streams', '');
SELECT pg_extension_config_dump('incsync.streams_id_seq', '');
SELECT pg_extension_config_dump('incsync.checkpoints', '');
SELECT pg_extension_config_dump('incsync.schedules', '');
SELECT pg_extension_config_dump('incsync.transforms', '');
SELECT pg_extension_config_dump('incsync.ledgers', '');
SELECT pg_extension_config_dump('incsync.partitions', '');
SELECT pg_extension_config_dump('incsync.files', '');
SELECT pg_extension_config_dump('incsync.dynamic_tables', '');
SELECT pg_extension_config_dump('incsync.slots', '');
SELECT pg_extension_config_dump('incsync.ranges', '');
SELECT pg_extension_config_dump('incsync.runs', '');
SELECT pg_extension_config_dump('incsync.runs_run_id_seq', '');
SELECT pg_extension_config_dump('incsync.known_tables', '');


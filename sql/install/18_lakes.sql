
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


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

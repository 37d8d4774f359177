-- Tags, write modes and metadata columns.
\set SHOW_CONTEXT never
\pset tuples_only on
\pset format unaligned
CREATE SCHEMA shaped;
SET search_path = shaped, public;
CREATE TABLE items (id int PRIMARY KEY, price int, version int NOT NULL);
INSERT INTO items VALUES (1, 10, 1), (2, 20, 2);
CREATE FUNCTION run(stream text, overwrite boolean DEFAULT false) RETURNS text LANGUAGE sql SET client_min_messages = warning
	RETURN (SELECT format('inserted %s, updated %s, deleted %s', rows_inserted, rows_updated, rows_deleted) FROM incsync_run(stream, overwrite));
CREATE FUNCTION define(name text, options jsonb) RETURNS void LANGUAGE sql
	RETURN incsync_create_stream(name, NULL, 'items', cursor_column => 'version', options => options);

-- Metadata columns are filled if they are there, and change only with their row
CREATE TABLE stamped (LIKE items INCLUDING ALL, _incsync_op text, _incsync_seq bigint, _incsync_run_id bigint, _incsync_synced_at timestamptz);
SELECT define('stamped', '{"deletes": "soft", "lookback": 10}');
SELECT define('changes', '{"write_mode": "append", "deletes": "hard"}');
SELECT define('periods', '{"write_mode": "SCD2", "deletes": "soft"}');
SELECT name, run(name) FROM incsync.streams ORDER BY 1;
UPDATE items SET price = 21 WHERE id = 2;
INSERT INTO items VALUES (3, 30, 3), (4, 40, 3);
SELECT name, run(name) FROM incsync.streams ORDER BY 1;
DELETE FROM items WHERE id = 3;
SELECT name, run(name) FROM incsync.streams ORDER BY 1;
SELECT id, _incsync_op, _incsync_seq, dense_rank() OVER (ORDER BY run_id), _incsync_synced_at BETWEEN started_at AND finished_at
FROM stamped JOIN incsync.runs ON run_id = _incsync_run_id ORDER BY id;
SELECT * FROM changes ORDER BY _incsync_seq;
SELECT id, price, _incsync_valid_to IS NULL, _incsync_deleted_at = _incsync_valid_to FROM periods ORDER BY id, _incsync_valid_from;

-- Overwrite and repair only add to a history
UPDATE items SET price = 11 WHERE id = 1;
SELECT name, run(name, true) FROM incsync.streams WHERE name <> 'stamped' ORDER BY 1;
UPDATE items SET price = 12 WHERE id = 1;
DELETE FROM items WHERE id = 2;
SELECT name, v FROM incsync.streams, incsync_verify(name, true) v WHERE name <> 'stamped' ORDER BY 1;
SELECT * FROM changes WHERE id < 3 ORDER BY _incsync_seq;
SELECT id, price, _incsync_valid_to IS NULL FROM periods WHERE id < 3 ORDER BY id, _incsync_valid_from;
SELECT line FROM incsync_explain('periods') line WHERE line !~ 'SQL';

-- Nor does a new transform read it again
SELECT incsync_alter_stream('changes', '{"transform": "SELECT *, price * 2 AS doubled FROM source"}');
SELECT run('changes');
SELECT count(doubled) FROM changes;

-- What makes no sense
SELECT define('s', '{"write_mode": "history"}');
SELECT define('s', '{"write_mode": "append", "mode": "full", "deletes": "soft"}');
SELECT define('s', '{"write_mode": "scd2", "transform": "SELECT *, now() AS seen FROM source"}');
SELECT define('s', '{"write_mode": "append", "query": "SELECT *, random() FROM items"}');
SELECT define('s', '{"write_mode": "append", "destination": "changes"}');
SELECT define('s', '{"write_mode": "append", "source_table": "changes"}');
SELECT incsync_alter_stream('changes', '{"write_mode": "scd2"}');
SELECT incsync_alter_stream('stamped', '{"source_tag": "eu"}');
SELECT incsync_alter_stream('stamped', '{"write_mode": "scd2"}');

-- A merged table becomes a history
ALTER TABLE stamped DROP CONSTRAINT stamped_pkey;
SELECT incsync_alter_stream('stamped', '{"write_mode": "scd2"}');
SELECT run('stamped');
SELECT id, price, _incsync_valid_to IS NULL FROM stamped ORDER BY id, _incsync_valid_from;

-- Its rows get the tag that their stream is given
SELECT incsync_alter_stream('stamped', '{"source_tag": "eu"}');
SELECT run('stamped');
SELECT DISTINCT _incsync_source FROM stamped;
SELECT incsync_alter_stream('stamped', '{"source_tag": "us"}');
SELECT count(incsync_drop_stream(name)) FROM incsync.streams;

-- With partitions and triggers, the rows are the same
CREATE TABLE parted (LIKE items) PARTITION BY HASH (id);
CREATE TABLE parted_all PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0);
INSERT INTO parted VALUES (1, 0, 0);
CREATE TABLE watched (LIKE items);
CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE WARNING '% of %', TG_OP, NEW.price; RETURN NEW; END$$;
CREATE TRIGGER announce BEFORE INSERT OR UPDATE ON watched FOR EACH ROW EXECUTE FUNCTION announce();
SELECT define('parted', '{"write_mode": "append"}'), define('watched', '{"write_mode": "scd2"}');
SELECT run('parted'), run('watched');
UPDATE items SET price = 41 WHERE id = 4;
SELECT run('parted'), run('watched');
SELECT * FROM parted ORDER BY _incsync_seq;
SELECT price, _incsync_valid_to = lead(_incsync_valid_from) OVER (ORDER BY _incsync_valid_from) FROM watched WHERE id = 4;
SELECT count(incsync_drop_stream(name)) FROM incsync.streams;

-- The rows of a table of one's own come before all versions
CREATE TABLE own (LIKE items, _incsync_valid_from timestamptz, _incsync_valid_to timestamptz, _incsync_seq bigserial, _incsync_source int);
INSERT INTO own VALUES (4, 0, 0, NULL, 'infinity', 100);
SELECT define('own', '{"write_mode": "scd2"}');
UPDATE own SET _incsync_valid_from = '-infinity';
SELECT define('own', '{"write_mode": "scd2"}');
SELECT define('own', '{"write_mode": "append", "source_tag": "01"}');
SELECT define('own', '{"write_mode": "append", "where": "now() > (SELECT now() - interval ''1 day'')", "transform": "WITH t AS (SELECT now()) SELECT source.* FROM source, t"}');
SELECT run('own'), run('own');
SELECT price, _incsync_seq > 100 FROM own WHERE id = 4 ORDER BY _incsync_seq;
SELECT incsync_drop_stream('own');

-- Where the source has several rows for a key, reading them again adds nothing
CREATE TABLE edits (id int, price int, version int);
INSERT INTO edits VALUES (1, 10, 1), (1, 11, 2), (2, 20, 2), (1, 12, 3), (1, 13, 3);
SELECT incsync_create_stream(mode, NULL, 'edits', cursor_column => 'version', upsert_key => 'id', lookback => 9,
	options => jsonb_build_object('write_mode', mode, 'chunk_rows', 1)) FROM unnest('{append, scd2}'::text[]) mode;
SELECT run('append'), run('scd2') FROM generate_series(1, 2);
INSERT INTO edits VALUES (1, 14, 4);
SELECT run('append'), run('scd2') FROM generate_series(1, 2);
SELECT count(*), max(price) FILTER (WHERE _incsync_seq = 6) FROM append;
SELECT name, v FROM incsync.streams, incsync_verify(name) v ORDER BY 1;
SELECT incsync_create_stream('computed', NULL, 'edits', cursor_column => 'version', upsert_key => 'id', transform => 'SELECT -id AS id, price FROM source',
	options => '{"write_mode": "scd2", "chunk_rows": 1}');
SELECT run('computed');
SELECT count(incsync_drop_stream(name)) FROM incsync.streams;

-- Without a key, equal rows count
INSERT INTO edits VALUES (1, 14, 4);
SELECT incsync_create_stream('log', NULL, 'edits', cursor_column => 'version', options => '{"write_mode": "append"}');
SELECT run('log');
INSERT INTO edits VALUES (1, 14, 4);
SELECT line FROM incsync_explain('log') line WHERE line LIKE 'Write%';
SELECT run('log'), run('log');
DELETE FROM log WHERE _incsync_seq IN (1, 7);
DELETE FROM edits WHERE id = 2;
SELECT * FROM incsync_verify('log', true);
SELECT line FROM incsync_explain('log') line WHERE line LIKE 'Write:%';
SELECT run('log'), run('log', true);
ALTER TABLE edits ADD note text DEFAULT 'new', ALTER price TYPE bigint;
INSERT INTO edits VALUES (1, 14, 4);
SELECT run('log'), run('log');
SELECT price, count(*), count(note) FROM log GROUP BY 1 ORDER BY 1;
SELECT incsync_run('log', options => '{"deletes": "hard"}');
SELECT incsync_drop_stream('log');
SELECT count(*) FROM incsync.ledgers;

-- Snapshots
SELECT define('daily', '{"write_mode": "append", "mode": "full", "chunk_rows": 1}');
SELECT run('daily'), run('daily', true);
SELECT count(*), count(DISTINCT _incsync_synced_at) FROM daily;
SELECT * FROM incsync_verify('daily');
SELECT * FROM incsync_verify('daily', true);
SELECT incsync_drop_stream('daily');

-- A group's tables feed one table, each under its own tag
CREATE SCHEMA tenant_a CREATE TABLE items (LIKE shaped.items INCLUDING ALL);
CREATE SCHEMA "tenant_o'b" CREATE TABLE items (LIKE shaped.items INCLUDING ALL);
INSERT INTO tenant_a.items TABLE items;
INSERT INTO "tenant_o'b".items TABLE items;
SELECT incsync_create_stream('tenants', NULL, 'tenant_*.items', 'all_items', 'version', query => 'SELECT * FROM {stream_schema}.{stream_table} WHERE price > 0',
	transform => 'SELECT id, price FROM source', options => '{"source_tag": "{stream_schema}", "deletes": "hard"}');
SELECT run('tenants');
DELETE FROM tenant_a.items WHERE id = 1;
UPDATE all_items SET price = 0;
SELECT run('tenants/tenant_a.items', true);
SELECT * FROM all_items ORDER BY _incsync_source, id;
SELECT * FROM incsync_verify('tenants');
SELECT incsync_draft_transform('tenants', 'SELECT id, -price AS price FROM source');
SELECT incsync_preview('tenants', 1, true);
SELECT incsync_publish_transform('tenants');
SELECT run('tenants');
SELECT * FROM all_items ORDER BY _incsync_source, id;
SELECT define('s', '{"destination": "all_items", "source_tag": "tenant_a"}');
SELECT incsync_alter_stream('tenants', '{"transform": null}');
ALTER TABLE "tenant_o'b".items ADD color text DEFAULT 'red';
SELECT run('tenants');
SELECT count(color) FROM all_items;
SELECT incsync_backfill('tenants', 1, 2);
SELECT incsync_drop_stream('tenants');

RESET search_path;
SET client_min_messages = warning;
DROP SCHEMA shaped, tenant_a, "tenant_o'b" CASCADE;

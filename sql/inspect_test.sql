-- Looking at sources and streams.
\set SHOW_CONTEXT never
\pset tuples_only on
\pset format unaligned
SET TimeZone = 'UTC';
CREATE SCHEMA app;
CREATE TABLE app.orders (id serial PRIMARY KEY, created_at timestamptz, updated_at timestamptz, total numeric(4,1));
CREATE INDEX ON app.orders (updated_at);
INSERT INTO app.orders VALUES (1, NULL, '2024-01-01', 1), (2, NULL, '2024-01-02', 2);
CREATE TABLE app."Events" (kind text, "Seq" bigint GENERATED ALWAYS AS IDENTITY, PRIMARY KEY (kind, "Seq")) PARTITION BY LIST (kind);
CREATE TABLE app.other_events PARTITION OF app."Events" DEFAULT;
CREATE VIEW app.totals AS SELECT id, total FROM app.orders;
ANALYZE app.orders;

SELECT * FROM incsync_discover(pattern => 'app.*');
SELECT table_name FROM incsync_discover(pattern => 'E?ents');
SELECT count(*) FROM incsync_discover(pattern => 'app._rders');

CREATE TABLE app.copy (id bigint PRIMARY KEY, updated_at timestamptz, total numeric(6,3));
SELECT incsync_create_stream('orders', NULL, 'app.orders', 'app.copy', 'updated_at', lookback => '1h');

-- Preview and explain show the next run, and change nothing
SELECT incsync_preview('orders');
SELECT incsync_preview('orders', max_rows => 1);
SELECT count(*) FROM incsync_preview('orders', 0);
SELECT incsync_explain('orders');
SELECT state, (SELECT count(*) FROM app.copy), (SELECT count(*) FROM incsync.runs) FROM incsync.status;
SELECT rows_inserted FROM incsync_run('orders');
SELECT incsync_preview('orders');
SELECT incsync_explain('orders');

SELECT * FROM incsync_check_cursor('orders');
DROP INDEX app.orders_updated_at_idx;
INSERT INTO app.orders VALUES (3, NULL, NULL, 3), (4, NULL, '2999-01-01', 4), (5, NULL, '2023-01-01', 5);
SELECT * FROM incsync_check_cursor('orders');

-- Local time is a weak cursor only where clocks go back
ALTER TABLE app.orders ALTER updated_at TYPE timestamp;
SELECT incsync_alter_stream('orders', '{"lookback": null, "cursor_timezone": "Europe/Berlin"}');
SELECT ok, detail FROM incsync_check_cursor('orders') WHERE check_name = 'type';
SELECT incsync_alter_stream('orders', '{"cursor_timezone": "Asia/Tokyo"}');
SELECT ok FROM incsync_check_cursor('orders') WHERE check_name = 'type';

SELECT * FROM incsync_validate('orders');
ALTER TABLE app.copy DROP CONSTRAINT copy_pkey, ALTER total TYPE boolean USING NULL;
SELECT * FROM incsync_validate('orders') WHERE ok IS NOT TRUE;
ALTER TABLE app.orders RENAME TO moved;
DROP TABLE app.copy;
SELECT * FROM incsync_validate('orders') WHERE NOT ok;

-- Every function, table, view and column has a comment
SELECT pg_describe_object(classid, objid, coalesce(attnum, 0))
FROM pg_depend
LEFT JOIN pg_class c ON classid = 'pg_class'::regclass AND c.oid = objid
LEFT JOIN LATERAL (SELECT attnum FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 UNION SELECT 0) a ON true
WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'incsync') AND deptype = 'e'
	AND (classid = 'pg_proc'::regclass OR relkind IN ('r', 'v'))
	AND NOT EXISTS (SELECT FROM pg_description WHERE (classoid, objoid, objsubid) = (classid, objid, attnum));

SET client_min_messages = warning;
SELECT incsync_drop_stream('orders');
DROP SCHEMA app CASCADE;

-- Transforms and their revisions.
\set SHOW_CONTEXT never
\pset tuples_only on
\pset format unaligned
CREATE SCHEMA shaped;
SET search_path = shaped, public;
CREATE TABLE people (id int PRIMARY KEY, email text, age text, country text, version int NOT NULL);
INSERT INTO people SELECT i, 'P' || i || '@Example.com', i * 10, (ARRAY['GB', 'SE'])[i % 2 + 1], i FROM generate_series(1, 4) i;
CREATE TABLE countries (code text, name text);
INSERT INTO countries VALUES ('GB', 'Britain'), ('SE', 'Sweden');
CREATE FUNCTION run(stream text) RETURNS text LANGUAGE sql SET client_min_messages = warning
	RETURN (SELECT format('read %s, inserted %s, updated %s, deleted %s', rows_read, rows_inserted, rows_updated, rows_deleted) FROM incsync_run(stream));

SELECT incsync_create_stream('clean', NULL, 'people', cursor_column => 'version', options => '{"deletes": "hard"}',
	transform => 'SELECT id AS person_id, lower(email) AS email, age::int FROM source');
SELECT run('clean');
SELECT * FROM clean ORDER BY 1;
SELECT check_name, ok, detail FROM incsync_validate('clean');

-- A draft changes nothing until it is published
SELECT incsync_draft_transform('clean', $$
	SELECT id AS person_id, left(md5(email), 6) AS email, age::int, c.name AS country
	FROM source LEFT JOIN countries c ON c.code = source.country WHERE id > 1;$$);
SELECT incsync_preview('clean', 2, draft => true);
SELECT incsync_preview('clean');
SELECT run('clean');
SELECT incsync_publish_transform('clean');
SELECT run('clean');
SELECT * FROM clean ORDER BY 1;
SELECT gapless FROM incsync.status;

-- Verify and repair look through it
UPDATE clean SET country = 'Atlantis' WHERE person_id = 2;
DELETE FROM clean WHERE person_id = 3;
INSERT INTO clean VALUES (1);
SELECT * FROM incsync_verify('clean', repair => true);
SELECT * FROM incsync_verify('clean');

-- Going back, without reading again
SELECT incsync_publish_transform('clean', 1, reload => false);
SELECT run('clean');
SELECT * FROM clean ORDER BY 1;
SELECT revision, published_at IS NOT NULL FROM incsync.transforms ORDER BY 1;
SELECT array_agg(transform_revision ORDER BY run_id) FROM incsync.runs;
SELECT incsync_publish_transform('clean', 0);
SELECT incsync_publish_transform('clean', 7);

-- An error names the row, however many came with it
INSERT INTO people SELECT i, 'x', CASE i WHEN 777 THEN 'old' ELSE '1' END, 'GB', 5 FROM generate_series(5, 2000) i;
SELECT run('clean');
SELECT incsync_alter_stream('clean', '{"transform": "SELECT id AS person_id, email, length(age) * 1e9 AS age FROM source", "on_schema_change": "ignore"}');
SELECT run('clean');
DELETE FROM people WHERE id > 4;

-- A join that makes two rows of one
INSERT INTO countries VALUES ('GB', 'Britain');
SELECT incsync_publish_transform('clean', 2);
SELECT run('clean');

-- It keeps the search_path and the time zone that it was saved with
SET timezone = 'Asia/Tokyo';
SELECT incsync_alter_stream('clean', jsonb_build_object('transform',
	$$SELECT id AS person_id, to_char(to_timestamp(0), 'HH24') AS email, (SELECT count(*) FROM countries)::int AS age, country FROM source$$));
SET timezone = 'UTC';
CREATE TEMP TABLE elsewhere (code text);
SET search_path = public;
SELECT shaped.run('clean');
SET search_path = shaped, public;
SELECT DISTINCT email, age FROM clean;

-- Each row must come from one row of source
CREATE FUNCTION verdict(transform text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	PERFORM incsync_draft_transform('clean', transform);
	RETURN 'accepted';
EXCEPTION WHEN OTHERS THEN
	RETURN SQLERRM;
END $$;
SELECT incsync_draft_transform('clean', 'SELECT country, count(*) FROM source GROUP BY 1');
SELECT transform, verdict(transform) FROM (VALUES
	('SELECT id, rank() OVER (ORDER BY id) FROM source'),
	('SELECT DISTINCT ON (email) * FROM source'),
	('SELECT * FROM (SELECT * FROM source LIMIT 5) s'),
	('WITH s AS (SELECT * FROM source OFFSET 1) SELECT * FROM s'),
	('WITH s AS (TABLE source), t AS (TABLE s) SELECT max(id) FROM t'),
	('SELECT id, (SELECT max(id) FROM source) FROM source'),
	('SELECT (SELECT sum(s.id)) FROM source s'),
	('SELECT id FROM source WHERE id NOT IN (SELECT version FROM source)'),
	('WITH s AS (TABLE source) SELECT id FROM s, unnest(ARRAY(SELECT 1 FROM s))'),
	('SELECT code FROM countries WHERE EXISTS (SELECT FROM source)'),
	('SELECT a.id FROM source a JOIN source b ON a.id = b.version'),
	('SELECT id FROM countries LEFT JOIN source ON code = country'),
	('SELECT id FROM source FULL JOIN countries ON code = country'),
	('SELECT id FROM source UNION SELECT version FROM source'),
	('SELECT id FROM source UNION ALL SELECT 0'),
	('WITH RECURSIVE r AS (SELECT id FROM source UNION ALL SELECT id + 1 FROM r WHERE id < 3) TABLE r'),
	('TABLE people'),
	('SELECT id FROM source, elsewhere'),
	('SELECT id + 1 FROM source'),
	('SELECT id, id FROM source'),
	('SELECT FROM source'),
	('SELECT id, (id, email) AS pair FROM source'),
	('SELECT id FROM source WHERE {incremental_where_cond}'),
	('UPDATE people SET age = 0'),
	('SELECT id FROM source; SELECT 1'),
	('SELECT nope FROM source'),
	('SELECT id, n FROM source JOIN (SELECT code, count(*) AS n FROM countries GROUP BY 1) c ON code = country'),
	('SELECT id, name FROM source, LATERAL (SELECT name FROM countries WHERE code = country ORDER BY 1 LIMIT 1) c'),
	('SELECT id FROM countries RIGHT JOIN source ON code = country ORDER BY email'),
	('WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM r WHERE n < 3), s AS (TABLE source) SELECT id, n FROM r, s'),
	('WITH source AS (SELECT * FROM source WHERE id > 0) TABLE source'),
	('SELECT id FROM source UNION ALL SELECT -id FROM source')) t (transform);
SELECT incsync_preview('clean', 3, true);

-- A whole row has all columns, and a preview reads on until it has enough
INSERT INTO people SELECT i, 'x', '1', 'GB', 5 FROM generate_series(5, 2000) i;
SELECT incsync_draft_transform('clean', 'SELECT to_jsonb(tag) AS whole FROM source tag WHERE id % 900 = 0') > 0;
SELECT incsync_preview('clean', 5, true);
DELETE FROM people WHERE id > 4;

-- A stream fails rather than go without its transform
DELETE FROM incsync.transforms;
SELECT run('clean');
SELECT incsync_preview('clean', draft => true);
SELECT incsync_drop_stream('clean');

-- Of source rows that get the same key, the one with the highest cursor wins
SELECT incsync_create_stream('latest', NULL, 'people', cursor_column => 'version', transform => 'SELECT lower(country) AS country FROM source');
SELECT incsync_create_stream('latest', NULL, 'people', cursor_column => 'version', upsert_key => 'country',
	transform => 'SELECT lower(country) AS country, email FROM source JOIN countries ON code = country ORDER BY version DESC');
SELECT run('latest');
SELECT * FROM latest ORDER BY 1;
SELECT rows_read, rows_updated FROM incsync_backfill('latest', 1, 2);
SELECT * FROM incsync_verify('latest');
SELECT incsync_drop_stream('latest');

-- Masking a key leaves the rows with the old one
SELECT incsync_create_stream('masked', NULL, 'people', cursor_column => 'version', upsert_key => 'email');
SELECT incsync_alter_stream('masked', '{"transform": "SELECT id, md5(email) AS email, age, country, version FROM source"}');
SELECT incsync_drop_stream('masked');

-- One row may become several
SELECT incsync_create_stream('letters', NULL, 'people', cursor_column => 'version', upsert_key => 'id, letter', options => '{"deletes": "hard"}',
	transform => 'SELECT id, regexp_split_to_table(country, '''') AS letter FROM source WHERE id < 3');
SELECT run('letters');
UPDATE people SET country = 'G', version = 9 WHERE id = 2;
SELECT run('letters');
SELECT * FROM letters ORDER BY 1, 2;
SELECT incsync_drop_stream('letters');

RESET search_path;
SET client_min_messages = warning;
DROP SCHEMA shaped CASCADE;

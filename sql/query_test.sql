-- Custom SQL, field selection and filters.
\set SHOW_CONTEXT never
\pset tuples_only on
\pset format unaligned
SET timezone = 'UTC';
SET datestyle = 'ISO';
CREATE SCHEMA shaped;
SET search_path = shaped, public;
CREATE TABLE people (id serial PRIMARY KEY, "Full Name" text, ssn text, ssn_hint text, country text, changed timestamptz NOT NULL DEFAULT now());
INSERT INTO people VALUES (1, 'Ada', '111', 'a', 'GB', '2024-01-01'), (2, 'Bo', '222', 'b', 'SE', '2024-01-02'), (3, 'Cy', '333', 'c', 'GB', '2024-01-03');
CREATE TABLE countries AS VALUES ('GB', 'Britain'), ('SE', 'Sweden');
CREATE FUNCTION run(stream text) RETURNS text LANGUAGE sql SET client_min_messages = warning
	RETURN (SELECT format('read %s, inserted %s, updated %s, deleted %s', rows_read, rows_inserted, rows_updated, rows_deleted) FROM incsync_run(stream));
CREATE FUNCTION define(query text, options jsonb DEFAULT '{}') RETURNS void LANGUAGE sql
	RETURN incsync_create_stream('q', cursor_column => 'changed', query => query, options => options);

-- Selection, with aliases and globs
SELECT incsync_create_stream('few', NULL, 'people', cursor_column => 'changed', options =>
	'{"columns": ["ID as person_id", "\"Full Name\" AS name", "*"], "exclude_columns": "ssn*", "where": "WHERE country = ''GB'' -- only;", "deletes": "hard"}');
SELECT run('few');
TABLE few;
SELECT line ~ 'ssn' FROM incsync_explain('few') line WHERE line LIKE 'Read SQL%';
SELECT gapless FROM incsync.status;
UPDATE people SET country = CASE id WHEN 1 THEN 'SE' ELSE 'GB' END, changed = '2024-01-04' WHERE id < 3;
SELECT run('few');
SELECT person_id FROM few ORDER BY 1;

-- A column that is left out later stays in the destination
SELECT incsync_alter_stream('few', '{"exclude_columns": "ssn, ssn_hint, country"}');
-- Renaming an excluded column does not let it through
ALTER TABLE people RENAME ssn TO national_id;
SELECT run('few');
SELECT incsync_alter_stream('few', '{"exclude_columns": "national_id, ssn_hint, country"}');
SELECT run('few');
ALTER TABLE people RENAME ssn_hint TO old_hint;
ALTER TABLE people ADD ssn_hint bytea;
SELECT incsync_alter_stream('few', '{"columns": "*"}');
SELECT incsync_create_stream('joined', cursor_column => 'changed', upsert_key => 'id', options => '{"exclude_columns": "national_id"}',
	query => 'SELECT people.* FROM people JOIN countries ON column1 = country');
ALTER TABLE people RENAME national_id TO ssn;
SELECT run('joined');
SELECT incsync_drop_stream('joined');
SELECT incsync_drop_stream('few');

SELECT incsync_create_stream('s', NULL, 'people', cursor_column => 'changed', options => '{"exclude_columns": "sn"}');
SELECT incsync_create_stream('s', NULL, 'people', cursor_column => 'changed', options => '{"columns": "id, ssn"}');
SELECT incsync_create_stream('s', NULL, 'people', cursor_column => 'changed', options => '{"columns": "ssn, changed"}');
SELECT incsync_create_stream('s', NULL, 'people', cursor_column => 'changed', options => '{"columns": "id, ssn AS id"}');
SELECT incsync_create_stream('s', NULL, 'people', cursor_column => 'changed', options => '{"exclude_columns": "*"}');
SELECT incsync_create_stream('s', NULL, 'people', cursor_column => 'changed', options => '{"where": "true) OR (true"}');
SELECT incsync_create_stream('s', NULL, 'people', cursor_column => 'changed', options => '{"where": "true; DROP TABLE people"}');
SELECT incsync_create_stream('s', NULL, 'people', cursor_column => 'changed', options => '{"where": " "}');

-- What a query must be
SELECT define('SELECT 1');
SELECT define('DELETE FROM people RETURNING *');
SELECT define('WITH gone AS (DELETE FROM people RETURNING *) TABLE gone');
SELECT define('TABLE people; TABLE people');
SELECT define('SELECT id, changed FORM people');
SELECT define('SELECT id, id, changed FROM people');
SELECT define('SELECT id FROM people');
SELECT define('SELECT * FROM people WHERE {incremental_where}');
SELECT define('SELECT * FROM {stream_table}');
SELECT define('SELECT * FROM people WHERE id = $1');
SELECT define('SELECT id, changed FROM people JOIN countries ON column1 = country');
SELECT define('SELECT * FROM people WHERE changed >= {incremental_value}', '{"deletes": "hard"}');
SELECT define('SELECT * FROM people WHERE changed >= {incremental_value}', '{"mode": "full", "deletes": "ignore"}');
SELECT define('TABLE people', '{"wait_for_table": true}');
SELECT define('TABLE people', '{"source_table": "shaped.*"}');
SELECT define('TABLE people', '{"destination": "{stream_table}_copy"}');

-- Over one table it has that table's key and guarantee.  Braces in strings and comments are text.
SELECT define($$SELECT id, '{incremental_value}' AS literal, changed FROM people /* {x} */ WHERE { Incremental_Where_Cond };$$);
SELECT run('q');
SELECT DISTINCT literal FROM q;
SELECT gapless FROM incsync.status;
SELECT check_name, ok FROM incsync_check_cursor('q');
SELECT incsync_alter_stream('q', '{"query": "SELECT id, lower(country) AS country, changed FROM people"}');
SELECT run('q');
SELECT * FROM q ORDER BY id;
SELECT incsync_drop_stream('q');
DROP TABLE q;

-- A join, in which the cursor has another name
SELECT define('SELECT p.id, c.column2 AS country, p.changed AS seen FROM people p JOIN countries c ON column1 = country WHERE {incremental_where_cond}',
	'{"upsert_key": "id", "cursor_column": "seen", "deletes": "soft", "chunk_rows": 1}');
SELECT run('q');
DELETE FROM people WHERE id = 1;
UPDATE people SET country = 'SE', changed = '2024-01-05' WHERE id = 3;
SELECT run('q');
SELECT id, country, _incsync_deleted_at IS NOT NULL FROM q ORDER BY id;
SELECT * FROM incsync_verify('q');
SELECT ok, detail FROM incsync_check_cursor('q') WHERE check_name = 'gapless';
SELECT incsync_drop_stream('q');
DROP TABLE q;

-- The range of a computed cursor says nothing of the column with its name
CREATE TABLE sales AS SELECT 10 AS amount, '2024-01-01'::timestamptz + i * interval '1 hour' AS changed FROM generate_series(1, 3) i;
SELECT define($$SELECT date_trunc('day', changed) AS changed, sum(amount) FROM sales WHERE {incremental_where_cond} GROUP BY 1$$, '{"upsert_key": "changed"}');
SELECT run('q');
INSERT INTO sales VALUES (1, '2024-01-01 12:00');
SELECT run('q');
TABLE q;
SELECT incsync_alter_stream('q', '{"query": "SELECT a.changed, b.amount AS sum FROM sales a JOIN sales b USING (changed) WHERE {incremental_where_cond} LIMIT 9"}');
SELECT run('q');
SELECT incsync_drop_stream('q');
DROP TABLE q;

-- The saved cursor is NULL at first
SELECT define('SELECT id, changed FROM people WHERE changed > {incremental_value}');
SELECT incsync_alter_stream('q', jsonb_build_object('query',
	'SELECT id, changed, {incremental_value} AS saved FROM people WHERE changed >= coalesce({incremental_value}, ''-infinity'')'));
SELECT run('q');
INSERT INTO people (id, changed) VALUES (4, '2024-01-06');
SELECT run('q');
SELECT * FROM q ORDER BY id;
SELECT incsync_run('q', overwrite => true);
SELECT incsync_run('q', options => '{"deletes": "hard"}');
SELECT incsync_drop_stream('q');

RESET search_path;
SET client_min_messages = warning;
DROP SCHEMA shaped CASCADE;

-- Dynamic tables as a user meets them.
CREATE SCHEMA dyn;
SET search_path = dyn, public;
SET timezone = 'Europe/Berlin';
CREATE TABLE customers (customer_id int PRIMARY KEY, region text, card json);
CREATE TABLE orders (id int PRIMARY KEY, customer_id int, amount numeric, at timestamptz);
INSERT INTO customers VALUES (1, 'north', '{"a": 1}'), (2, 'south', NULL);
INSERT INTO orders VALUES (1, 1, 10.00, '2024-01-01 23:30+00'), (2, 2, 0.125, '2024-01-01 12:00+00');

SELECT incsync_create_dynamic_table('sales',
	$$SELECT region, at::date AS day, count(*), sum(amount) FROM orders JOIN customers USING (customer_id) GROUP BY 1, 2$$);
SELECT incsync_create_dynamic_table('cards', 'SELECT card, amount FROM orders NATURAL LEFT JOIN customers ORDER BY id');
SELECT incsync_create_dynamic_table('largest', 'SELECT id, amount FROM orders WHERE random() < 1 ORDER BY amount DESC LIMIT 1');

-- The time zone is that of its creation, and a sum loses the scale of a row that is gone.
SET timezone = 'Asia/Tokyo';
INSERT INTO orders VALUES (3, 2, 5, '2024-01-01 22:00+00'), (4, 2, 5, '2024-01-01 22:00+00');
DELETE FROM orders WHERE id = 2;
SELECT source_rows, destination_rows, missing, extra FROM incsync_verify('sales');
SELECT stream, rows_read, rows_inserted, rows_deleted FROM unnest('{sales, cards, largest}'::text[]) name, incsync_run(name);
SELECT stream, refresh FROM incsync.runs WHERE stream IN ('sales', 'cards', 'largest') ORDER BY run_id;
SELECT region, to_char(day, 'YYYY-MM-DD') AS day, count, sum FROM sales ORDER BY 1;
SELECT * FROM cards ORDER BY amount;
SELECT * FROM incsync_preview('largest');
SELECT * FROM incsync_validate('largest');
SELECT line FROM incsync_explain('sales') line LIMIT 2;
UPDATE sales SET count = 9;
SELECT missing, extra, repaired FROM incsync_verify('sales', repair => true);
SELECT missing, extra FROM incsync_verify('sales');

-- A pair of rows that never existed together divides by zero.
SELECT incsync_create_dynamic_table('ratio', 'SELECT 10 / (amount - length(region)) AS r FROM orders NATURAL JOIN customers WHERE id = 1');
UPDATE orders SET amount = 5 WHERE id = 1;
UPDATE customers SET region = 'north-east' WHERE customer_id = 1;
SELECT status FROM incsync_run('ratio');
TABLE ratio;

-- Another query.
SELECT incsync_alter_stream('sales', '{"query": "SELECT region, max(amount) FROM orders NATURAL JOIN customers GROUP BY 1"}');
SELECT * FROM sales ORDER BY 1;

-- What cannot be incremental is named.
CREATE UNLOGGED TABLE scratch (a int);
CREATE FUNCTION refusal(query text) RETURNS text LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
	PERFORM incsync_create_dynamic_table('refused', query, refresh_mode => 'Incremental');
	RAISE 'accepted';
EXCEPTION WHEN OTHERS THEN
	RETURN regexp_replace(SQLERRM, '.*because it has ', '');
END $$;
SELECT refusal(query) FROM (VALUES
	('SELECT random(), current_user, xmin AS x FROM orders TABLESAMPLE system (9) FOR UPDATE'),
	('SELECT ARRAY(SELECT id FROM orders)'), ('SELECT id FROM orders LIMIT (SELECT 1)'),
	('SELECT (SELECT max(amount) FROM customers LIMIT 1) FROM orders'),
	('SELECT * FROM (SELECT id FROM orders ORDER BY amount) o LIMIT 1'),
	('SELECT row_number() OVER () FROM (SELECT id FROM orders ORDER BY amount) o'),
	('SELECT (SELECT rank(1) WITHIN GROUP (ORDER BY customer_id) FROM customers WHERE customer_id = id) FROM orders'),
	('SELECT id FROM orders LEFT JOIN customers c ON EXISTS (SELECT FROM orders o WHERE o.id = orders.id + c.customer_id)'),
	('SELECT count(*) FROM orders GROUP BY CUBE (id, id + 1, id + 2, id + 3, id + 4, id + 5, id + 6)'), ('TABLE scratch'),
	('WITH RECURSIVE r(i) AS (SELECT id FROM orders UNION SELECT i FROM r) TABLE r'), ('SELECT DISTINCT id::bit(3) FROM orders'),
	('SELECT sum(id), sum(amount) FROM orders'), ('DELETE FROM orders'), ('SELECT FROM orders'), ('TABLE nothing'),
	('SELECT region::regclass FROM customers')) q (query);

-- So are the indexes that a refresh lacks.
SELECT incsync_create_dynamic_table('refused', 'SELECT random() FROM orders JOIN customers USING (customer_id)', refresh_mode => 'incremental');
SELECT line FROM incsync_explain('sales') line WHERE line LIKE 'Missing%';
CREATE INDEX ON orders (customer_id, id);
CREATE INDEX ON customers (region);
SELECT line FROM incsync_explain('sales') line WHERE line LIKE 'Missing%';
SELECT incsync_create_dynamic_table('orders', 'SELECT 1 AS one');
SELECT incsync_create_dynamic_table('other', 'SELECT 1 AS one', options => '{"lookback": 1}');
SELECT incsync_create_stream('other', NULL, 'orders', options => '{"auto_overwrite": false}');
SELECT incsync_check_cursor('sales');
SELECT incsync_backfill('sales', 1, 2);

SET client_min_messages = warning;
SELECT count(incsync_drop_stream(name)) FROM incsync.streams WHERE mode = 'dynamic';
DROP SCHEMA dyn CASCADE;

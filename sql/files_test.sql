-- What is refused before any file is touched.
\set SHOW_CONTEXT never
\pset tuples_only on
\pset format unaligned
CREATE TABLE sales (id int PRIMARY KEY, amount numeric, sold date, sold_week int);
CREATE FUNCTION define(destination text, options jsonb DEFAULT '{}') RETURNS void LANGUAGE sql
	RETURN incsync_create_stream('s', NULL, 'sales', destination, 'sold', options => options);

SELECT define('/tmp/x');
SELECT define('file://tmp/x');
SELECT define('file:///');
SELECT define('gs://bucket/x');
SELECT define('s3://key:secret@bucket/x');
SELECT define('s3://bucket/x');
SELECT define('file:///tmp/../x');
SELECT define(E'file:///tmp/a\nb');
SELECT define('file:///tmp/' || repeat('x', 256));
SELECT define('file:///tmp' || repeat('/x', 400));
SELECT define('file:///tmp/{YYYY}');
SELECT define('file:///tmp/y={part_year}');
SELECT define('file:///tmp/{part_year}/{part_year}');
SELECT define('file:///tmp/{part_month}');
SELECT define('file:///tmp/{part_year}/{part_day}');
SELECT define('file:///tmp/{part_year}/{part_week}');
SELECT define('file:///tmp/{part_year}', '{"partition_column": "id"}');
SELECT define('file:///tmp/{part_year}', '{"cursor_column": "xmin"}');
SELECT define('file:///tmp/{part_year}', '{"partition_column": "day", "transform": "SELECT sold + 1 AS day FROM source"}');
SELECT define('file:///tmp/{part_year}', '{"write_mode": "append"}');
SELECT define('file:///tmp/{part_year}', '{"deletes": "soft"}');
SELECT define('file:///tmp/{part_year}', '{"source_table": "public.*"}');
SELECT define('file:///tmp/x', '{"partition_column": "sold"}');
SELECT define('file:///tmp/x', '{"deletes": "hard"}');
SELECT define('file:///tmp/x', '{"write_mode": "scd2"}');
SELECT define('file:///tmp/x', '{"storage": "lake"}');
SELECT define('file:///tmp/x', '{"format": "json"}');
SELECT define('file:///tmp/x', '{"delimiter": ";"}');
SELECT define('file:///tmp/x', '{"format": "csv", "delimiter": "||"}');
SELECT define('file:///tmp/x', '{"format": "csv", "compression": "snappy"}');
SELECT define('file:///tmp/x', '{"file_max_bytes": "a lot"}');
SELECT define('file:///tmp/x', '{"column_types": "string"}');
SELECT define('file:///tmp/x', '{"column_types": {"amount": "decimal"}}');
SELECT define('file:///tmp/x', '{"column_types": {"amout": "double"}}');
SELECT define('copy', '{"format": "csv"}');

-- Storages
SELECT incsync_create_storage('lake', '[]');
SELECT incsync_create_storage('lake', '{"secret_key": "x"}');
SELECT incsync_create_storage('lake', '{"endpoint": "https://user@example.invalid"}');
SELECT incsync_create_storage('lake', '{"endpoint": "ftp://example.invalid"}');
SELECT incsync_create_storage('lake', '{"session_token": "a\r\nHost: b"}');
SELECT incsync_create_storage('lake', '{"region": "a/b"}');
SELECT incsync_create_storage('lake', '{"url_style": "short"}');
SELECT incsync_create_storage('lake', '{"Endpoint": "http://127.0.0.1:1/", "bucket": "mine", "access_key_id": "k", "secret_access_key": "s"}');
SELECT srvoptions, umoptions FROM pg_foreign_server JOIN pg_user_mappings USING (srvname) WHERE srvname = 'lake';
ALTER SERVER lake OPTIONS (secret_access_key 's');
SELECT define('s3://other/x', '{"storage": "lake"}');
SELECT incsync_create_stream('s', 'lake', 'sales');
SELECT incsync_drop_source('lake');

-- Sling files
CREATE FUNCTION import(yaml text) RETURNS TABLE (stream text, sql text) LANGUAGE sql AS 'SELECT stream, sql FROM incsync_import_sling(yaml, true)';
SELECT * FROM import(E'\uFEFF' || replace($$---
Source: LOCAL
target: Lake
hooks: {start: []}
defaults:
  object: ${PREFIX}/{stream_schema}/{stream_table_lower}/{part_year}/{part_month}
  MODE: Incremental
  target_options: &files
    format: parquet
    file_max_rows: 500000
    use_bulk: true
streams:
  public.sales:
    update_key: sold
    primary_key: [id]
    select: [-amount]
    target_options: {compression: snappy, file_max_rows: 0}
  public.*:
    update_key: sold
    target_options:
      <<: *files
      format: csv
      delimiter: "|"
  public.old: {disabled: yes}
  public.people:
    transforms: {email: [hash_md5]}
  Big Sales:
    object: s3://mine/{stream_name}
    mode: snapshot
    sql: |
      select * from sales where amount > {LEAST}
env:
  SLING_STATE: AWS_S3/state
  SLING_THREADS: 4
  PREFIX: tables
  LEAST: 10
$$, E'\n', E'\r\n'));

SELECT * FROM import($$
source: local
target: lake
env: {AREA: north}
defaults: {update_key: sold, object: "{env.AREA}/{stream_schema_upper}/{stream_name_lower}/*.csv.gz"}
streams:
  public."Sales":
    where: "{stream_table}.area = '{env.AREA}' and '{stream_table_upper}' <> '{1}' and {incremental_where_cond}"
  public.ties:
    sql: select {fields}, '{stream_table}' from {stream_table_lower} where {update_key} > COALESCE( {incremental_value}, '2001-01-01') or {incremental_value} < at
    object: ties/part_*.parquet
  public.kept:
    sql: select * from kept where a <> {incremental_value} or b >= {Incremental_Value};
  app.*:
    object: lake/{stream_table_upper}
    primary_key: id
    target_options: {format: iceberg, delete_missing: {type: hard, where: }}
$$);
SELECT incsync_create_catalog('polaris', '{"uri": "http://127.0.0.1:1", "warehouse": "s3://mine/"}');
SELECT sql FROM import('{source: local, target: POLARIS, streams: {app.*: {object: "raw.{stream_table_upper}", update_key: sold, primary_key: id}}}');
SELECT incsync_alter_catalog('polaris', '{"warehouse": "prod"}');
SELECT sql FROM import('{source: local, target: POLARIS, streams: {a: {object: raw.a}}}');
SELECT incsync_drop_catalog('polaris');
SELECT * FROM import('{source: local, target: lake, streams: {a: {object: "{env.HOME}/a"}}}');
SELECT * FROM import('{source: local, target: lake, streams: {a: {object: "a/{YYYY}/b"}}}');
SELECT * FROM import('{source: local, target: lake, streams: {a: {object: "a/{stream_file_name}"}}}');
SELECT * FROM import($${source: local, target: db, streams: {a: {object: b, sql: "select '{run_timestamp}'"}}}$$);
SELECT * FROM import($${source: local, target: db, streams: {a: {object: b, sql: "select {update_key}"}}}$$);
SELECT * FROM import($${source: local, target: db, streams: {a.*: {object: "{stream_table}", where: "t = '{stream_table}'"}}}$$);
SELECT * FROM import($${source: local, target: db, streams: {"a.\"it's\"": {object: b, where: "t = '{stream_table}'"}}}$$);
SELECT * FROM import($${source: local, target: db, streams: {a: {object: b, where: "c > {incremental_value}"}}}$$);
SELECT * FROM import($${source: local, target: db, streams: {a: {object: b, target_options: {delete_missing: {type: hard, where: "c > 5"}}}}}$$);

SELECT * FROM import('replication.yaml');
SELECT * FROM import(E'streams:\n\tpublic.sales:');
SELECT * FROM import(E'streams: {a: , a: }');
SELECT * FROM import(E'streams: {a: *b}');
SELECT * FROM import(E'streams: {a: }\n---\nstreams: {b: }');
SELECT * FROM import('{target: local, streams: {a: }}');
SELECT * FROM import('{source: local, target: local, streams: {a: }}');
SELECT * FROM import('{source: local, target: local, streams: {a: {object: {stream_table}}}}');
SELECT * FROM import('{source: local, target: local, streams: {a: {object: "${HOME}/a"}}}');
SELECT * FROM import('{source: local, target: local, streams: {a: {object: b, mode: merge}}}');
SELECT * FROM import('{source: local, target: pond, streams: {a: {object: b/c}}}');
SELECT * FROM import('{source: local, target: local, streams: {a: {object: a.csv}}}');
SELECT * FROM import('{source: local, target: lake, streams: {a: {object: b/a.jsonl}}}');
SELECT * FROM import('{source: "postgresql://u:secret@h/d", target: db, streams: {a: {object: b}}}');
SELECT * FROM import('{source: local, target: db, defaults: {object: "m.{stream_table}"}, streams: {z.*: , z.a*: {disabled: true}, "*.b": {transforms: [hash_md5]}}}');
SELECT stream, substring(sql FROM 'exclude_tables": "(.*)"}') FROM import($${source: local, target: db, defaults: {object: "m.{stream_table}"},
	streams: {a.t*: , "*.TOP": , "a.*_log": , "?b.*o*": , 'ab."Tor"': , A.Top: , a.t_log: , a.u_log: , ab.top: , b.top: , a.t_*: , "*_log": , tip: , '"a"."t*"': }}$$) WHERE sql LIKE '%exclude%';
SELECT sql FROM import('{source: local, target: local, env: {A: &x first, a: &x second, b: *x}, streams: {s: {Object: "{a}_{B}", <<: {object: hidden, where: "true"}}}}');
SELECT * FROM import(repeat('#', 1048577));
SELECT * FROM import(repeat('[', 500000));
SELECT * FROM import((SELECT string_agg(format('%%TAG !%s! a', n), E'\n') FROM generate_series(1, 60000) n) || E'\n---');
SELECT * FROM import((SELECT E'a0: &a0 x\n' || string_agg(format('a%s: &a%1$s [*a%s, *a%2$s, *a%2$s, *a%2$s]', i, i - 1), E'\n') FROM generate_series(1, 25) i));
SELECT * FROM import((SELECT string_agg(format('k%s: 1', i), E'\n') FROM generate_series(1, 5001) i));

-- Importing again updates the streams, and keeps their checkpoints if it can
INSERT INTO sales VALUES (1, 5, '2024-01-01'), (2, 50, '2024-01-02');
\set yaml '{source: local, target: warehouse, defaults: {object: "{target_schema}.{stream_table}_copy", primary_key: id}, streams: {sales: {update_key: sold %s}}}'
SELECT * FROM incsync_import_sling(format(:'yaml', ', where: amount > 10'), prefix => 'my_');
SELECT rows_inserted FROM incsync_run('my_sales');
SELECT stream FROM incsync_import_sling(format(:'yaml', ', where: amount > 10'), prefix => 'my_');
SELECT sql FROM incsync_import_sling(format(:'yaml', ', target_options: {delete_missing: hard}'), prefix => 'my_');
SELECT rows_inserted FROM incsync_run('my_sales');
SELECT sql FROM incsync_import_sling(format(:'yaml', ', disabled: true'), prefix => 'my_');
SELECT stream, state FROM incsync.status;

-- A later row with the same cursor value arrives, in a table whose name is in lower case
CREATE TABLE "Ties" (id int PRIMARY KEY, c int);
INSERT INTO "Ties" VALUES (1, 5);
SELECT stream FROM incsync_import_sling($${source: local, target: db, streams: {public."Ties": {object: "{stream_table_lower}_copy", primary_key: id, update_key: c,
	sql: "select * from {stream_table} where c > coalesce({incremental_value}, 0)"}}}$$);
SELECT rows_inserted FROM incsync_run('public."Ties"');
INSERT INTO "Ties" VALUES (2, 5);
SELECT rows_inserted FROM incsync_run('public."Ties"');
SELECT incsync_drop_stream('public."Ties"');
DROP TABLE "Ties", ties_copy;

-- The hint for a missing key names the file's setting, and both of its remedies work
CREATE VIEW amounts AS SELECT id, amount FROM sales;
\set yaml '{source: local, target: db, streams: {amounts: {object: amounts_copy, mode: full-refresh %s}}}'
SELECT stream FROM incsync_import_sling(format(:'yaml', ''));
SELECT stream FROM incsync_import_sling(format(:'yaml', ', primary_key: [id]'));
CREATE VIEW twins AS SELECT 'same'::text AS word FROM sales;
SELECT stream FROM incsync_import_sling($${source: local, target: db, streams: {twins: {object: twins_copy, mode: full-refresh, primary_key: [row_id],
	sql: "select row_number() over (order by row(t.*)::text) as row_id, t.* from {stream_table} t"}}}$$);
SELECT name, rows_inserted FROM unnest('{amounts, twins}'::text[]) name, incsync_run(name);
CREATE OR REPLACE VIEW twins AS SELECT 'other'::text AS word;
SELECT rows_updated, rows_deleted FROM incsync_run('twins');
TABLE twins_copy;
SELECT incsync_drop_stream('amounts'), incsync_drop_stream('twins');
DROP VIEW amounts, twins;
DROP TABLE amounts_copy, twins_copy;

SELECT incsync_drop_stream('my_sales'), incsync_drop_storage('lake');
DROP FUNCTION define, import;
DROP TABLE sales, sales_copy;

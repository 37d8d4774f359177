#!/usr/bin/env bash
# Mirrors a database between two throwaway clusters while it is written to, and feeds a dynamic table and a lake.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck source=scripts/sandbox.sh
. scripts/sandbox.sh

create_sandbox
start_cluster source 'wal_level = logical'
source_port=$port
start_cluster destination "shared_preload_libraries = 'incsync'"
destination_port=$port
password=$(random_password)

# show PORT TITLE, with SQL on standard input
show() {
	printf '\n=== %s\n\n' "$2"
	sql "$1" --echo-all -P pager=off -P footer=off -v lake="file://$sandbox/lake/transfers" \
		-v uri="postgresql://owner:$password@127.0.0.1:$source_port/postgres" 2>&1
}

# wait_until CONDITION, at the destination
wait_until() {
	for _ in $(seq 300); do
		[ "$(sql "$destination_port" -Atc "SELECT $1")" != t ] || return 0
		sleep 0.2
	done
	sql "$destination_port" -c 'SELECT stream, state, reason FROM incsync.status' >&2
	return 1
}

sql "$source_port" <<<"CREATE ROLE owner LOGIN REPLICATION PASSWORD '$password'; GRANT CREATE ON DATABASE postgres TO owner;"
show "$source_port" 'The source: a bank whose 10,000 accounts always add up to zero' <<'SQL'
SET ROLE owner;
CREATE SCHEMA bank;
CREATE TYPE bank.region AS ENUM ('north', 'south');
CREATE TABLE bank.accounts (id int PRIMARY KEY, region bank.region NOT NULL, balance bigint NOT NULL DEFAULT 0);
CREATE TABLE bank.transfers (id bigserial PRIMARY KEY, payer int REFERENCES bank.accounts, amount int CHECK (amount > 0));
CREATE INDEX ON bank.transfers (payer);
CREATE VIEW bank.books AS SELECT (SELECT count(*) FROM bank.transfers) AS transfers, sum(balance) AS total FROM bank.accounts;
INSERT INTO bank.accounts SELECT n, (enum_range(NULL::bank.region))[n % 2 + 1] FROM generate_series(1, 10000) n;
SQL

cat >transfer.sql <<'SQL'
\set payer random(1, 10000)
\set payee random(1, 10000)
\set amount random(1, 100)
BEGIN;
UPDATE bank.accounts SET balance = balance - :amount WHERE id = :payer;
UPDATE bank.accounts SET balance = balance + :amount WHERE id = :payee;
INSERT INTO bank.transfers (payer, amount) VALUES (:payer, :amount);
COMMIT;
SQL
pgbench -n -f transfer.sql -R 200 -T 10 -h "$sandbox" -p "$source_port" -U postgres postgres >/dev/null &
writer=$!

show "$destination_port" 'While money moves, three statements mirror it' <<'SQL'
CREATE EXTENSION incsync;
SELECT incsync_create_source('bank', :'uri') \gset
SELECT incsync_create_stream('bank', source => 'bank', source_table => 'bank.*', destination => 'bank.{stream_table}',
    mode => 'log', schedule => 'continuous', options => '{"consistent": true, "copy_schema": "all"}') \gset
SQL
wait_until "consistent_at IS NOT NULL AND NOT EXISTS (SELECT FROM incsync_schema_diff('bank')) FROM incsync.status WHERE stream = 'bank'"

show "$destination_port" 'The schema has come along, and the books balance at every moment' <<'SQL'
\d bank.transfers
TABLE bank.books;
SELECT pg_sleep(1) \gset
TABLE bank.books;
SQL

show "$destination_port" 'A dynamic table keeps the best payers of each region, and a second stream feeds a lake' <<'SQL'
SELECT incsync_create_dynamic_table('best_payers', $$
    SELECT * FROM (
        SELECT region, payer, sum(amount) AS paid, row_number() OVER (PARTITION BY region ORDER BY sum(amount) DESC, payer) AS place
        FROM bank.transfers JOIN bank.accounts ON accounts.id = payer GROUP BY 1, 2) ranked
    WHERE place <= 2$$, refresh_mode => 'incremental') \gset
SELECT incsync_create_stream('lake', source_table => 'bank.transfers', destination => :'lake',
    cursor_column => 'xmin', options => '{"format": "iceberg"}') \gset
SELECT rows_inserted FROM incsync_run('lake');
SQL

wait "$writer"
show "$source_port" 'The writers have stopped' <<<'TABLE bank.books;'
wait_until "transfers = $(sql "$source_port" -Atc 'SELECT transfers FROM bank.books') FROM bank.books"

show "$destination_port" 'The others take only what has changed, and each copy equals its source' <<'SQL'
TABLE bank.books;
SELECT stream, rows_read FROM unnest('{best_payers, lake}'::text[]) name, incsync_run(name);
SELECT * FROM best_payers ORDER BY region, place;
SELECT name, source_rows, missing, extra, different FROM incsync.streams, incsync_verify(name) WHERE NOT is_group ORDER BY 1;
SELECT table_name, metadata_location FROM incsync.iceberg_tables;
SQL

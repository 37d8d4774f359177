#!/usr/bin/env bash
# Syncs a table between two throwaway clusters, changes it, and syncs again.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck source=scripts/sandbox.sh
. scripts/sandbox.sh

create_sandbox
start_cluster source
source_port=$port
start_cluster destination
destination_port=$port
password=$(random_password)

# show PORT TITLE, with SQL on standard input
show() {
	printf '\n=== %s\n\n' "$2"
	sql "$1" --echo-all -P pager=off -v uri="postgresql://reader:$password@127.0.0.1:$source_port/postgres" 2>&1
}

show "$source_port" 'The source: a shop with 100,000 orders' <<'SQL'
CREATE TABLE orders (id bigserial PRIMARY KEY, status text NOT NULL, amount numeric(12,2),
                     updated_at timestamptz NOT NULL DEFAULT now());
CREATE INDEX ON orders (updated_at);
INSERT INTO orders (status, amount, updated_at)
SELECT 'new', n % 5000 / 10.0, now() - n * interval '1 minute' FROM generate_series(1, 100000) n;
SQL
sql "$source_port" <<<"CREATE ROLE reader LOGIN PASSWORD '$password'; GRANT SELECT ON orders TO reader;"

show "$destination_port" 'The destination: define a stream and run it' <<'SQL'
CREATE EXTENSION incsync;
SELECT incsync_create_source('shop', :'uri') \gset
SELECT incsync_create_stream('orders', source => 'shop', source_table => 'public.orders',
                             destination => 'mirror.orders', cursor_column => 'updated_at') \gset
SELECT status, rows_inserted, duration FROM incsync_run('orders');
SQL

show "$source_port" 'The source changes' <<'SQL'
UPDATE orders SET status = 'paid', updated_at = now() WHERE id % 1000 = 0;
INSERT INTO orders (status, amount) VALUES ('new', 12.50), ('new', 99.00);
SELECT status, count(*), sum(amount) FROM orders GROUP BY 1 ORDER BY 1;
SQL

show "$destination_port" 'The next run reads only what changed' <<'SQL'
SELECT status, rows_inserted, rows_updated, duration FROM incsync_run('orders');
SELECT status, count(*), sum(amount) FROM mirror.orders GROUP BY 1 ORDER BY 1;
SELECT run_id, status, rows_read, rows_inserted, rows_updated, checkpoint FROM incsync.runs ORDER BY 1;
SELECT stream, state, lag FROM incsync.status;
SQL

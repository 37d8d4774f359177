#!/usr/bin/env bash
# Runs the benchmarks, each on two throwaway clusters. See docs/benchmarks.md.
# ONLY=speed, shapes, push, quarantine, files, iceberg, dynamic, tpch, groups, mirror, growth or scheduler runs one of them.
# That of TPC-H needs the folder that test/perl/Tpch.pm describes.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck source=scripts/sandbox.sh
. scripts/sandbox.sh

install_missing perl libipc-run-perl
install_file_tools
install_lake_tools
install_postgres
install_missing pgcopydb "postgresql-$(major_version)-mimeo"
project=$PWD
[ -z "${TPCH:-}" ] || TPCH=$(realpath "$TPCH")
create_sandbox

# benchmark NAME SOURCE_SETTING [SETTING_OF_BOTH...]
benchmark() {
	local name=$1 source_setting=$2 source_port cluster
	shift 2
	[ "${ONLY:-$name}" = "$name" ] || return 0

	start_cluster "$name-source" "$@" "$source_setting"
	source_port=$port
	start_cluster "$name-destination" "$@"
	unprivileged perl -I test/perl "test/bench/$name.pl" "$sandbox" "$source_port" "$port" "$(random_password)"
	for cluster in source destination; do
		unprivileged pg_ctl -s -D "$sandbox/$name-$cluster" -m immediate stop
	done
}

# No checkpoint or vacuum may fall into one method's turn; the benchmark runs them between turns.
benchmark speed 'wal_level = logical' 'max_wal_size = 8GB' 'checkpoint_timeout = 1h' 'autovacuum = off' \
	'wal_retrieve_retry_interval = 10ms'
[ -n "${ROWS:-}${ROUNDS:-}" ] || [ "${ONLY:-speed}" != speed ] || cp docs/benchmarks.svg "$project/docs"
benchmark shapes 'autovacuum = off' 'max_wal_size = 8GB' 'checkpoint_timeout = 1h' 'autovacuum = off'
benchmark push 'autovacuum = off' 'max_wal_size = 8GB' 'checkpoint_timeout = 1h' 'autovacuum = off'
benchmark quarantine 'wal_level = logical' 'max_wal_size = 8GB' 'checkpoint_timeout = 1h' 'autovacuum = off'
benchmark files 'autovacuum = off'
benchmark iceberg 'autovacuum = off' 'max_wal_size = 8GB' 'checkpoint_timeout = 1h'
benchmark dynamic 'autovacuum = off' 'autovacuum = off' 'max_wal_size = 8GB'
if [ -n "${TPCH:-}" ]; then
	copy_tpch
	benchmark tpch 'autovacuum = off' 'autovacuum = off' 'max_wal_size = 8GB' 'checkpoint_timeout = 1h' 'shared_buffers = 2GB'
fi
benchmark groups "shared_preload_libraries = 'pg_stat_statements'" "shared_preload_libraries = 'incsync'" 'wal_level = logical' \
	'max_wal_size = 8GB' 'checkpoint_timeout = 1h' 'wal_retrieve_retry_interval = 10ms' 'max_locks_per_transaction = 256'
benchmark mirror 'wal_level = logical' 'max_wal_size = 8GB' 'checkpoint_timeout = 1h' 'autovacuum = off'
benchmark growth 'wal_level = logical' 'autovacuum = off' 'max_wal_size = 8GB'
benchmark scheduler "shared_preload_libraries = ''" "shared_preload_libraries = 'incsync'" \
	'track_commit_timestamp = on'

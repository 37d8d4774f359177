#!/usr/bin/env bash
# Times incsync beside its peers on two throwaway clusters. See docs/benchmarks.md.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck source=scripts/sandbox.sh
. scripts/sandbox.sh

install_missing perl libipc-run-perl
create_sandbox

# No checkpoint or vacuum may fall into one method's turn; the benchmark runs them between turns.
settings=('max_wal_size = 8GB' 'checkpoint_timeout = 1h' 'autovacuum = off')
start_cluster source "${settings[@]}" 'wal_level = logical'
source_port=$port
start_cluster destination "${settings[@]}" 'wal_retrieve_retry_interval = 10ms'

unprivileged perl -I test/perl test/bench/bench.pl "$sandbox" "$source_port" "$port" "$(random_password)"

#!/usr/bin/env bash
# Runs the tests on each version of PostgreSQL, which also syncs with the next and is upgraded from it.
# VERSIONS='15 18' chooses them.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck source=scripts/packages.sh
. scripts/packages.sh

read -r -a versions <<<"${VERSIONS:-15 16 17 18}"
install_postgres
configs=()
for version in "${versions[@]}"; do
	configs+=("$(install_postgres_version "$version")")
done

report=$(mktemp)
trap 'rm -f "$report"' EXIT
status=0
for place in "${!versions[@]}"; do
	echo "PostgreSQL ${versions[place]}"
	PG_CONFIG=${configs[place]} OTHER_PG_CONFIG=${configs[place - 1]} TEST_OUTPUT=$PWD/test-output/${versions[place]} \
		scripts/test.sh | tee -a "$report" || status=1
done

awk -v status="$status" '/^[0-9]+ passed, [0-9]+ failed$/ { passed += $1; failed += $3 }
	END { printf "%d passed, %d failed\n", passed, failed + (status && !failed) }' "$report"
exit "$status"

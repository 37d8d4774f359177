#!/usr/bin/env bash
# Runs make test on each version of PostgreSQL, which also syncs with another and is upgraded from or to it.
# VERSIONS='15 18' chooses them. The tests wait a lot, so two versions run at a time.
# With SHARE=yes, a test that depends little on the version runs on only one of them.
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

reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT

shared=(test/t/{14,155,19,200,210,260,35,4,64,72,810,84,85,86,87,885,89}*.pl)

# The shared tests that are dealt to the other versions.
tests_of_others() {
	local i
	[ -n "${SHARE:-}" ] || return 0
	for i in "${!shared[@]}"; do
		[ $((i % ${#versions[@]})) = "$1" ] || echo "${shared[i]}"
	done
}

test_version() {
	local version=${versions[$1]}
	EXCEPT_TESTS=$(tests_of_others "$1") TEST_JOBS=2 PG_CONFIG=${configs[$1]} OTHER_PG_CONFIG=${configs[$1 - 1]} TEST_OUTPUT=$PWD/test-output/$version \
		make -s test 2>&1 | tee "$reports/$version" | sed -u "s/^/[$version] /" || touch "$reports/$version.failed"
}

for place in "${!versions[@]}"; do
	test_version "$place" &
	[ $((place % 2)) = 0 ] || wait
done
wait

failures=$(find "$reports" -name '*.failed' | wc -l)
awk -v failures="$failures" '/^[0-9]+ passed, [0-9]+ failed$/ { passed += $1; failed += $3 }
	END { printf "%d passed, %d failed\n", passed, (failed > failures ? failed : failures) }' "$reports"/*
[ "$failures" = 0 ]

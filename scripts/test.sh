#!/usr/bin/env bash
# Runs the regression, isolation and TAP tests in a sandbox, and counts them.
# TESTS=test/t/010_cases.pl runs only that TAP file. PAGILA=pagila.sql.gz and TPCH=folder add their tests.
# EXCEPT_TESTS lists TAP files to leave out, one on each line.
# SOURCE_VERSION=13 is the PostgreSQL that the test of random migrations mirrors, and that streams push to.
set -euo pipefail
cd "$(dirname "$0")/.."
project=$PWD
output=${TEST_OUTPUT:-$project/test-output}

# shellcheck source=scripts/sandbox.sh
. scripts/sandbox.sh

# Several versions may be tested at once.
mkdir -p build
exec 8>build/packages.lock
flock 8
install_missing perl libipc-run-perl curl openssl git libnss-wrapper
install_pgbouncer
install_lake_tools || [ -z "${REQUIRE_ALL_TESTS:-}" ]
install_prometheus || [ -z "${REQUIRE_ALL_TESTS:-}" ]
skipped=
if ! install_file_tools; then
	skipped='SKIPPED: the tests of files and S3. They need minio, duckdb and pyarrow, or micromamba to install them.'
	echo "$skipped" >&2
	[ -z "${REQUIRE_ALL_TESTS:-}" ] || exit 1
fi
[ -z "${PAGILA:-}" ] || PAGILA=$(realpath "$PAGILA")
[ -z "${PAGILA_CODE:-}" ] || PAGILA_CODE=$(realpath "$PAGILA_CODE")
[ -z "${TPCH:-}" ] || TPCH=$(realpath "$TPCH")
install_postgres
install_mariadb
if [ -n "${SOURCE_VERSION:-}" ]; then
	SOURCE_BINDIR=$("$(install_postgres_version "$SOURCE_VERSION")" --bindir)
	export SOURCE_BINDIR
fi
exec 8>&-
create_sandbox

tap_files=${TESTS:-$(printf '%s\n' test/t/*.pl | grep -vxF "${EXCEPT_TESTS:-}" | tr '\n' ' ')}

# Building the released versions takes a while, so it is done only for a test that uses them.
# shellcheck disable=SC2086 # It may hold patterns.
if grep -qs RELEASED_BINDIRS $tap_files; then
	cd "$project"
	install_releases
	cd "$sandbox/project"
fi

if [ -n "${PAGILA:-}" ]; then
	install -m 644 "$PAGILA" pagila.sql.gz
	export PAGILA=$PWD/pagila.sql.gz
	[ -n "${TESTS:-}" ] || tap_files+=" test/optional/pagila.pl"
fi

if [ -n "${TPCH:-}" ]; then
	copy_tpch
	[ -n "${TESTS:-}" ] || tap_files+=" test/optional/tpch.pl"
fi

if [ -n "${PAGILA_CODE:-}" ]; then
	install -m 644 "$PAGILA_CODE" pagila-code.sql
	export PAGILA_CODE=$PWD/pagila-code.sql
fi

installcheck() {
	unprivileged make -s installcheck bindir="$bindir" "${make_options[@]}" "$@" 2>&1 | tee -a "$sandbox/report"
}

status=0
if [ -z "${TESTS:-}" ]; then
	start_cluster regression 'fsync = off'
	PGHOST=$sandbox PGPORT=$port PGUSER=postgres installcheck ISOLATION= TAP_TESTS= || status=1
	PGHOST=$sandbox PGPORT=$port PGUSER=postgres installcheck REGRESS= TAP_TESTS= || status=1
fi
installcheck REGRESS= ISOLATION= PROVE_TESTS="$tap_files" || status=1

rm -rf "$output"
mkdir -p "$output"
for evidence in regression.diffs results output_iso tmp_check/log; do
	[ ! -e "$evidence" ] || cp -R "$evidence" "$output"
done

# A test that crashes servers on purpose would not notice one more crash.
if compgen -G "$sandbox/sanitizer.*" >/dev/null || grep -rsa 'runtime error:' "$sandbox/regression/log" tmp_check/log; then
	find "$sandbox" -maxdepth 1 -name 'sanitizer.*' -exec head -n 30 {} +
	status=1
fi

[ -z "$skipped" ] || echo "$skipped"
grep -o 'SKIPPED: .*' "$sandbox/report" | sort -u || true

# pg_regress and prove each have their own way to count.
awk -v status="$status" -v output="${output#"$project"/}" '
	/^test .*\.\.\. ok|^ok [0-9]+ +- / { total++ }
	/^test .*\.\.\. FAILED|^not ok [0-9]+ +- / { total++; failed++ }
	/^Files=.*Tests=/ { split($2, count, /[=,]/); total += count[2] }
	/Wstat: .* Failed: [0-9]+/ { failed += ($NF + 0 > 0 ? $NF + 0 : 1); total += ($NF + 0 == 0) }
	END {
		if (status != 0 && failed == 0) { total++; failed++ }
		if (failed > 0) print "Logs and diffs are in " output "/."
		printf "%d passed, %d failed\n", total - failed, failed
	}' "$sandbox/report"
exit "$status"

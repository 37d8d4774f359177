#!/usr/bin/env bash
# Checks format and types of the C code, and lints it, the scripts and the tests.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck source=scripts/packages.sh
. scripts/packages.sh

install_postgres
install_missing clang-format clang-tidy shellcheck libperl-critic-perl pyflakes3

shopt -s globstar
sources=(src/**/*.c)
flags=(-Isrc -D_GNU_SOURCE '-DINCSYNC_VERSION="0"' -isystem "$("$PG_CONFIG" --includedir-server)"
	-isystem "$("$PG_CONFIG" --includedir)")

# The analyzer follows the paths of a function for this many steps. Its own 225000 would take CI too close to its limit.
analyzer=(-Xclang -analyzer-config -Xclang "max-nodes=${ANALYZER_STEPS:-75000}")

each_source() {
	printf '%s\n' "${sources[@]}" | xargs -P "$(nproc)" -I '{}' "$@"
}

echo layers
scripts/layers.pl
echo clang-format
clang-format --dry-run --Werror "${sources[@]}" src/**/*.h
echo gcc
each_source gcc -fsyntax-only -Wall -Werror -Wmissing-prototypes \
	-Wdeclaration-after-statement -Wshadow=compatible-local -Wvla "${flags[@]}" '{}'
echo clang-tidy
each_source clang-tidy --quiet '{}' -- "${flags[@]}" "${analyzer[@]}" 2>&1 | { grep -v 'warnings generated' || true; }
echo shellcheck
shellcheck -x scripts/*.sh .ci/run
echo perlcritic
perlcritic --quiet test scripts/*.pl
echo pyflakes
pyflakes3 test/python

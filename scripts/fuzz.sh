#!/usr/bin/env bash
# Feeds the parsers mutated input for FUZZ_SECONDS each, under the sanitizers. SEED varies it.
set -euo pipefail

FUZZ_SECONDS=${FUZZ_SECONDS:-60} TESTS=test/t/720_fuzz.pl exec "$(dirname "$0")/sanitize.sh"

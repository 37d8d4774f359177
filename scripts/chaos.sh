#!/usr/bin/env bash
# The long form of the chaos test. FAULTS and SEED vary it.
set -euo pipefail

FAULTS=${FAULTS:-200} TESTS=test/t/190_chaos.pl exec "$(dirname "$0")/test.sh"

#!/usr/bin/env bash
# Runs the tests with incsync built under AddressSanitizer and UBSan.
set -euo pipefail

SANITIZE=address,undefined PG_TEST_TIMEOUT_DEFAULT=600 exec "$(dirname "$0")/test.sh"

#!/usr/bin/env bash
# Formats the C code as make lint wants it.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck source=scripts/packages.sh
. scripts/packages.sh

install_missing clang-format
find src -name '*.[ch]' -exec clang-format -i {} +

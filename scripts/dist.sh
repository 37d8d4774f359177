#!/usr/bin/env bash
# Makes the PGXN archive of the last commit, in dist/.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck source=scripts/packages.sh
. scripts/packages.sh

install_missing git
name=incsync-$(extension_version)
mkdir -p dist
git archive --format zip --prefix "$name/" --output "dist/$name.zip" HEAD
echo "dist/$name.zip"

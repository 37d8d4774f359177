#!/usr/bin/env bash
# Makes a Debian package for the PostgreSQL of PG_CONFIG, in dist/.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck source=scripts/sandbox.sh
. scripts/sandbox.sh

install_postgres
install_missing dpkg-dev
build_extension

package=postgresql-$(major_version)-incsync
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/$package
umask 022

make -s -C "$build" install "${make_options[@]}" DESTDIR="$root" >/dev/null
library=$root$("$PG_CONFIG" --pkglibdir)/incsync.so
strip --strip-unneeded "$library"
install -D -m 644 -t "$root/usr/share/doc/$package" README.md CHANGELOG.md
install -D -m 644 -t "$root/usr/share/doc/$package/docs" docs/*
install -D -m 644 -t "$root/usr/share/doc/$package/monitoring" monitoring/*
install -m 644 LICENSE "$root/usr/share/doc/$package/copyright"

# It wants a source package around it, and warns of the symbols that only the server has.
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O --warnings=0 "$library" 2>/dev/null | sed 's/^shlibs:Depends=//')

mkdir "$root/DEBIAN"
cat >"$root/DEBIAN/control" <<END
Package: $package
Version: $(extension_version)-1
Architecture: $(dpkg --print-architecture)
Maintainer: The incsync contributors
Section: database
Priority: optional
Depends: postgresql-$(major_version), $libraries
Description: incremental sync inside PostgreSQL
 Mirrors tables or whole databases, with their schema, to PostgreSQL,
 Iceberg, Parquet or CSV, and loses no row.
END
mkdir -p dist
dpkg-deb --root-owner-group --build "$root" dist

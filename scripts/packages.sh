# shellcheck shell=bash
# Installs the Debian packages that are missing, and finds pg_config.

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

is_installed() {
	dpkg-query -W -f '${Status}' "$1" 2>/dev/null | grep -q 'ok installed'
}

update_package_lists() {
	[ -n "${lists_updated:-}" ] || as_root apt-get update -qq
	lists_updated=yes
}

# Upgrades nothing that it is asked for, since upgrading a server restarts its clusters.
install_missing() {
	local missing=() package status=0
	local no_cluster=/etc/postgresql-common/createcluster.d/incsync.conf

	if ! command -v apt-get >/dev/null; then
		echo "No apt-get here, so assuming the equivalent of: $*" >&2
		return
	fi
	for package; do is_installed "$package" || missing+=("$package"); done
	[ ${#missing[@]} -gt 0 ] || return 0

	echo "Installing ${missing[*]}" >&2
	update_package_lists

	# A new server package would create and start a cluster that nobody asked for.
	as_root mkdir -p "${no_cluster%/*}"
	echo 'create_main_cluster = false' | as_root tee "$no_cluster" >/dev/null
	as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_MODE=l apt-get install -y -qq \
		--no-install-recommends --no-upgrade "${missing[@]}" >&2 || status=$?
	as_root rm -f "$no_cluster"
	return "$status"
}

# The newest installed server from 15 on, or else the newest that apt offers.
choose_major_version() {
	local major
	major=$(find /usr/lib/postgresql -path '*/bin/postgres' 2>/dev/null |
		cut -d/ -f5 | sort -n | tail -n 1)
	if [ "${major:-0}" -lt 15 ]; then
		update_package_lists >&2
		major=$(apt-cache pkgnames postgresql-server-dev- | grep -oE '[0-9]+$' | sort -n | tail -n 1)
	fi
	if [ "${major:-0}" -lt 15 ]; then
		echo "incsync needs PostgreSQL 15 or later. Add the PostgreSQL apt repository," \
			"or set PG_CONFIG." >&2
		return 1
	fi
	echo "$major"
}

major_version() {
	"$PG_CONFIG" --version | sed -E 's/^[^0-9]*([0-9]+).*/\1/'
}

extension_version() {
	sed -n "s/^default_version = '\(.*\)'/\1/p" incsync.control
}

# Sets PG_CONFIG, unless the user has.
install_postgres() {
	local major
	install_missing gcc make libc6-dev libcurl4-openssl-dev libsnappy-dev libyaml-dev libzstd-dev zlib1g-dev
	if [ -z "${PG_CONFIG:-}" ]; then
		major=$(choose_major_version)
		install_missing "postgresql-$major" "postgresql-server-dev-$major" libpq-dev
		PG_CONFIG=/usr/lib/postgresql/$major/bin/pg_config
	fi
	export PG_CONFIG
}

# The package starts a service, which the tests have no use for.
install_pgbouncer() {
	PATH=$PATH:/usr/sbin
	command -v pgbouncer >/dev/null && return
	install_missing pgbouncer
	[ ! -d /run/systemd/system ] || as_root systemctl disable --now pgbouncer
}

# Their packages would start services, so they are only unpacked. Sets PROMETHEUS_BINDIR.
install_prometheus() {
	local tools=/var/tmp/incsync-tools-$EUID package
	local root=$tools/prometheus
	command -v apt-get >/dev/null && mkdir -p "$tools" && [ -O "$tools" ] || return 1
	if [ ! -e "$root.complete" ]; then
		update_package_lists
		mkdir -p "$root"
		(cd "$root" && apt-get download -qq prometheus prometheus-postgres-exporter) || return 1
		for package in "$root"/*.deb; do dpkg-deb -x "$package" "$root" || return 1; done
		touch "$root.complete"
	fi
	export PROMETHEUS_BINDIR=$root/usr/bin
}

has_file_tools() {
	command -v minio >/dev/null && command -v duckdb >/dev/null &&
		"${PYARROW_PYTHON:-python3}" -c 'import pyarrow' 2>/dev/null
}

# install_from_conda NAME PACKAGE... sets prefix. Any user must be able to run what is there.
install_from_conda() {
	local tools=/var/tmp/incsync-tools-$EUID
	prefix=$tools/$1
	shift
	command -v micromamba >/dev/null && mkdir -p "$tools" && [ -O "$tools" ] || return 1
	[ ! -e "$prefix.complete" ] || return 0
	echo "Installing $* in $prefix" >&2
	rm -rf "$prefix"
	micromamba create -q -y -p "$prefix" -c conda-forge "$@" >&2 && touch "$prefix.complete"
}

# Independent readers and an S3 server, which Debian lacks.
install_file_tools() {
	has_file_tools && return
	install_from_conda env minio-server duckdb-cli pyarrow || return 1
	PATH=$PATH:$prefix/bin
	export PYARROW_PYTHON=$prefix/bin/python3
	has_file_tools
}

# An independent reader of Iceberg tables, and a REST catalog. Sets LAKE_BINDIR.
install_lake_tools() {
	install_from_conda lake pyiceberg pyarrow sqlalchemy psycopg psycopg2 seaweedfs || return 1
	export LAKE_BINDIR=$prefix/bin
}

# Prints the pg_config of a major version: Debian's if apt has it, else that of conda-forge.
install_postgres_version() {
	local debian=/usr/lib/postgresql/$1/bin/pg_config
	if [ ! -e "$debian" ] && ! command -v micromamba >/dev/null; then
		update_package_lists >&2
	fi
	if [ -e "$debian" ] || apt-cache show "postgresql-server-dev-$1" 2>/dev/null | grep -q '^Filename:'; then
		install_missing "postgresql-$1" "postgresql-server-dev-$1" libpq-dev && echo "$debian"
	elif install_from_conda "postgresql-$1" "postgresql=$1" libcurl snappy yaml zlib zstd; then
		# Its headers are for a C library that still has this one.
		[ -e "$prefix/include/xlocale.h" ] || echo '#include <locale.h>' >"$prefix/include/xlocale.h"
		echo "$prefix/bin/pg_config"
	else
		echo "PostgreSQL $1 needs the PostgreSQL apt repository, or micromamba." >&2
		return 1
	fi
}

# The core packages start no service. mysql_fdw opens the client library by its name for linking.
install_mariadb() {
	local major
	major=$(major_version)
	[ "$PG_CONFIG" != "/usr/lib/postgresql/$major/bin/pg_config" ] ||
		install_missing mariadb-server-core mariadb-client-core libmariadb-dev-compat "postgresql-$major-mysql-fdw"
}

# shellcheck shell=bash
# A private copy of PostgreSQL with incsync installed, and throwaway clusters on
# loopback. The system's installation and clusters are never touched.

# shellcheck source=scripts/packages.sh
. scripts/packages.sh

# The goal that started this script must not reach the builds below.
unset MAKEFLAGS MAKELEVEL MFLAGS
unset PGHOST PGHOSTADDR PGPORT PGUSER PGDATABASE PGSERVICE PGOPTIONS PGSSLMODE PGDATA

# PostgreSQL refuses to run as root.
unprivileged() {
	if [ "$(id -u)" = 0 ]; then
		HOME=$sandbox USER=nobody setpriv --reuid=nobody --regid="$(id -g nobody)" \
			--clear-groups "$@"
	else
		"$@"
	fi
}

remove_sandbox() {
	local pid_file
	cd /
	find "$sandbox" -name postmaster.pid | while read -r pid_file; do
		unprivileged pg_ctl -s -D "${pid_file%/*}" -m immediate stop || true
	done || true
	rm -rf "$sandbox"
}

# Sets make_options for a server that was built with another compiler, or without its test modules.
adapt_to_installation() {
	local pgxs modules
	pgxs=$("$PG_CONFIG" --pgxs)
	make_options=(${SANITIZE:+"COPT=-g -fno-omit-frame-pointer -fsanitize=$SANITIZE -fno-sanitize-recover=all"})
	command -v "$("$PG_CONFIG" --cc | cut -d ' ' -f 1)" >/dev/null ||
		make_options+=(CC=gcc "CFLAGS=$("$PG_CONFIG" --cflags | sed 's/-Wmissing-variable-declarations//') -fPIC")
	[ ! -e "${pgxs%/*}/../test/perl/PostgreSQL/Test/Cluster.pm" ] || return 0

	modules=$(find /usr/lib/postgresql -path '*/test/perl/PostgreSQL' | sort | tail -n 1)
	export PERL5LIB=${modules%/*}${PERL5LIB:+:$PERL5LIB}
	[ -z "${sandbox:-}" ] || export TESTDIR=$sandbox/project
	make_options+=(enable_tap_tests=yes PROVE=prove)
}

# Each installation has a folder of its own under build/, with links to the sources. Sets build.
build_extension() {
	adapt_to_installation
	build=$PWD/build/$({ "$PG_CONFIG" && echo "${SANITIZE:-}"; } | cksum | cut -d ' ' -f 1)
	mkdir -p "$build"
	(
		flock 9
		find "$build" -type l -xtype l -delete
		find src sql/*/ -type d -printf "$build/%p\0" | xargs -0 mkdir -p
		find Makefile incsync.control src sql/*/ -type f ! -name '*.o' | while read -r file; do
			[ "$build/$file" -ef "$file" ] || ln -sf "$PWD/$file" "$build/$file"
		done
		make -s -C "$build" -j "$(nproc)" "${make_options[@]}"
	) 9>"$build.lock"
}

# conda writes its prefix into the programs, which then look only there. It leaves room for a longer one: $1.
move_patched_paths() {
	OLD=$(dirname "$("$PG_CONFIG" --bindir)") NEW=$1 perl -0777 -pi -e '
		my $room = length $ENV{NEW};
		s{(\Q$ENV{OLD}\E/(?:share|lib))\0{$room}(?=\0)}{$ENV{NEW}$1}g' "$bindir"/{postgres,initdb,pg_config}
}

# A server finds its libraries and extensions relative to its own executable, so a copy under $1 has its own. Sets bindir.
mirror_installation() {
	local root=$1 directory
	for directory in "$("$PG_CONFIG" --pkglibdir)" "$("$PG_CONFIG" --sharedir)"; do
		mkdir -p "$root$directory"
		cp -Rsn "$directory/." "$root$directory"
	done
	find "$root" -type l -name 'incsync*' -delete
	bindir=$root$("$PG_CONFIG" --bindir)
	mkdir -p "$bindir"
	cp -RL --remove-destination "$("$PG_CONFIG" --bindir)/." "$bindir"
	[[ $("$bindir/pg_config" --sharedir) = "$root"* ]] || move_patched_paths "$root"
}

# The sanitizers' runtime must be loaded before all else, and the server was not linked with it.
# An empty library starts it first of all: started from inside newlocale, it leaves a lock of libc held.
preload_sanitizers() {
	gcc -shared -fsanitize=address -Wl,-z,initfirst -x c /dev/null -o "$sandbox/first.so"
	mv "$bindir/postgres" "$bindir/postgres.real"
	printf '%s\n' '#!/usr/bin/env bash' "export LD_PRELOAD=$(gcc -print-file-name=libasan.so):$sandbox/first.so\${LD_PRELOAD:+:\$LD_PRELOAD}" \
		'export NSS_WRAPPER_DISABLE_DEEPBIND=1' \
		"export ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0:abort_on_error=1:log_path=$sandbox/sanitizer" \
		"export UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1" "exec -a '$bindir/postgres' '$bindir/postgres.real' \"\$@\"" >"$bindir/postgres"
	chmod +x "$bindir/postgres"
}

# Copies PostgreSQL to $1, a folder of the sandbox, and installs there the incsync of the current directory.
install_under() {
	build_extension
	mirror_installation "$1"
	make -s -C "$build" install "${make_options[@]}" DESTDIR="$1" >/dev/null
	[ -z "${SANITIZE:-}" ] || preload_sanitizers
}

create_empty_sandbox() {
	install_postgres
	sandbox=$(mktemp -d "${TMPDIR:-/tmp}/incsync.XXXXXX")
	export LC_ALL=C.UTF-8
	trap remove_sandbox EXIT
	trap 'exit 130' INT TERM
}

# Leaves the shell in a copy of the project, with the private programs first on PATH.
# OTHER_PG_CONFIG adds a second version, for the tests across versions.
create_sandbox() {
	create_empty_sandbox
	if [ "${OTHER_PG_CONFIG:-$PG_CONFIG}" != "$PG_CONFIG" ]; then
		(PG_CONFIG=$OTHER_PG_CONFIG install_under "$sandbox")
		OTHER_BINDIR=$sandbox$("$OTHER_PG_CONFIG" --bindir)
		export OTHER_BINDIR
	fi
	install_under "$sandbox"
	PATH=$bindir:$PATH

	mkdir "$sandbox/project"
	cp -a Makefile META.json incsync.control README.md CHANGELOG.md LICENSE docs expected monitoring sql test "$sandbox/project"
	[ "$(id -u)" != 0 ] || chown -Rh nobody "$sandbox"
	cd "$sandbox/project" || return
}

# To the current directory, where the servers' user can read it.
copy_tpch() {
	install -d tpch
	install -m 644 "$TPCH"/* tpch
	export TPCH=$PWD/tpch
}

# unpack_commit COMMIT FOLDER, unless the folder is there. Fails without the history that has it.
unpack_commit() (
	flock 9
	[ ! -d "$2" ] || exit 0
	git cat-file -e "$1^{commit}" && rm -rf "$2.part" && mkdir "$2.part" &&
		git archive "$1" | tar -x -C "$2.part" && mv "$2.part" "$2"
) 9>build/releases.lock

# Gives each version in test/releases.txt an installation of its own, which a test may change.
# Call it in the checkout. Sets RELEASED_BINDIRS, with a line of version and bindir for each.
install_releases() {
	local releases release version commit
	mapfile -t releases < <(grep '^[0-9]' test/releases.txt)
	export RELEASED_BINDIRS=
	for release in "${releases[@]}"; do
		read -r version commit <<<"$release"
		unpack_commit "$commit" "build/release-$commit" || continue
		(
			cd "build/release-$commit" || exit
			# 0.1.0 lacks an include on PostgreSQL 18, which newer compilers take for an error.
			PG_CFLAGS=-Wno-implicit-function-declaration install_under "$sandbox/release-$version"
		)
		[ "$(id -u)" != 0 ] || chown -Rh nobody "$sandbox/release-$version"
		RELEASED_BINDIRS+="$version $sandbox/release-$version$("$PG_CONFIG" --bindir)"$'\n'
	done
}

# start_cluster NAME [SETTING...] sets port. Only this user can reach the socket
# directory, and TCP needs a password.
start_cluster() {
	local data=$sandbox/$1
	shift
	unprivileged initdb -D "$data" -U postgres --auth-local=trust --auth-host=scram-sha-256 \
		-E UTF8 --no-sync >/dev/null
	printf '%s\n' "listen_addresses = '127.0.0.1'" "unix_socket_directories = '$sandbox'" "$@" \
		>>"$data/postgresql.conf"

	for _ in 1 2 3 4 5; do
		port=$((20000 + RANDOM % 10000))
		unprivileged pg_ctl -s -D "$data" -l "$data/log" -o "-p $port" start && return
	done
	cat "$data/log" >&2
	return 1
}

# sql PORT [PSQL ARGUMENT...]
sql() {
	psql -X -q -v ON_ERROR_STOP=1 -h "$sandbox" -U postgres -p "$@"
}

random_password() {
	od -An -N12 -tx1 /dev/urandom | tr -d ' \n'
}

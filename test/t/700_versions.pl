# Versions of the extension and of PostgreSQL. OTHER_BINDIR has the programs of a second one.
use strict;
use warnings;

use File::Basename qw(dirname);
use IncsyncTest ':all';
use JSON::PP;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use UpgradeTest qw(extension_objects);

my @settings  = ('wal_level = logical', 'max_wal_senders = 4', 'fsync = off');
my $node      = start_node('own', @settings);
my ($version) = slurp_file('incsync.control') =~ /default_version = '(.*)'/;
my $scripts   = sql($node, "SELECT setting || '/extension' FROM pg_config WHERE name = 'SHAREDIR'");
my $script    = slurp_file("$scripts/incsync--$version.sql");

my $meta = decode_json(slurp_file('META.json'));
is("@{[ $meta->{version}, $meta->{provides}{incsync}{version} ]}", "$version $version", 'META.json has the version');
ok(-e $meta->{provides}{incsync}{$_}, "and its $_ exists") for qw(file docfile);

sub definitions
{
	my ($database, $commands) = @_;
	sql($node, "CREATE DATABASE $database");
	sql($node, $commands, database => $database);
	return extension_objects($node, $database);
}

sub install_as
{
	my ($old, $text) = @_;
	unlink "$scripts/incsync--$old.sql";
	append_to_file("$scripts/incsync--$old.sql", $text =~ s/^SELECT incsync.require_library.*//mr);
}

subtest 'an updated install equals a fresh one' => sub {
	plan skip_all => 'the extension directory is not writable' unless -w $scripts;
	my $fresh = definitions('fresh', 'CREATE EXTENSION incsync');

	# A made-up version shows that the comparison can tell. 705_upgrade.pl applies it to the released ones.
	my ($index) = $script =~ /^(CREATE INDEX runs_stream_idx.*)/m;
	my %updates = (whole => $index, lacking => '');
	for my $old (sort keys %updates)
	{
		install_as($old, $script =~ s/\Q$index//r);
		append_to_file("$scripts/incsync--$old--$version.sql", $updates{$old});
		is(definitions($old, "CREATE EXTENSION incsync VERSION '$old'; ALTER EXTENSION incsync UPDATE") eq $fresh, $old eq 'whole', "an update that is $old");
	}

	sql($node, "CREATE EXTENSION incsync VERSION 'whole'");
	like((try_sql($node, 'TABLE incsync.status; SELECT incsync_run_all()'))[1], qr/library has version \Q$version\E, but the extension has version whole.*UPDATE/s, 'the library refuses another script');
	sql($node, 'ALTER EXTENSION incsync UPDATE; SELECT incsync_run_all(); DROP EXTENSION incsync');
	append_to_file("$scripts/incsync--later.sql", $script =~ s/require_library\('\Q$version\E'/require_library('later'/r);
	like((try_sql($node, "CREATE EXTENSION incsync VERSION 'later'"))[1], qr/has version later.*Restart/s, 'and the script another library');
	unlink glob "$scripts/incsync--{whole,lacking,later}*.sql";
};

my $other = PostgreSQL::Test::Cluster->new('other', $ENV{OTHER_BINDIR} ? (install_path => dirname($ENV{OTHER_BINDIR})) : ());
$other->init(extra => [qw(--encoding=UTF8 --locale=C)]);
$other->append_conf('postgresql.conf', join "\n", "timezone = 'UTC'", @settings);
$other->start;
note 'with PostgreSQL ' . $other->pg_version;

my $table = "CREATE SCHEMA src; CREATE SCHEMA dst; CREATE TYPE src.mood AS ENUM ('ok');
	CREATE TABLE src.t (id int PRIMARY KEY, c timestamptz NOT NULL DEFAULT now(), twice int GENERATED ALWAYS AS (id * 2) STORED, n numeric DEFAULT 1.50, doc jsonb DEFAULT '{\"a\": [1]}',
		span interval DEFAULT '1 year 2 seconds', tags text[] DEFAULT '{é,NULL}', during tstzmultirange DEFAULT '{[2024-01-01,)}', mood src.mood DEFAULT 'ok');
	INSERT INTO src.t SELECT generate_series(1, 100)";
my %streams = (by_time => '"deletes": "hard"', by_xmin => '"deletes": "hard", "cursor_column": "xmin"', by_log => '"mode": "log"');
my $round   = 0;

sub follows
{
	my ($source, $destination, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$round++;
	sql($source, "UPDATE src.t SET n = n + 1, c = now() WHERE id = 50; DELETE FROM src.t WHERE id = $round");
	sql($destination, 'SELECT incsync_run_all(raise_on_error => true)');
	same_rows($source, 'src.t', $destination, "dst.$_", "$name: $_") for sort keys %streams;
	is(verify($destination, 'by_time'), '0|0|0|0', "$name: verify");
}

sql($_, "CREATE EXTENSION incsync; $table") for $node, $other;
for my $pair ([ $node, $other ], [ $other, $node ])
{
	my ($source, $destination) = @$pair;
	sql($destination, "SELECT incsync_create_source('remote', \$\$@{[ $source->connstr('postgres') ]}\$\$)");
	create_stream($destination, "'remote'", $_, "options => '{\"source_table\": \"src.t\", $streams{$_}}'") for keys %streams;
	sql($destination, 'SELECT incsync_run_all(raise_on_error => true)');
	follows($source, $destination, 'from ' . $source->pg_version . ' to ' . $destination->pg_version);
}

subtest 'pg_upgrade' => sub {
	my ($old, $source, $prefix) = $other->pg_version <= $node->pg_version ? ($other, $node, undef) : ($node, $other, dirname($ENV{OTHER_BINDIR}));
	my $state = join '', map { "SELECT t::text FROM incsync.$_ t ORDER BY 1;" } qw(streams checkpoints runs schedules slots dynamic_tables released);
	sql($source, 'SELECT incsync_drop_stream(name) FROM incsync.streams');
	sql($old, "SELECT incsync_schedule('by_time', '1 hour'); SELECT incsync_create_dynamic_table('dst.total', 'SELECT sum(n) FROM dst.by_time');
		SELECT format('DROP DATABASE %I', datname) FROM pg_database WHERE oid > 16383 \\gexec");
	my $before = sql($old, $state);
	my $new    = PostgreSQL::Test::Cluster->new('upgraded', $prefix ? (install_path => $prefix) : ());
	my ($old_bin, $new_bin) = map { sql($_, "SELECT setting FROM pg_config WHERE name = 'BINDIR'") } $old, $source;
	$new->init(extra => [ qw(--encoding=UTF8 --locale=C), sql($old, 'SHOW data_checksums') eq 'off' && $new->pg_version >= 18 ? '--no-data-checksums' : () ]);
	$new->append_conf('postgresql.conf', join "\n", "timezone = 'UTC'", "shared_preload_libraries = 'incsync'");

	# PostgreSQL 15.20 keeps a version in each column's options, which 18.6 and others that are older than it refuse.
	my $versioned = "FROM pg_attribute WHERE attoptions::text LIKE '{pg_attver=%'";
	sql($old, "UPDATE pg_attribute SET attoptions = NULL WHERE ctid IN (SELECT ctid $versioned)") unless sql($source, "SELECT count(*) $versioned");
	$old->stop;
	command_ok([ "$new_bin/pg_upgrade", '--no-sync', '-d', $old->data_dir, '-D', $new->data_dir, '-b', $old_bin, '-B', $new_bin, '-s', $new->host, '-p', $old->port, '-P', $new->port ], 'succeeds')
	  or diag map { substr slurp_file($_), -600 } glob $new->data_dir . '/pg_upgrade_output.d/*/log/*dump*.log';
	$new->start;
	is(sql($new, $state), $before, 'keeps all state');
	is(sql($new, "SELECT state, next_run_at > now() FROM incsync.status WHERE stream = 'by_time'"), 'ok|t', 'and the schedule');

	sql($new, "SELECT incsync_alter_stream(stream, jsonb_build_object('slot', slot)) FROM incsync.slots");
	follows($source, $new, 'afterwards');
	is(sql($new, "SELECT bool_and(cursor_from IS NOT NULL) FROM (SELECT DISTINCT ON (stream) * FROM incsync.runs WHERE stream LIKE 'by%' ORDER BY stream, run_id DESC) r"), 't', 'from the checkpoints');
	same_rows($source, '(SELECT sum(n) FROM src.t)', $new, 'dst.total', 'and so does a dynamic table');
};

done_testing();

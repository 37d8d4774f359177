# Mirrors of whole schemas, with pg_dump as the judge of whether they are faithful.
package MirrorTest;

use strict;
use warnings;

use Exporter 'import';
use IncsyncTest qw(sql try_sql while_pushing);
use PostgreSQL::Test::Utils;
use Test::More;

our @EXPORT_OK   = qw(mirror_between mirror_case mirror_case_anywhere create_mirror run_mirror load_every_kind schema_dump same_schema same_contents differences cutover);
our %EXPORT_TAGS = (all => \@EXPORT_OK);

my %modes = (xmin => "cursor_column => 'xmin'", full => "mode => 'full'", log => "mode => 'log'");
my ($source, $destination);

# The destination must have the source as "remote".
sub mirror_between
{
	my (@nodes) = @_;
	($source, $destination) = @nodes;
	sql($_, 'CREATE ROLE reader; CREATE ROLE "Other Role"') for @nodes;
	return @nodes;
}

# It starts without streams, and with no schema but public. One that dies fails, and the others still run.
sub mirror_case
{
	my ($name, $test) = @_;
	sql($destination, 'SELECT incsync_drop_stream(name) FROM incsync.streams WHERE group_id IS NULL');
	sql($_, q{SELECT format('DROP SCHEMA %I CASCADE', nspname) FROM pg_namespace WHERE nspname !~ '^(pg_|public$|information_schema$|incsync$)' \gexec})
	  for $source, $destination;
	subtest $name => sub { eval { $test->(); 1 } or fail("it died: $@") };
}

# Then also with a destination server.
sub mirror_case_anywhere
{
	my ($name, $test) = @_;
	mirror_case($name, $test);
	while_pushing(sub { mirror_case("$name, pushed", $test) });
}

# The group "m", by default of app.* into app, with all of its schema and with deletes. Returns the messages.
sub create_mirror
{
	my (%given) = @_;
	my %options = (copy_schema => '"all"', deletes => '"hard"', max_delete_fraction => 1, %{ $given{options} // {} });
	my $json    = join ', ', map { qq{"$_": $options{$_}} } grep { defined $options{$_} } sort keys %options;
	my (undef, $err) = try_sql($destination, "SELECT incsync_create_stream('m', @{[ $given{source} // q{'remote'} ]}, '@{[ $given{from} // 'app.*' ]}',
		'@{[ $given{to} // 'app.{stream_table}' ]}', $modes{ $given{mode} // 'xmin' }, options => '{$json}')");
	die $err if $err =~ /ERROR/;
	return $err;
}

# Returns the messages.
sub run_mirror
{
	my ($out, $err) = try_sql($destination, "SELECT status FROM incsync_run('m')");
	die "the mirror did not run: $err" unless $out eq 'succeeded';
	return $err;
}

sub load_every_kind
{
	sql($_, 'CREATE EXTENSION IF NOT EXISTS btree_gist; CREATE EXTENSION IF NOT EXISTS citext') for $source, $destination;
	sql($source, slurp_file('test/data/every_kind.sql'));
}

sub pg_dump
{
	my ($connection, @schemas) = @_;
	IPC::Run::run([ $destination->installed_command('pg_dump'), qw(--schema-only --no-owner --no-publications), (map { "--schema=$_" } @schemas), $connection ],
		'>', \my $dump) or die 'pg_dump failed';
	return $dump;
}

# Each version prints a view in its own way, so across versions both dumps are restored and made again.
# PostgreSQL 18 names each NOT NULL, and cannot rename a partition's.
sub reprint
{
	my ($dump, @schemas) = @_;
	sql($destination, 'DROP DATABASE IF EXISTS reprint; CREATE DATABASE reprint');
	sql($destination, "CREATE EXTENSION btree_gist; CREATE EXTENSION citext;\n" . $dump =~ s{^CREATE SCHEMA public;}{}mr, database => 'reprint');
	return pg_dump($destination->connstr('reprint'), @schemas) =~ s/ CONSTRAINT (\w+|"[^"]+")(?= NOT NULL)//gr;
}

# As a sorted list of statements, by the destination's pg_dump.
sub schema_dump
{
	my ($node, @schemas) = @_;
	my $dump = pg_dump($node->connstr('postgres'), @schemas);
	$dump = reprint($dump, @schemas) if $source->pg_version->major ne $destination->pg_version->major;
	$dump =~ s/^(--|\\).*\n//mg;
	return [ sort grep { /\S/ && !/incsync/ } map { s/^\s+|\s+$//gr } split /(?<=;)\n\n/, $dump ];
}

sub same_schema
{
	my ($name, @schemas) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my ($there, $here) = map { schema_dump($_, @schemas ? @schemas : qw(app shared)) } $source, $destination;
	my %surplus;
	$surplus{$_}++ for @$there;
	$surplus{$_}-- for @$here;
	die 'the source has no table, so comparing it proves nothing' unless grep { /^CREATE TABLE/ } @$there;
	return is(join("\n", map { ($surplus{$_} > 0 ? 'source: ' : 'copy: ') . $_ } grep { $surplus{$_} } sort keys %surplus), '', "$name: pg_dump is the same");
}

# The rows of each table, partition, view and materialized view, with the columns by name.
# A view may aggregate a list in any order, so the items of one are sorted. Compiling these queries would take longer than running them.
sub contents_of
{
	my ($node, $schema) = @_;
	my $items = q{SELECT string_agg(item, ' ' ORDER BY item COLLATE "C") FROM jsonb_each_text(to_jsonb(t)), regexp_split_to_table(value, '[,:] ') part, concat(key, '=', part) item};
	return sql($node, qq{SET jit = off; SELECT format('SELECT %L, count(*), md5(string_agg(r, '''' ORDER BY r COLLATE "C")) FROM ONLY %s t, LATERAL (%s) s(r)', relname, oid::regclass,
			CASE relkind WHEN 'r' THEN 'SELECT to_jsonb(t)::text' ELSE \$\$$items\$\$ END)
		FROM pg_class WHERE relnamespace = '$schema'::regnamespace AND relkind IN ('r', 'v', 'm') AND relispopulated AND relname <> '_incsync_positions' ORDER BY relname \\gexec});
}

sub same_contents
{
	my ($name, $schema, $copy) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is(contents_of($destination, $copy // $schema // 'app'), contents_of($source, $schema // 'app'), "$name: each table and view has the same rows");
}

# Lines of "change kind object".
sub differences
{
	my ($condition, $stream) = @_;
	return sql($destination, "SELECT concat_ws(' ', change, kind, object) COLLATE \"C\" FROM incsync_schema_diff('@{[ $stream // 'm' ]}') WHERE @{[ $condition // 'true' ]} ORDER BY 1");
}

# The last step, as "step|ok|detail".
sub cutover
{
	my ($arguments) = @_;
	return (split /^(?=\w+\|[tf]\|)/m, sql($destination, "SELECT * FROM incsync_cutover('m', @{[ $arguments // 'timeout => 0' ]})"))[-1];
}

1;

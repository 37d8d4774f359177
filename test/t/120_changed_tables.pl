# A source or destination that is no longer what the checkpoint describes is noticed; upkeep is not.
use strict;
use warnings;

use IncsyncTest ':all';
use Test::More;

my ($source, $dst) = start_pair('wal_level = replica', 'max_wal_senders = 4');
my $create  = 'CREATE TABLE src.t (c serial PRIMARY KEY, v text)';
my $reloads = qr/SELECT incsync_run\('t', overwrite => true\);/;

sub fill
{
	my ($count, $text) = @_;
	return "INSERT INTO src.t (v) SELECT '$text' FROM generate_series(1, $count)";
}

sub start_synced
{
	my ($src, $from, $more) = @_;
	sql($dst, "SELECT incsync_drop_stream('t', true); DROP TABLE IF EXISTS dst.t");
	sql($src, "DROP TABLE IF EXISTS src.t; $create;" . fill(50, 'first') . ';' . fill(50, 'second'));
	create_stream($dst, $from, 't', $more);
	run_stream($dst, 't');
}

sub point_at
{
	my ($node) = @_;
	sql($dst, "SELECT incsync_alter_source('remote', \$\$@{[ $node->connstr('postgres') ]}\$\$)");
}

# The hint's command must be all that it takes.
sub is_reported
{
	my ($src, $level, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $before = rows_of($dst, 'dst.t');
	my ($command) = (try_sql($dst, "SELECT incsync_run('t')"))[1] =~ /$level: .*source table src.t.*($reloads)/s;
	ok($command, "$name: $level") or return;
	is(rows_of($dst, 'dst.t'), $before, 'which changes no row') if $level eq 'ERROR';
	sql($dst, $command);
	sql($src, fill(1, 'later'));
	unlike(run_stream($dst, 't'), qr/WARNING/, 'and ends with its command');
	same_rows($src, 'src.t', $dst, 'dst.t', 'after which all is equal');
}

sub is_quiet
{
	my ($src, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	unlike(run_stream($dst, 't'), qr/WARNING/, "$name is no alarm");
	sql($src, fill(1, 'later'));
	like(run_stream($dst, 't'), qr/^[^\n]* [12] read, 1 inserted/, 'and the stream goes on');
}

with_sources 'a source that starts anew' => sub {
	my ($src, $from) = @_;
	for my $case (
		[ 'ERROR',   "DROP TABLE src.t; $create" ],
		[ 'ERROR',   "DROP TABLE src.t; $create;" . fill(150, 'other') ],
		[ 'WARNING', "DROP TABLE src.t; $create;" . fill(50, 'first') . ';' . fill(50, 'second') ],
		[ 'ERROR',   'TRUNCATE src.t RESTART IDENTITY;' . fill(10, 'first') ],
		[ 'ERROR',   'TRUNCATE src.t RESTART IDENTITY;' . fill(100, 'other') ],
		[ 'WARNING', 'DELETE FROM src.t; ALTER SEQUENCE src.t_c_seq RESTART;' . fill(10, 'first') ],
		[ 'WARNING', 'DELETE FROM src.t; ALTER SEQUENCE src.t_c_seq RESTART;' . fill(150, 'other') ],
		[ 'WARNING', "DELETE FROM src.t WHERE c > 90; SELECT setval('src.t_c_seq', 90);" . fill(3, 'other') ])
	{
		start_synced($src, $from);
		sql($src, $case->[1]);
		is_reported($src, @$case);
	}

	for my $case ([ 'ERROR', 3 ], [ 'WARNING', 120 ])
	{
		start_synced($src, $from);
		sql($src, 'ALTER TABLE src.t ADD at timestamptz DEFAULT now()');
		sql($dst, q{SELECT incsync_alter_stream('t', '{"cursor_column": "at"}')});
		run_stream($dst, 't');
		sql($src, 'TRUNCATE src.t RESTART IDENTITY;' . fill($case->[1], 'other'));
		is_reported($src, $case->[0], 'with a newer time on each reused id');
	}

	start_synced($src, $from);
	sql($dst, "SELECT incsync_reset('t', 95)");
	sql($src, 'TRUNCATE src.t RESTART IDENTITY;' . fill(10, 'other'));
	is_reported($src, 'ERROR', 'after a reset that only goes back');

	start_synced($src, $from, "cursor_column => 'xmin'");
	sql($src, 'TRUNCATE src.t RESTART IDENTITY;' . fill(10, 'other'));
	is_reported($src, 'WARNING', 'under xmin');

	start_synced($src, $from);
	sql($dst, "SELECT incsync_reset('t')");
	run_stream($dst, 't', '"max_run_rows": 40');
	sql($src, 'TRUNCATE src.t RESTART IDENTITY;' . fill(10, 'other'));
	is_reported($src, 'WARNING', 'in the middle of a first copy');
};

with_sources 'upkeep' => sub {
	my ($src, $from) = @_;
	my $delete_newest = 'DELETE FROM src.t WHERE c = (SELECT max(c) FROM src.t)';
	start_synced($src, $from);
	for my $upkeep ('VACUUM FULL src.t', $delete_newest, "$delete_newest; DELETE FROM src.t WHERE c < 9; VACUUM FULL src.t",
		'ALTER TABLE src.t ALTER c TYPE bigint', 'DELETE FROM src.t')
	{
		sql($src, $upkeep);
		is_quiet($src, $upkeep);
	}
	$src->stop('immediate');
	$src->start;
	is_quiet($src, 'a crash');
	sql($dst, 'VACUUM FULL dst.t');
	is_quiet($src, 'VACUUM FULL of the destination');

	start_synced($src, $from);
	sql($dst, "UPDATE dst.t SET v = 'as a trigger might'");
	sql($src, 'VACUUM FULL src.t');
	is_quiet($src, 'VACUUM FULL where values differ anyway');

	start_synced($src, $from);
	sql($src, "$delete_newest; ALTER TABLE src.t ALTER c TYPE bigint");
	like(run_stream($dst, 't'), qr/99 read, 0 inserted, 0 updated/, 'a rewrite without the newest row is no error');

	start_synced($src, $from);
	like((try_sql($dst, "TRUNCATE dst.t; SELECT incsync_reset('t', 95)"))[1], qr/WARNING: .*will skip rows below 95/, 'a reset warns of an emptied destination');
	run_stream($dst, 't');
	sql($src, 'VACUUM FULL src.t');
	is_quiet($src, 'VACUUM FULL after a reset that skipped rows');
};

with_sources 'partitions' => sub {
	my ($src, $from) = @_;
	sql($src, "$create PARTITION BY RANGE (c); CREATE TABLE src.a PARTITION OF src.t FOR VALUES FROM (1) TO (50);
		CREATE TABLE src.b PARTITION OF src.t FOR VALUES FROM (50) TO (500);" . fill(100, 'first'));
	create_stream($dst, $from, 't');
	run_stream($dst, 't');
	sql($src, 'TRUNCATE src.a; CREATE TABLE src.c PARTITION OF src.t FOR VALUES FROM (500) TO (900)');
	is_quiet($src, 'truncating an old one and adding a new one');
	my $session = begin_session($src, 'SELECT txid_current()');
	run_stream($dst, 't');
	sql($src, "CREATE TABLE src.old (LIKE src.t); INSERT INTO src.old VALUES (-5, 'old'); ALTER TABLE src.t ATTACH PARTITION src.old DEFAULT");
	like(run_stream($dst, 't'), qr/WARNING: .*gained a partition/, 'attaching one with old rows is reported');
	is(sql($dst, 'SELECT v FROM dst.t WHERE c = -5'), 'old', 'and they arrive');
	$session->();

	sql($dst, q{TRUNCATE dst.t; SELECT incsync_alter_stream('t', '{"cursor_column": "xmin"}')});
	run_stream($dst, 't', '"max_run_rows": 5');
	sql($src, 'ALTER TABLE src.t DETACH PARTITION src.b');
	run_stream($dst, 't');
	sql($src, 'ALTER TABLE src.t ATTACH PARTITION src.b FOR VALUES FROM (50) TO (500)');
	run_stream($dst, 't');
	same_rows($src, 'src.t', $dst, 'dst.t', 'so do those of one that was away for part of a pass');
};

with_sources 'a child that was away with its parent' => sub {
	my ($src, $from) = @_;
	my $columns = '(id int NOT NULL, c int)';
	for my $case (
		[ "$columns PARTITION BY RANGE (id); CREATE TABLE src.mid PARTITION OF src.t DEFAULT PARTITION BY RANGE (id); CREATE TABLE src.leaf PARTITION OF src.mid DEFAULT",
			'src.t DETACH PARTITION src.mid', 'src.t ATTACH PARTITION src.mid DEFAULT' ],
		[ "$columns; CREATE TABLE src.mid () INHERITS (src.t); CREATE TABLE src.leaf () INHERITS (src.mid)", 'src.mid NO INHERIT src.t', 'src.mid INHERIT src.t' ])
	{
		my ($definition, $leave, $return) = @$case;
		sql($src, "CREATE TABLE src.t $definition; INSERT INTO src.leaf VALUES (1, 10)");
		create_stream($dst, $from, 't', "upsert_key => 'id'");
		run_stream($dst, 't');
		sql($src, "ALTER TABLE $leave; INSERT INTO src.leaf VALUES (2, 5); ALTER TABLE $return");
		like(run_stream($dst, 't'), qr/WARNING: .*gained a partition/, "$return is reported");
		same_rows($src, 'src.t', $dst, 'dst.t', 'and its old rows arrive');
		sql($dst, "SELECT incsync_drop_stream('t'); DROP TABLE dst.t");
		sql($src, 'DROP TABLE src.t CASCADE');
	}
};

with_sources 'a destination that lost its rows' => sub {
	my ($src, $from) = @_;
	my $crash = sub { $dst->stop('immediate'); $dst->start };
	my $refill = sub { sql($dst, "INSERT INTO dst.t VALUES (7, 'first')") };
	for my $case (
		[ 'TRUNCATE',                 sub { sql($dst, 'TRUNCATE dst.t') } ],
		[ 'TRUNCATE and an insert',   sub { sql($dst, 'TRUNCATE dst.t'); $refill->() } ],
		[ 'a crash',                  $crash ],
		[ 'a crash and an insert',    sub { $crash->(); $refill->() } ])
	{
		start_synced($src, $from);
		sql($dst, 'ALTER TABLE dst.t SET UNLOGGED');
		unlike(run_stream($dst, 't'), qr/WARNING/, 'SET UNLOGGED loses none');
		$case->[1]->();
		like(run_stream($dst, 't'), qr/WARNING: .*destination dst.t was/, "$case->[0] is reported");
		same_rows($src, 'src.t', $dst, 'dst.t', 'and mended');
	}

	sql($dst, "SELECT incsync_reset('t')");
	run_stream($dst, 't', '"max_run_rows": 40');
	sql($dst, 'TRUNCATE dst.t');
	like(run_stream($dst, 't'), qr/WARNING: .*was emptied/, 'also in the middle of a first copy');
	same_rows($src, 'src.t', $dst, 'dst.t', 'which starts over');
};

subtest 'another database' => sub {
	start_synced($source, "'remote'");
	sql($source, 'CREATE DATABASE other');
	sql($source, "CREATE SCHEMA src; $create;" . fill(120, 'other'), database => 'other');
	sql($dst, "SELECT incsync_alter_source('remote', 'dbname=other')");
	run_fails($dst, 't', qr/another database.*lacks 0 and has 99 with other values/s, 'is refused');
	point_at($source);
	is_quiet($source, 'pointing back');
};

for my $case ([ 'ERROR', 'SELECT' ], [ 'ERROR', 'SELECT txid_current();' x 20 . fill(5, 'other') ], [ 'WARNING', 'SELECT txid_current();' x 20 . fill(90, 'other') ])
{
	subtest 'a restored backup' => sub {
		my $name = 'restored' . Test::More->builder->parent->current_test;
		start_synced($source, "'remote'");
		$source->backup($name);
		sql($source, fill(50, 'third'));
		run_stream($dst, 't');

		my $restored = PostgreSQL::Test::Cluster->new($name);
		$restored->init_from_backup($source, $name);
		$restored->start;
		sql($restored, $case->[1]);
		point_at($restored);
		is_reported($restored, $case->[0], 'however far it has gone on');
		point_at($source);
		$restored->stop;
	};
}

subtest 'a failover' => sub {
	start_synced($source, "'remote'");
	my $standby = start_standby($source, 'standby');
	sql($source, 'DELETE FROM src.t WHERE c < 9');
	my $session = begin_session($source, fill(1, 'late'));
	sql($source, fill(1, 'early'));
	run_stream($dst, 't');
	$session->();
	$source->wait_for_catchup($standby);
	$source->stop;
	$standby->promote;
	point_at($standby);
	is_quiet($standby, 'one that loses nothing');
	same_rows($standby, 'src.t', $dst, '(SELECT * FROM dst.t WHERE c >= 9)', 'with the row that committed late');
};

done_testing();

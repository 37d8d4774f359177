# A role can neither take nor wait in line for the locks of another role's stream.
use strict;
use warnings;

use IncsyncTest ':all';
use LogTest ':all';
use Test::More;

my ($src, $dst) = start_log_pair();

sql($src, 'CREATE TABLE t AS SELECT generate_series(1, 3000) AS id; ALTER TABLE t ADD PRIMARY KEY (id); ANALYZE t');
sql($dst, 'CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN; CREATE SCHEMA AUTHORIZATION alice; CREATE SCHEMA AUTHORIZATION bob;
	GRANT USAGE ON SCHEMA incsync TO alice, bob; GRANT USAGE ON FOREIGN DATA WRAPPER incsync TO alice, bob');

sub create_source
{
	my ($role, $name, $node) = @_;
	sql($dst, "SELECT incsync_create_source('$name', \$\$@{[ $node->connstr('postgres') ]} user=@{[ sql($node, 'SELECT user') ]}\$\$)", user => $role);
	sql($dst, "ALTER USER MAPPING FOR $role SERVER $name OPTIONS (password_required 'false')");
}

create_source('alice', 'her_source', $src);
sql($dst, q{SELECT incsync_create_stream('hers', 'her_source', 't', mode => 'log', options => '{"parallel": 2, "chunk_rows": 500}')}, user => 'alice');

sub begin_as_bob
{
	my ($sql) = @_;
	return begin_session($dst, "SET SESSION AUTHORIZATION bob; SET client_min_messages = error; $sql");
}

# Any wait for a lock of bob's would last until the lock_timeout.
sub can_run
{
	my ($stream, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my ($status, $messages) = try_sql($dst, "SET lock_timeout = '5s'; SELECT status FROM incsync_run('$stream', overwrite => true)", user => 'alice');
	is($status, 'succeeded', $name) or diag $messages;
}

subtest 'pg_advisory_lock, with the keys of the locks that a run holds' => sub {
	my $let_rows_in = begin_session($dst, 'INSERT INTO alice.hers VALUES (5), (2995)');
	my $run         = start_in_background($dst, "SELECT incsync_run('hers')");
	wait_for($dst, "count(*) = 2 FROM pg_stat_activity WHERE wait_event = 'transactionid'");
	my $keys = sql($dst, "SELECT string_agg(DISTINCT format('(%s, %s)', classid::int, objid::int), ', ') FROM pg_locks WHERE locktype = 'advisory' AND objsubid > 2");
	my $take = "SELECT bool_and(pg_try_advisory_xact_lock(a, b) AND pg_try_advisory_xact_lock(a::bigint << 32 | b & 4294967295)) FROM (VALUES $keys) k (a, b)";
	is(sql($dst, $take, user => 'bob'), 't', 'gets other locks than those');
	my $commit = begin_as_bob($take);
	$let_rows_in->('DELETE FROM alice.hers');
	like(($run->())[1], qr/3000 read/, 'which keep neither that run from ending');
	can_run('hers', 'nor the next from running');
	$commit->();
};

subtest 'every function that takes a name, and every view' => sub {
	my %values = (text => q{'SELECT 1'}, jsonb => q{'{}'}, anycompatible => 1);
	my @queries = map { "* FROM $_" } split /\n/, sql($dst, "SELECT oid::regclass FROM pg_class WHERE relnamespace = 'incsync'::regnamespace AND relkind IN ('r', 'v')");
	for my $function (split /\n/, sql($dst, "SELECT proname, proargnames[1], oidvectortypes(proargtypes), pronargs - pronargdefaults FROM pg_proc
		WHERE proname LIKE 'incsync\\_%' AND proargnames[1] IN ('stream', 'name', 'source', 'pattern')"))
	{
		my ($name, $argument, $types, $required) = split /\|/, $function;
		my @rest = @values{ (split /, /, $types)[ 1 .. $required - 1 ] };
		push @queries, map { "$name(" . join(', ', "'$_'", @rest) . ')' } qw(hers her_source), $argument eq 'pattern' ? '*' : ();
	}
	push @queries, map({ "incsync.$_()" } qw(agenda slot_states active_runs)), "incsync_drop_source('her_source', cascade => true)", "incsync_is_destination('incsync.streams')";
	my $calls = join '', map { "DO \$\$BEGIN PERFORM $_; EXCEPTION WHEN OTHERS THEN END\$\$;" } @queries;

	my $commit = begin_as_bob($calls);
	is(sql($dst, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objsubid > 2 AND objid = (SELECT id FROM incsync.streams WHERE name = 'hers')"),
		0, 'leaves no lock of her stream in an open transaction');
	can_run('hers', 'so it runs meanwhile');
	$commit->();

	$commit = begin_session($dst, q{SELECT incsync_alter_stream('hers', '{"retries": 1}')});
	my $raising_waits = $calls =~ s/EXCEPTION/EXCEPTION WHEN lock_not_available THEN RAISE; /gr;
	unlike((try_sql($dst, "SET lock_timeout = '5s'; BEGIN; $raising_waits", user => 'bob'))[1], qr/ERROR/, 'and none waits in line while her stream is locked');
	$commit->();
};

# The lock of a slot has a hash of names for its key, and anyone can choose names.
subtest 'a slot with the same name, at a source whose name has the same hash' => sub {
	my ($hers, $his) = split /\|/, sql($dst, "SELECT min(name), max(name) FROM generate_series(1, 200000) n, concat('source_', n) name GROUP BY hashtext(name) HAVING count(*) > 1 LIMIT 1");
	create_source('alice', $hers, $src);
	create_source('bob',   $his,  $dst);
	sql($dst, 'CREATE TABLE public.t (id int PRIMARY KEY)');
	for my $case ([ 'alice', $hers ], [ 'bob', $his ])
	{
		my ($role, $source) = @$case;
		sql($dst, "SELECT incsync_create_stream('of_$role', '$source', 'public.t', mode => 'log', options => '{\"slot\": \"same\"}'); SELECT incsync_run('of_$role')", user => $role);
	}
	my $commit = begin_as_bob("SELECT incsync_drop_stream('of_bob')");
	can_run('of_alice', 'has a lock of its own');
	$commit->();
};

done_testing();

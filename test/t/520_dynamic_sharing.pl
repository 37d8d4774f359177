# Dynamic tables of one source share its trigger and its log, and each has its own position there.
use strict;
use warnings;

use IncsyncTest ':all';
use Test::More;

my $node = start_node('sharing', 'max_worker_processes = 16', 'fsync = off');
sql($node, q{CREATE EXTENSION incsync; CREATE ROLE analyst LOGIN; GRANT USAGE ON SCHEMA incsync TO analyst;
	CREATE FUNCTION gated(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN 100 / n; END'});

sub create { return "SELECT incsync_create_dynamic_table('s.$_[0]', '$_[1]', refresh_mode => 'incremental');\n" }

sub begin_case
{
	my (%queries) = @_;
	sql($node, "SELECT incsync_drop_stream(name) FROM incsync.streams; DROP SCHEMA IF EXISTS s CASCADE; CREATE SCHEMA s;
		CREATE TABLE s.t AS SELECT i id, i % 3 k, i v, 'x' note FROM generate_series(1, 20) i;" . join '', map { create($_, $queries{$_}) } sort keys %queries);
}

# Triggers, logs and the numbers of the logged columns.
sub capture
{
	return sql($node, "SELECT (SELECT count(*) FROM pg_trigger WHERE tgname LIKE 'incsync%'), (SELECT count(*) FROM pg_class WHERE relname ~ '^dynamic_log_\\d+\$'),
		(SELECT string_agg(a::text, '' ORDER BY a) FROM incsync.change_logs, unnest(attributes) a)");
}

sub log_rows { return sql($node, 'SELECT count(*) FROM incsync.dynamic_log_' . sql($node, "SELECT 's.t'::regclass::oid")) }

# It is off at other times, since a refresh leaves a log as it is while the scheduler is trimming it.
sub run_scheduler_until
{
	my ($condition) = @_;
	$node->append_conf('postgresql.conf', "shared_preload_libraries = 'incsync'");
	$node->restart;
	wait_for($node, $condition);
	$node->adjust_conf('postgresql.conf', 'shared_preload_libraries', undef);
	$node->restart;
}

# How it was refreshed, the changes that it read, and the rows that then differ from its query.
sub refresh
{
	my ($name) = @_;
	run_stream($node, "s.$name");
	return sql($node, "SELECT refresh, rows_read, missing + extra FROM incsync.runs, incsync_verify('s.$name') WHERE stream = 's.$name' ORDER BY run_id DESC LIMIT 1");
}

my %pair = (sums => 'SELECT k, sum(v) FROM s.t GROUP BY k', notes => 'SELECT id, note FROM s.t');

subtest 'each reads at its own pace' => sub {
	begin_case(%pair);
	is(capture(), '1|1|1234', 'one trigger and one log have the columns of both');
	sql($node, "UPDATE s.t SET v = 0 WHERE id = 1; UPDATE s.t SET note = 'y' WHERE id < 3");
	is(refresh('sums'), 'incremental|2|0', 'one takes the changes of its own columns');
	is(refresh('sums'), 'incremental|0|0', 'once');
	is(log_rows(),      3,                 'and leaves them for the other');
	is(refresh('notes'), 'incremental|4|0', 'which takes its own');
	is(log_rows(),       0,                 'and deletes them');

	my $late = begin_session($node, 'DELETE FROM s.t WHERE id = 5');
	sql($node, 'DELETE FROM s.t WHERE id = 6');
	refresh($_) for keys %pair;
	$late->();
	sql($node, "BEGIN; DELETE FROM s.t WHERE id = 7; SELECT incsync_run('s.sums'); SAVEPOINT a; DELETE FROM s.t WHERE id = 8; COMMIT");
	is(refresh('sums'),  'incremental|1|0', 'what a transaction writes after its own refresh comes next time');
	is(refresh('notes'), 'incremental|3|0', 'and so does a late commit');
};

subtest 'one that falls behind' => sub {
	begin_case(%pair);
	sql($node, "SELECT incsync_alter_stream('s.notes', '{\"max_pending_changes\": 10}'); UPDATE s.t SET v = v + 1, note = 'z'; SELECT incsync_pause('s.notes')");
	run_scheduler_until("why_rebuild IS NOT NULL FROM incsync.dynamic_tables WHERE stream = 's.notes'");
	is(refresh('sums'), 'incremental|40|0', 'does not cost the other its changes');
	is(log_rows(),      0,                  'nor keep them');
	is(refresh('notes'), 'rebuild|20|0', 'and rebuilds');

	sql($node, 'INSERT INTO s.t SELECT i, 1, 1 FROM generate_series(100, 12000) i');
	like(refresh($_), qr/^rebuild.*0$/, "a spike reaches $_") for sort keys %pair;
	is(log_rows(), 0, 'and is gone');
};

subtest 'a disabled trigger' => sub {
	begin_case(%pair);
	sql($node, 'ALTER TABLE s.t DISABLE TRIGGER ALL; DELETE FROM s.t WHERE id = 1');
	like(refresh($_), qr/^rebuild.*0$/, "is noticed by $_, whichever mends it") for sort keys %pair;
};

subtest 'dropping' => sub {
	begin_case(%pair, ids => 'SELECT id FROM s.t');
	sql($node, 'DELETE FROM s.t WHERE id = 1; DROP TABLE s.notes');
	is(capture(), '1|1|123', 'DROP TABLE takes the columns that only it has read');
	sql($node, "SELECT incsync_drop_stream('s.ids'); ALTER TABLE s.t DROP id, ALTER note TYPE varchar");
	is(refresh('sums'), 'incremental|1|0', 'the last goes on, whatever happens to those');
	sql($node, 'DROP TABLE s.sums');
	is(capture(), '0|0|', 'and takes the rest along');

	begin_case(%pair);
	my $first  = begin_session($node, "SELECT incsync_drop_stream('s.sums')");
	my $second = start_in_background($node, "SELECT incsync_drop_stream('s.notes')");
	wait_for($node, 'EXISTS (SELECT FROM pg_locks WHERE NOT granted)');
	$_->() for $first, $second;
	is(capture(), '0|0|', 'so do the last two at once');

	begin_case(%pair);
	sql($node, q(SELECT incsync_alter_stream(name, '{"refresh_mode": "full"}') FROM incsync.streams));
	is(capture(), '0|0|', 'mode full needs none of it');
};

subtest 'other owners' => sub {
	begin_case(%pair);
	sql($node, 'GRANT ALL ON SCHEMA s TO analyst; GRANT SELECT, TRIGGER ON s.t TO analyst');
	sql($node, create('theirs', 'SELECT max(v) FROM s.t'), user => 'analyst');
	sql($node, 'UPDATE s.t SET v = 99 WHERE id = 1');
	is(capture() . ' ' . refresh('theirs'), '1|1|1234 incremental|2|0', 'share too');
};

subtest 'while a new one is filled' => sub {
	for my $case ([ 'the first', () ], [ 'one that needs more columns', notes => $pair{notes} ], [ 'one that needs none', %pair ])
	{
		my ($name, %others) = @$case;
		begin_case(%others);
		my $open_gate = begin_session($node, 'SELECT pg_advisory_xact_lock(1)');
		my $filled    = start_in_background($node, create('slow', 'SELECT k, sum(gated(v)) FROM s.t GROUP BY k'));
		wait_for($node, "EXISTS (SELECT FROM pg_locks WHERE objid = 1 AND objsubid = 1 AND NOT granted)");
		is((try_sql($node, 'SET lock_timeout = 2000; UPDATE s.t SET v = 50 WHERE id = 1'))[1], '', "$name lets writers go on");
		refresh($_) for keys %others;
		$_->() for $open_gate, $filled;
		is(refresh('slow'), 'incremental|2|0', 'and gets their changes, though others have applied them');
	}
};

subtest 'a creation that fails' => sub {
	begin_case();
	like((try_sql($node, create('d', 'SELECT gated(k) FROM s.t')))[1], qr/division by zero/, 'at its rows');
	is(capture(), '0|0|', 'leaves nothing');
	sql($node, "BEGIN; @{[ create('d', 'TABLE s.t') ]} ROLLBACK");
	is(capture(), '0|0|', 'nor does a rollback');

	sql($node, 'CREATE FUNCTION s.then_write() RETURNS void LANGUAGE sql AS $$ UPDATE s.t SET v = 1 $$');
	sql($node, "SELECT s.then_write(), incsync_create_dynamic_table('s.d', 'SELECT sum(v) FROM s.t')");
	is(refresh('d'), 'incremental|0|0', 'a statement that has written to the source does not wait for itself');

	begin_case();
	try_sql($node, "SELECT incsync_create_dynamic_table('s.d', 'TABLE s.t'), 1 / (random() * 0)::int");
	is(sql($node, "BEGIN; LOCK s.t; DELETE FROM s.t; SELECT coalesce(sum(pg_relation_size(oid)), 0) FROM pg_class WHERE relname ~ '^dynamic_log_\\d+\$'; COMMIT"), 0, 'what a later error leaves logs nothing');
	sql($node, "SELECT incsync_create_stream('wake', NULL, 's.t', 's.u', mode => 'full', options => '{\"upsert_key\": \"id\"}')");
	run_scheduler_until('NOT EXISTS (SELECT FROM incsync.change_logs)');
	is(capture(), '0|0|', 'and the scheduler removes it');
};

done_testing();

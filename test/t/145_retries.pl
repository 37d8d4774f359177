# Errors that share a SQLSTATE, of which some are retried and others not, and some are a cancel and others a failure.
use strict;
use warnings;

use IncsyncTest ':all';
use LogTest ':all';
use Test::More;

my ($src, $dst) = start_log_pair();
my $table = 'CREATE TABLE src.t (id int PRIMARY KEY, c serial, v int); INSERT INTO src.t (id, v) VALUES (1, 1), (2, 2)';

sub start_run
{
	my ($stream) = @_;
	return start_in_background($dst, "SELECT status FROM incsync_run('$stream')");
}

sub succeeds_after_retry
{
	my ($run, $error, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my ($status, $messages) = $run->();
	like("$messages$status", qr/retrying after: $error.*retry 1 of 3.*\nsucceeded\z/s, $name);
}

subtest 'a current row of a history that another transaction changes' => sub {
	begin_case($table);
	create_stream($dst, "'remote'", 't', q{options => '{"write_mode": "scd2"}'});
	run_stream($dst, 't');
	sql($src, 'UPDATE src.t SET v = 20, c = DEFAULT WHERE id = 2');
	my $commit = begin_session($dst, 'UPDATE dst.t SET v = 0 WHERE id = 2');
	my $run    = start_run('t');
	wait_for($dst, "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'transactionid')");
	$commit->();
	succeeds_after_retry($run, 'another transaction changed a current row', 'is read again');
	is(sql($dst, 'SELECT v, _incsync_valid_to IS NULL FROM dst.t WHERE id = 2 ORDER BY _incsync_valid_from'), "0|f\n20|t", 'and its period is closed once');
};

subtest 'a partition that is attached during a refresh' => sub {
	my $totals = 'SELECT id % 2 AS k, sum(id) FROM src.p GROUP BY 1';
	begin_case('SELECT');
	sql($dst, "CREATE TABLE src.p (id int) PARTITION BY LIST (id); CREATE TABLE src.p1 PARTITION OF src.p FOR VALUES IN (1, 2);
		CREATE TABLE src.p2 AS SELECT 3 AS id; SELECT incsync_create_dynamic_table('dst.d', '$totals'); INSERT INTO src.p VALUES (1), (2)");
	my ($reached, $open) = gate_on_table($dst, 'dst.d', 'true');
	my $run = start_run('dst.d');
	$reached->();
	sql($dst, 'ALTER TABLE src.p ATTACH PARTITION src.p2 DEFAULT');
	$open->();
	succeeds_after_retry($run, 'the partitions of a source changed', 'makes it start again');
	same_rows($dst, "($totals)", $dst, 'dst.d', 'and has its rows counted');
};

sub wait_until_slot_waits
{
	wait_for($src, "EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'walsender' AND pg_blocking_pids(pid) <> '{}')");
}

subtest 'a column that is added while a slot is created' => sub {
	begin_case($table);
	create_log_stream('s');
	my $commit = begin_session($src, 'SELECT pg_current_xact_id()');
	my $run    = start_run('s');
	wait_until_slot_waits();
	$commit->('ALTER TABLE src.t ADD added int DEFAULT 7');
	succeeds_after_retry($run, 'source table src.t was altered as the run began', 'makes the copy start again');
	same_rows($src, 'src.t', $dst, 'dst.s', 'with that column');
};

# A new slot waits for the open transactions twice. Its snapshot does not see one that begins during the second wait.
subtest "a table that is rewritten after its slot's snapshot" => sub {
	begin_case($table);
	create_log_stream('s');
	my $commit_first = begin_session($src, 'SELECT pg_current_xact_id()');
	my $run          = start_run('s');
	wait_until_slot_waits();
	my $commit_second = begin_session($src, 'SELECT pg_current_xact_id()');
	$commit_first->();
	wait_until_slot_waits();
	my $commit_rewrite = begin_session($src, 'ALTER TABLE src.t ALTER v TYPE int USING v + 1');
	$commit_second->();
	wait_for($src, "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'relation')");
	$commit_rewrite->();
	succeeds_after_retry($run, 'source table src.t was altered as the run began', 'makes the copy start again');
	same_rows($src, 'src.t', $dst, 'dst.s', 'with the new values');
};

subtest 'a slot that stays in use' => sub {
	begin_case("$table; CREATE PUBLICATION p FOR TABLE src.t; SELECT pg_create_logical_replication_slot('busy', 'pgoutput')");
	create_log_stream('s', '"slot": "busy", "publication": "p"');
	my $reader = IPC::Run::start([ qw(pg_recvlogical --start --no-loop -S busy -o proto_version=1 -o publication_names=p -f - -d), $src->connstr('postgres') ], '>&', '/dev/null');
	wait_for($src, "active FROM pg_replication_slots WHERE slot_name = 'busy'");
	my $offset = -s $dst->logfile;
	my $run    = start_run('s');
	$dst->wait_for_log(qr/"busy" is in use/, $offset);
	$reader->signal('KILL');
	$reader->finish;
	succeeds_after_retry($run, 'replication slot "busy" is in use', 'is tried again');
	same_rows($src, 'src.t', $dst, 'dst.s', 'and read once it is free');
};

subtest "a trigger's error with the SQLSTATE of one of those" => sub {
	begin_case($table);
	create_stream($dst, "'remote'", 't');
	sql($dst, "CREATE SEQUENCE dst.calls; CREATE FUNCTION dst.refuse() RETURNS trigger LANGUAGE plpgsql AS
		\$\$BEGIN PERFORM nextval('dst.calls'); RAISE 'refused' USING ERRCODE = TG_ARGV[0]; END\$\$");
	for my $sqlstate (qw(40001 55006))
	{
		sql($dst, "ALTER SEQUENCE dst.calls RESTART; CREATE OR REPLACE TRIGGER refuse BEFORE INSERT ON dst.t FOR EACH ROW EXECUTE FUNCTION dst.refuse('$sqlstate')");
		try_sql($dst, "SELECT incsync_run('t')");
		is(sql($dst, 'SELECT status, error_code, last_value FROM incsync.runs, dst.calls ORDER BY run_id DESC LIMIT 1'), "failed|$sqlstate|1", "$sqlstate fails the run at the first try");
	}
};

# Both have the SQLSTATE of a cancel, which would end incsync_run_all.
for my $case (
	[ "the source's statement_timeout", '"source": "impatient"', 'statement timeout.*HINT: +Lower chunk_rows, or raise the statement_timeout' ],
	[ "the stream's timeout",           '"timeout": "200ms"',    'exceeded its timeout' ])
{
	my ($name, $options, $error) = @$case;
	subtest $name => sub {
		begin_case("$table; CREATE TABLE src.locked (LIKE src.t INCLUDING ALL)");
		sql($dst, "SELECT incsync_drop_source('impatient', true), incsync_create_source('impatient', \$\$@{[ $src->connstr('postgres') ]}\$\$)");
		create_stream($dst, "'remote'", 'locked', "options => '{$options}'");
		create_stream($dst, "'remote'", 't');
		sql($dst, "SELECT incsync_alter_source('impatient', 'options=-cstatement_timeout=200')");
		my $unlock = begin_session($src, 'LOCK src.locked');

		for my $way ([ 'in workers', '%s' ], [ 'in a transaction', 'BEGIN; %s; COMMIT' ])
		{
			my ($results, $messages) = try_sql($dst, sprintf $way->[1], 'SELECT stream, status FROM incsync_run_all()');
			is($results, "locked|failed\nt|succeeded", "does not keep incsync_run_all from the next stream, $way->[0]");
			like($messages, qr/WARNING: +stream "locked" failed: .*$error/s, 'is reported');
			unlike($messages, qr/retry/, 'is not retried');
			is(sql($dst, "SELECT status, error_code FROM incsync.runs WHERE stream = 'locked' ORDER BY run_id DESC LIMIT 1"), 'failed|57014', 'and is recorded as a failure');
		}
		$unlock->();
	};
}

subtest 'a cancel' => sub {
	my $unlock = begin_session($src, 'LOCK src.locked');
	sql($dst, "SELECT incsync_alter_stream('locked', '{\"timeout\": null}')");
	my $runs_before = sql($dst, 'SELECT max(run_id) FROM incsync.runs');
	my $run         = start_in_background($dst, 'SELECT incsync_run_all()');
	wait_for($src, 'EXISTS (SELECT FROM pg_locks WHERE NOT granted)');
	sql($dst, "SELECT incsync_cancel('locked')");
	like(($run->())[1], qr/ERROR: +canceling statement due to user request/, 'does end incsync_run_all');
	is(sql($dst, "SELECT stream, status FROM incsync.runs WHERE run_id > $runs_before"), 'locked|cancelled', 'before the next stream');
	$unlock->();
};

done_testing();

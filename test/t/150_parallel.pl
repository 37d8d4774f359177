# Passes that are cut into ranges, and the round trips of one that has nothing to do.
use strict;
use warnings;

use FileTest qw(duckdb has_duckdb new_folder same_as_source);
use IncsyncTest ':all';
use PostgreSQL::Test::Utils;
use Proxy;
use Test::More;

my ($src, $dst) = start_pair('wal_level = logical', 'max_wal_senders = 4', 'max_worker_processes = 6', 'fsync = off');
my $parallel = '"parallel": 3, "chunk_rows": 100';
my $helpers  = "FROM pg_stat_activity WHERE backend_type = 'incsync helper'";

sub create_table
{
	my ($node, $key) = @_;
	sql($node, "CREATE TABLE src.t AS SELECT @{[ $key // 'n' ]} AS id, n AS v, timestamptz '2024-01-01' + n % 97 * interval '1 day' AS c FROM generate_series(1, 3000) n;
		ALTER TABLE src.t ADD PRIMARY KEY (id); @{[ $key ? '' : 'ANALYZE src.t' ]}");
}

# A session that keeps one row from being inserted, until the function that it returns is called.
sub block_row
{
	my ($id) = @_;
	my $finish = begin_session($dst, "INSERT INTO dst.t (id) VALUES ($id)");
	return sub { $finish->("DELETE FROM dst.t WHERE id = $id") };
}

with_sources 'a first copy and a backlog' => sub {
	my ($node, $source) = @_;
	create_table($node, 'md5(n::text)');
	create_stream($dst, $source, 't', "options => '{$parallel}'");
	like(run_stream($dst, 't'), qr/3 ranges with up to 3 workers/, 'a table without statistics is cut');
	sql($node, 'UPDATE src.t SET v = -v, c = now() WHERE v % 2 = 0; ANALYZE src.t');
	like(run_stream($dst, 't'), qr/3 ranges.*1500 updated/s, 'and so are many changes');
	sql($node, 'UPDATE src.t SET v = 0, c = now() WHERE v = 1; DELETE FROM src.t WHERE v = 3');
	like(sql($dst, "SELECT rows_read, rows_updated, rows_deleted FROM incsync_run('t', overwrite => true)"), qr/^2999\|1\|1$/, 'the counts are those of all workers');
	unlike(run_stream($dst, 't'), qr/ranges/, 'a small run stays whole');
	same_rows($node, 'src.t', $dst, 'dst.t', 'all rows arrive');

	sql($dst, "SELECT incsync_reset('t'); CREATE UNIQUE INDEX ON dst.t (v)");
	unlike(run_stream($dst, 't'), qr/ranges/, 'so does one whose rows must come in order');
};

subtest 'many changes are cut by a sample of pages' => sub {
	sql($src, "CREATE TABLE src.large AS SELECT n AS id, 0 AS c FROM generate_series(1, 200000) n; ALTER TABLE src.large ADD PRIMARY KEY (id); ANALYZE src.large");
	create_stream($dst, "'remote'", 'large', q{options => '{"parallel": 2}'});
	run_stream($dst, 'large');
	sql($src, 'UPDATE src.large SET c = 1');
	like(run_stream($dst, 'large'), qr/2 ranges.*200000 updated/s, 'into ranges that have all of them');
	sql($src, 'UPDATE src.large SET c = 2 WHERE id % 30 = 0');
	unlike(run_stream($dst, 'large'), qr/ranges/, 'and fewer are not');
};

with_sources 'faults' => sub {
	my ($node, $source) = @_;
	create_table($node);
	create_stream($dst, $source, 't', "options => '{$parallel}'");
	my @release = map { block_row($_) } 750, 1750, 2750;
	my $finish  = start_in_background($dst, "SELECT incsync_run('t')");
	wait_for($dst, "count(*) = 3 FROM pg_stat_activity WHERE wait_event = 'transactionid'");
	sql($dst, "SELECT incsync_cancel('t')");
	$finish->();
	is(sql($dst, "SELECT count(*) $helpers"), 0, 'a cancel ends the helpers too');
	is(sql($dst, 'SELECT count(*), count(resume_position) FROM incsync.ranges WHERE NOT done'), '3|3', 'each range has its position');
	my $copied = sql($dst, 'SELECT count(*) FROM dst.t');
	is(sql($dst, 'SELECT rows_inserted FROM incsync.runs'), $copied, 'and the record has its rows');

	$finish = start_in_background($dst, "SELECT rows_read FROM incsync_run('t')");
	wait_for($dst, "count(*) = 3 AND (SELECT count(*) $helpers) = 2 FROM pg_stat_activity WHERE wait_event = 'transactionid'");
	sql($dst, "SELECT pg_terminate_backend(pid, 10000) $helpers");
	$_->() for @release;
	is(($finish->())[0], 3000 - $copied, 'the leader resumes the ranges of helpers that die');
	same_rows($node, 'src.t', $dst, 'dst.t', 'with no row lost');

	sql($dst, "TRUNCATE dst.t; ALTER TABLE dst.t ADD CONSTRAINT fussy CHECK (id <> 2700)");
	run_fails($dst, 't', 'fussy.*' . row_named(2700), "a helper's error becomes the run's");
	sql($dst, "ALTER TABLE dst.t DROP CONSTRAINT fussy; BEGIN; SELECT incsync_run('t'); COMMIT");
	same_rows($node, 'src.t', $dst, 'dst.t', 'a run without helpers finishes the ranges');
};

# The leader waits in the first range until a helper has met the row. A table with a trigger would get no helpers.
subtest 'a constraint that calls pg_advisory_unlock_all in a helper' => sub {
	sql($dst, "TRUNCATE dst.t; CREATE SEQUENCE dst.unlocks;
		CREATE FUNCTION dst.unlock_all() RETURNS boolean LANGUAGE plpgsql AS \$\$BEGIN PERFORM pg_advisory_unlock_all(), nextval('dst.unlocks'); RETURN true; END\$\$;
		ALTER TABLE dst.t ADD CHECK (id <> 2700 OR dst.unlock_all())");
	my $release = block_row(5);
	my $finish  = start_in_background($dst, "SELECT incsync_run('t')");
	wait_for($dst, 'is_called FROM dst.unlocks');
	$release->();
	like(($finish->())[1], qr/ERROR: .*released the locks of/, 'fails the run');
	is(sql($dst, 'SELECT count(*) FROM dst.t WHERE id = 2700'), 0, 'before its chunk commits');
};

with_sources 'a pass that is cut off' => sub {
	my ($node, $source) = @_;
	my $fail_at = sub {
		my $release = block_row($_[0]);
		my $finish  = start_in_background($dst, [ "SET lock_timeout = '2s'", "SELECT incsync_run('t')" ]);
		like(($finish->())[1], qr/lock timeout/, "the caller's lock_timeout holds at row $_[0]");
		$release->();
	};
	create_table($node);
	create_stream($dst, $source, 't', "options => '{$parallel}'");
	$fail_at->(5);
	sql($dst, 'DELETE FROM dst.t');
	like(run_stream($dst, 't'), qr/was emptied/, 'rows that only helpers wrote are missed');
	same_rows($node, 'src.t', $dst, 'dst.t', 'and copied again');

	sql($dst, 'TRUNCATE dst.t');
	$fail_at->(2995);
	sql($dst, "SELECT incsync_reset('t')");
	is(sql($dst, 'SELECT count(*) FROM incsync.ranges'), 0, 'a reset leaves no range');
};

with_sources 'ranges that must start over' => sub {
	my ($node, $source) = @_;
	create_table($node);
	sql($node, "ALTER TABLE src.t ADD b text DEFAULT 'b', DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, b)");
	create_stream($dst, $source, 't', "options => '{$parallel, \"write_mode\": \"scd2\"}'");
	sql($dst, 'ALTER TABLE dst.t ADD CONSTRAINT fussy CHECK (id <> 500)');
	run_fails($dst, 't', 'fussy', 'a first copy stops');
	sql($dst,  'ALTER TABLE dst.t DROP CONSTRAINT fussy');
	sql($node, 'ALTER TABLE src.t ALTER b TYPE text COLLATE "POSIX"');
	run_stream($dst, 't', $_) for '"max_run_rows": 100', '';
	is(sql($dst, 'SELECT count(*), (SELECT count(*) FROM incsync.ranges) FROM dst.t'), '3000|0', 'in another order, no version comes twice');
};

subtest 'one address for a primary and a standby that lags' => sub {
	my $standby = start_standby($src, 'standby');
	sql($_, 'DROP SCHEMA IF EXISTS src, dst CASCADE; CREATE SCHEMA src; CREATE SCHEMA dst') for $src, $dst;
	create_table($src);
	$src->wait_for_catchup($standby);
	sql($standby, 'SELECT pg_wal_replay_pause()');
	sql($src,     'UPDATE src.t SET v = -v');

	my $socket_of = sub { $_[0]->host . '/.s.PGSQL.' . $_[0]->port };
	my $proxy     = Proxy->start(socket => $socket_of->($standby), first_socket => $socket_of->($src));
	sql($dst, "SELECT incsync_create_source('either', \$\$@{[ $src->connstr('postgres') ]}\$\$)");
	create_stream($dst, "'either'", 'balanced', "cursor_column => 'xmin', options => '{$parallel, \"source_table\": \"src.t\"}'");
	my $point_at = sub { sql($dst, "SELECT incsync_alter_source('either', 'host=$_[0] port=$_[1]')") };
	$point_at->('127.0.0.1', $proxy->port);
	my $release = begin_session($dst, 'INSERT INTO dst.balanced (id) VALUES (5)');
	my $finish  = start_in_background($dst, "SELECT incsync_run('balanced')");
	wait_for($dst, "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'transactionid') AND NOT EXISTS (SELECT $helpers)");
	$release->('DELETE FROM dst.balanced WHERE id = 5');
	$finish->();
	same_rows($src, 'src.t', $dst, 'dst.balanced', 'helpers that reach the standby read nothing');

	$point_at->($src->host, $src->port);
	sql($src, 'UPDATE src.t SET v = 0');
	run_stream($dst, 'balanced', '"max_run_rows": 100');
	$point_at->($standby->host, $standby->port);
	run_stream($dst, 'balanced');
	$point_at->($src->host, $src->port);
	run_stream($dst, 'balanced');
	same_rows($src, 'src.t', $dst, 'dst.balanced', 'and no pass is resumed there');
	sql($dst, "SELECT incsync_drop_source('either', cascade => true)");
	sql($src, 'DROP TABLE src.t');
	$standby->stop;
};

subtest 'other kinds of streams' => sub {
	create_table($src);
	create_stream($dst, "'remote'", 'logged', "mode => 'log', options => '{$parallel, \"source_table\": \"src.t\", \"write_mode\": \"scd2\", \"parallel\": 20}'");
	like(run_stream($dst, 'logged'), qr/up to 20 workers/, 'too few worker slots are no failure');
	is(sql($dst, 'SELECT count(*), count(DISTINCT _incsync_valid_from) FROM dst.logged'), '3000|1', 'the helpers of mode log share its snapshot');

	return unless eval { duckdb('SELECT 1') };
	my $folder = new_folder();
	create_stream($dst, "'remote'", 'files', "options => '{$parallel, \"source_table\": \"src.t\", \"destination\": \"file://$folder/{part_year}/{part_month}/{part_day}\"}'");
	like(run_stream($dst, 'files'), qr/3 ranges.*3000 read, 3000 inserted/s, 'partitions are shared out');
	is(duckdb("SELECT count(*), count(DISTINCT id) FROM read_parquet('$folder/**/*.parquet')"), '3000|3000', 'and each is written once');
};

# One row fails for every helper that meets it, until it has failed once for the leader.
subtest 'a passing fault while partitions are shared out' => sub {
	plan skip_all => 'duckdb is missing' unless has_duckdb('the retry of partitions in parallel');
	my $folder = new_folder();
	sql($dst, q{CREATE SEQUENCE dst.tries; CREATE FUNCTION dst.trips(id int) RETURNS boolean LANGUAGE plpgsql AS $$BEGIN
		IF id <> 10 OR (SELECT is_called FROM dst.tries) THEN RETURN false; END IF;
		PERFORM nextval('dst.tries') FROM pg_stat_activity WHERE pid = pg_backend_pid() AND backend_type = 'incsync worker';
		RAISE deadlock_detected; END$$});
	create_stream($dst, "'remote'", 'retried', "transform => 'SELECT * FROM source WHERE NOT dst.trips(id)',
		options => '{$parallel, \"source_table\": \"src.t\", \"destination\": \"file://$folder/{part_year}/{part_month}/{part_day}\"}'");
	like(run_stream($dst, 'retried'), qr/3 ranges.*retry 1 of 3.*reading \d ranges/s, 'is retried, and the rest is shared out again');
	same_as_source($src, 'src.t', $folder, 'id, v', 'each row is there once');
};

subtest 'DDL at the source that comes before a helper' => sub {
	sql($src, 'CREATE TABLE src.altered (LIKE src.t INCLUDING ALL); INSERT INTO src.altered TABLE src.t; ANALYZE src.altered');
	sql($src, "ALTER DATABASE postgres SET lock_timeout = '1h'");
	create_stream($dst, "'remote'", 'altered', "mode => 'log', options => '{$parallel, \"parallel\": 2}'");
	my $locks        = "EXISTS (SELECT FROM pg_locks l JOIN pg_stat_activity USING (pid) WHERE relation = 'src.altered'::regclass";
	my $let_row_in   = begin_session($dst, 'INSERT INTO dst.altered (id) VALUES (5)');
	my $let_slot_end = begin_session($src, 'SELECT pg_current_xact_id()');
	my $finish_run   = start_in_background($dst, "SELECT rows_read FROM incsync_run('altered')");
	wait_for($src, "EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'walsender' AND wait_event = 'transactionid')");

	# Each process reads this table as it starts.
	my $let_helper_start = begin_session($dst, 'LOCK pg_db_role_setting');
	$let_slot_end->();
	wait_for($src, "$locks AND query ~ 'COPY')");
	my $finish_ddl = start_in_background($src, 'ALTER TABLE src.altered ALTER c SET NOT NULL');
	wait_for($src, "$locks AND NOT granted)");
	my $offset = -s $dst->logfile;
	$let_helper_start->();
	ok($dst->wait_for_log(qr/lock timeout/, $offset), 'the helper does not wait behind it');
	$let_row_in->('DELETE FROM dst.altered WHERE id = 5');
	is(($finish_run->())[0], 3000, 'the leader copies its range');
	is(($finish_ddl->())[1], '',   'and the DDL goes through');
};

subtest 'an idle run' => sub {
	my %tables = (
		plain       => 'TABLE src.plain (id int PRIMARY KEY, c timestamptz NOT NULL DEFAULT now())',
		by_sequence => 'TABLE src.by_sequence (id int, c serial, PRIMARY KEY (id))',
		all_at_once => 'TABLE src.all_at_once (id int PRIMARY KEY, c serial, n information_schema.cardinal_number) PARTITION BY RANGE (id); CREATE TABLE src.part PARTITION OF src.all_at_once DEFAULT');
	sql($src, "ALTER DATABASE postgres SET log_statement = 'all'");
	for my $name (sort keys %tables)
	{
		sql($src, "CREATE $tables{$name}; INSERT INTO src.$name VALUES (1), (2)");
		create_stream($dst, "'remote'", $name);
		run_stream($dst, $name);
		for my $most (10, 3)
		{
			my $offset = -s $src->logfile;
			run_stream($dst, $name);
			my $requests = () = slurp_file($src->logfile, $offset) =~ /LOG:  statement:/g;
			ok($requests > 0 && $requests <= $most, "$name makes $requests round trips, of at most $most");
		}
	}
};

done_testing();

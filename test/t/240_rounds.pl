# A group's members share one worker, one connection and one reading of the log, and an idle one costs little.
use strict;
use warnings;

use IncsyncTest ':all';
use ModeTest ':all';
use PostgreSQL::Test::Utils;
use Test::More;

my ($src, $dst) = start_mode_pair();
$src->append_conf('postgresql.conf', "log_statement = all\nlog_connections = on\nlog_line_prefix = '%a '");
$src->reload;

sub add_tables
{
	my ($first, $last) = @_;
	sql($src, join '', map { "CREATE TABLE src.t$_ (id int PRIMARY KEY, v int, c bigint); @{[ stamp(qq(src.t$_)) ]} INSERT INTO src.t$_ VALUES (1, 1), (2, 2);" } $first .. $last);
}

# What the source's log shows of the work, which gets a new worker.
sub cost_of
{
	my ($work) = @_;
	end_idle_workers($dst);
	my $offset = -s $src->logfile;
	$work->();
	my $log = slurp_file($src->logfile, $offset);
	return {
		connections => scalar(() = $log =~ /connection authorized: .*application_name=incsync/g),
		statements  => scalar(() = $log =~ /^incsync LOG:  (?:statement|execute)/mg),
		decodings   => scalar(() = $log =~ /starting logical decoding/g) };
}

sub run_group
{
	return sql($dst, "SELECT rows_inserted, rows_updated, rows_deleted FROM incsync_run('g')");
}

# Another transaction has ended at the source, so that the tables must be asked.
sub idle_cost
{
	run_group() for 1 .. 3;
	sql($src, 'SELECT pg_current_xact_id()');
	return cost_of(\&run_group);
}

with_modes 'the cost of a round', sub {
	my ($mode) = @_;
	add_tables(1, 3);
	is(cost_of(sub { add_group('"deletes": "hard"') })->{connections}, 1, 'one connection creates the group');
	my $of_few = idle_cost();
	add_tables(4, 12);
	is(cost_of(sub { sql($dst, 'SELECT incsync_rediscover()') })->{connections}, 1, 'one finds more tables');

	# The log needs one more if it happens not to be flushed.
	cmp_ok(idle_cost()->{statements}, '<=', $of_few->{statements} + ($mode eq 'log'), 'an idle round asks no more of them than of a few');

	sql($src, join '', map { "UPDATE src.t$_ SET v = 3 WHERE id = 1;" } 1 .. 12);
	my $busy = cost_of(sub { is(run_group(), '0|12|0', 'a busy one has the totals') });
	is("$busy->{connections} $busy->{decodings}", $mode eq 'log' ? '2 1' : '1 0', 'and one connection, and for the log another that decodes it once');
	is(sql($dst, "SELECT count(*) FROM incsync.status WHERE state = 'ok' AND stream ~ '^g/'"), 12, 'all are ok');
};

with_modes 'first copies', 'log', sub {
	add_tables(1, 6);
	add_group();
	cmp_ok(cost_of(\&run_group)->{decodings}, '<=', 1, 'share one position in the log');
	is(sql($src, "SELECT count(*) FROM pg_stat_activity WHERE backend_xmin IS NOT NULL AND application_name ~ '^incsync'"), 0, 'and leave no snapshot behind');
};

with_modes_here 'tables that change between a shared snapshot and their copies', 'log', sub {
	add_tables(1, 6);
	add_group('"deletes": "hard"');
	my ($wait, $release) = gate_on_table($dst, 'dst.t1', 'true');
	my $finish = start_in_background($dst, "SELECT status FROM incsync_run('g')");
	$wait->();
	sql($src, 'UPDATE src.t2 SET v = 7; DELETE FROM src.t2 WHERE id = 1; INSERT INTO src.t2 VALUES (3, 3); TRUNCATE src.t3; INSERT INTO src.t3 VALUES (4, 4);
		UPDATE src.t4 SET v = 7; ALTER TABLE src.t4 ADD extra int DEFAULT 5; ALTER TABLE src.t5 ALTER v TYPE bigint USING v + 1');
	sql($src, q{SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication_tables WHERE tablename = 't6' \gexec
		UPDATE src.t6 SET v = 8});
	$release->();
	is(($finish->())[0], 'succeeded', 'the round goes on');
	is_synced('t1 t2 t3 t4 t5 t6', 'and has every change');
};

my @changes = (
	[ 'an insert',        $src, 'INSERT INTO src.t1 VALUES (3, 3)' ],
	[ 'an update',        $src, 'UPDATE src.t1 SET v = 4 WHERE id = 1' ],
	[ 'a delete',         $src, 'DELETE FROM src.t1 WHERE id = 1' ],
	[ 'a swap of rows',   $src, 'DELETE FROM src.t1 WHERE id = 2; INSERT INTO src.t1 VALUES (5, 5)' ],
	[ 'a new column',     $src, 'ALTER TABLE src.t1 ADD extra int DEFAULT 7' ],
	[ 'a rewrite',        $src, 'ALTER TABLE src.t1 ALTER v TYPE bigint USING v + 1' ],
	[ 'an emptied copy',  $dst, 'TRUNCATE dst.t1' ],
	[ 'a deleted copy',   $dst, 'DELETE FROM dst.t1' ]);

with_modes 'a member that has been idle notices', sub {
	add_tables(1, 2);
	add_group('"deletes": "hard"');
	for my $change (@changes)
	{
		my ($name, $node, $statement) = @$change;
		run_group() for 1 .. 3;
		sql($node, $statement);
		run_group();
		is_synced('t1', $name);
	}
	my $commit = begin_session($src, 'INSERT INTO src.t1 VALUES (8, 8)');
	sql($src, 'INSERT INTO src.t1 VALUES (9, 9)');
	run_group() for 1 .. 3;
	$commit->();
	run_group();
	is_synced('t1', 'a late commit');
};

with_modes 'a member that fails', sub {
	add_tables(1, 3);
	add_group();
	run_group();
	sql($dst, 'ALTER TABLE dst.t2 ADD CONSTRAINT small CHECK (v < 10)');
	for my $value (10, 11)
	{
		sql($src, join '', map { "INSERT INTO src.t$_ VALUES ($value, $value);" } 1 .. 3);
		like(run_error('g'), qr/violates check constraint "small"/, 'fails the call');
		is_synced('t1 t3', 'but holds no other back');
	}
	is(sql($dst, "SELECT stream FROM incsync.status WHERE state = 'failing' AND stream <> 'g'"), 'g/src.t2', 'it alone is failing');
	sql($dst, 'ALTER TABLE dst.t2 DROP CONSTRAINT small');
	is(run_group(), '2|0|0', 'and it catches up');
	is_synced('t2', 'in full');
};

with_modes 'a group that is dropped while all streams run', 'cursor', sub {
	add_tables(1, 1);
	add_group();
	sql($dst, "SELECT incsync_create_stream('h', 'remote', 'src.*', 'dst.other_{stream_table}', 'c'); UPDATE incsync.checkpoints SET rediscover_at = now()");
	my $commit = begin_session($dst, q{SELECT incsync_alter_stream('g', '{"chunk_rows": 500}')});
	my $finish = start_in_background($dst, 'SELECT stream, status FROM incsync_run_all()');
	wait_for($dst, "EXISTS (SELECT FROM pg_locks WHERE NOT granted)");
	sql($dst, "SELECT incsync_drop_stream('h')");
	$commit->();
	is(($finish->())[0], 'g/src.t1|succeeded', 'is passed over');
};

with_modes 'fire_triggers', 'cursor', 'log', sub {
	add_tables(1, 1);
	add_group('"fire_triggers": false, "deletes": "hard"');
	sql($dst, q{CREATE TABLE dst.fired (name text); CREATE FUNCTION dst.fire() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO dst.fired VALUES (TG_NAME); RETURN NULL; END';
		CREATE TRIGGER ordinary AFTER INSERT OR UPDATE OR DELETE ON dst.t1 FOR EACH ROW EXECUTE FUNCTION dst.fire();
		CREATE TRIGGER replica AFTER DELETE ON dst.t1 FOR EACH ROW EXECUTE FUNCTION dst.fire(); ALTER TABLE dst.t1 ENABLE REPLICA TRIGGER replica});
	run_group();
	sql($dst, 'CREATE TABLE dst.child (id int REFERENCES dst.t1 ON DELETE CASCADE); INSERT INTO dst.child VALUES (1)');
	sql($src, 'DELETE FROM src.t1 WHERE id = 1; UPDATE src.t1 SET v = 5');
	is(sql($dst, "SELECT status FROM incsync_run('g'); SHOW session_replication_role"), "succeeded\norigin", 'false leaves the session as it was');
	is_synced('t1', 'and writes');
	is(sql($dst, 'TABLE dst.fired; TABLE dst.child'), "replica\n1", 'as a replica does');
};

sql($dst, 'CREATE ROLE plain LOGIN; GRANT USAGE ON SCHEMA incsync TO plain; GRANT ALL ON SCHEMA dst TO plain; GRANT ALL ON ALL TABLES IN SCHEMA dst TO plain');
my $create   = q{SELECT incsync_create_stream('quiet', NULL, 'dst.t1', 'dst.copy', 'c', options => '{"fire_triggers": false}')};
my $messages = (try_sql($dst, $create, user => 'plain'))[1];
like($messages, qr/ERROR: +permission denied.*session_replication_role/s, 'fire_triggers needs a right');
follow_hint($messages);
is(sql($dst, "$create; SELECT rows_inserted FROM incsync_run('quiet')", user => 'plain') =~ s/\s//gr, 1, 'which the hint grants');
sql($dst, 'REVOKE SET ON PARAMETER session_replication_role FROM plain; UPDATE dst.t1 SET c = c + 1');
run_fails($dst, 'quiet', 'session_replication_role', 'and a run checks again');

done_testing();

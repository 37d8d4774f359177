# Streams that a released version left in the middle of their work go on under this one, without a reload.
#
# Two servers run the release's own code, and get the same streams from one source. One is updated in
# place. The other is dumped, and restored under this version. The same checks then apply to both.
#
# scripts/test.sh builds the releases, each in an installation that only this test uses, and lists
# them in RELEASED_BINDIRS.
use strict;
use warnings;

use FileTest qw(exported_rows file_stamps new_folder duckdb);
use IncsyncTest ':all';
use LeftWrong qw(check_mended leave_wrong);
use PostgreSQL::Test::Utils;
use Test::More;
use UpgradeTest ':all';

my ($version) = slurp_file('incsync.control') =~ /default_version = '(.*)'/;
my @releases  = slurp_file('test/releases.txt') =~ /^(\d\S*)/mg;
my %bindirs   = ($ENV{RELEASED_BINDIRS} // '') =~ /^(\S+) (.*)/mg;
if (my @missing = grep { !$bindirs{$_} } @releases)
{
	my $why = "the upgrade from @missing. It needs make test, in a git clone that has the commits of test/releases.txt.";
	plan skip_all => "SKIPPED: $why" unless $ENV{REQUIRE_ALL_TESTS};
	fail("REQUIRE_ALL_TESTS forbids skipping $why");
	done_testing();
	exit;
}

my $probe = start_node('probe');
plan skip_all => 'SKIPPED: the upgrade, since 0.1.0 crashes a server that checks assertions.' if sql($probe, 'SHOW debug_assertions') eq 'on';
$probe->stop;

my @settings = ("shared_preload_libraries = 'incsync'", 'max_prepared_transactions = 2', 'max_worker_processes = 12');
my $source;

# Each reads src.t, which has 3000 rows, unless it says otherwise.
my %streams = (
	by_time     => '"cursor_column": "c", "deletes": "hard"',
	by_xmin     => '"cursor_column": "xmin", "deletes": "hard"',
	in_full     => '"mode": "full"',
	halfway     => '"cursor_column": "c", "deletes": "hard"',
	in_ranges   => '"cursor_column": "c", "deletes": "hard", "parallel": 3, "chunk_rows": 100',
	appended    => '"cursor_column": "c", "write_mode": "append"',
	periods     => '"cursor_column": "c", "write_mode": "scd2", "deletes": "hard"',
	keyless     => '"cursor_column": "c", "write_mode": "append", "source_table": "src.clicks"',
	partitioned => '"cursor_column": "c", "deletes": "hard", "partition_column": "day", "destination": "file://FOLDER/partitioned/{part_year}"',
	flat        => '"cursor_column": "c", "destination": "file://FOLDER/flat"',
	logged      => '"mode": "log", "source_table": "shop.*", "destination": "dst.{stream_table}"',
	events      => '"mode": "log", "source_table": "shop.orders", "write_mode": "append"',
	ticking     => '"cursor_column": "c", "deletes": "hard"',
	paused      => '"cursor_column": "c", "deletes": "hard"');

# Rows that a run may read for the changes below, and at the edge of its checkpoint.
my $few = 50;

sub start_source
{
	my ($release) = @_;
	$source = start_node("source_$release", 'wal_level = logical', 'max_wal_senders = 10');

	# src.versions has every version that a row of src.t has had.
	sql($source, "CREATE SCHEMA src; CREATE SCHEMA shop;
		CREATE TABLE src.t (id int PRIMARY KEY, v int NOT NULL, day date NOT NULL DEFAULT '2020-01-01', c timestamptz NOT NULL DEFAULT now());
		CREATE TABLE src.versions (id int, v int);
		CREATE FUNCTION src.keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO src.versions VALUES (NEW.id, NEW.v); RETURN NULL; END';
		CREATE TRIGGER keep AFTER INSERT OR UPDATE ON src.t FOR EACH ROW EXECUTE FUNCTION src.keep();
		INSERT INTO src.t SELECT n, n, CASE WHEN n <= 20 THEN date '2020-01-01' ELSE date '2021-01-01' + n % 700 END,
			timestamptz '2024-01-01' + n * interval '1 minute' FROM generate_series(1, 3000) n;
		CREATE TABLE src.clicks (page text, c timestamptz NOT NULL DEFAULT now());
		INSERT INTO src.clicks SELECT 'old', c FROM src.t;
		CREATE TABLE shop.orders (id int PRIMARY KEY, v int); INSERT INTO shop.orders SELECT id, v FROM src.t;
		CREATE TABLE shop.items (LIKE shop.orders INCLUDING ALL); INSERT INTO shop.items TABLE shop.orders;
		ANALYZE");
}

# Returns the node, and the folder of its files.
sub start_destination
{
	my ($release, $name) = @_;
	my $node   = start_node_in($bindirs{$release}, "${name}_$release", @settings);
	my $folder = new_folder();
	sql($node, "CREATE EXTENSION incsync; SELECT incsync_create_source('remote', \$\$@{[ $source->connstr('postgres') ]}\$\$);"
		  . join '', map { "SELECT incsync_create_stream('$_', 'remote', 'src.t', 'dst.$_', options => '{@{[ $streams{$_} =~ s/FOLDER/$folder/r ]}}');" } sort keys %streams);
	sql($node, "CREATE TABLE sales AS SELECT n AS id, n % 7 AS region, n AS amount FROM generate_series(1, 3000) n;
		SELECT incsync_create_dynamic_table('totals', 'SELECT region, count(*), sum(amount) FROM sales GROUP BY 1');
		SELECT incsync_create_dynamic_table('extremes', 'SELECT s.region, max(s.amount), count(o.id) FROM sales s LEFT JOIN sales o ON o.id = s.amount GROUP BY 1')");

	# Users have a view on each table and view, and a grant on those and on each function.
	sql($node, "CREATE ROLE alice LOGIN; CREATE ROLE watcher LOGIN IN ROLE pg_monitor; GRANT USAGE ON SCHEMA incsync TO alice;
		GRANT USAGE ON FOREIGN DATA WRAPPER incsync, incsync_storage TO alice; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA public TO alice;
		CREATE SCHEMA mine AUTHORIZATION alice; CREATE VIEW mine.ticks AS SELECT * FROM incsync_next_runs('\@daily');
		SELECT format('CREATE VIEW mine.%1\$I AS TABLE incsync.%1\$I; GRANT SELECT ON incsync.%1\$I TO alice', relname)
			FROM pg_class WHERE relnamespace = 'incsync'::regnamespace AND relkind IN ('r', 'v') AND relname !~ '^dynamic_\\d' \\gexec
		SET ROLE alice; CREATE TABLE mine.original (id int PRIMARY KEY, c int); INSERT INTO mine.original VALUES (1, 1);
		SELECT incsync_create_stream('hers', NULL, 'mine.original', 'mine.copy', 'c')");

	sql($node, "SELECT incsync_run(name) FROM incsync.streams WHERE group_id IS NULL AND name NOT IN ('halfway', 'in_ranges')");
	return ($node, $folder);
}

sub users_objects
{
	my ($node) = @_;
	return sql($node, "SELECT name, privilege_type FROM (
			SELECT oid::regclass::text, relacl FROM pg_class UNION ALL SELECT proname, proacl FROM pg_proc
			UNION ALL SELECT 'schema ' || nspname, nspacl FROM pg_namespace UNION ALL SELECT 'wrapper ' || fdwname, fdwacl FROM pg_foreign_data_wrapper
		) o (name, acl), aclexplode(acl) WHERE grantee = 'alice'::regrole ORDER BY 1, 2;
		SELECT viewname FROM pg_views WHERE schemaname = 'mine' ORDER BY 1;
		SELECT format('SELECT FROM mine.%I', viewname) FROM pg_views WHERE schemaname = 'mine' \\gexec") =~ s/\n+\z//r;
}

# Leaves work unfinished, and a run under way. Prepared transactions keep two of its ranges from ending.
sub leave_in_use
{
	my ($node) = @_;
	sql($node, "SELECT incsync_run(name) FROM unnest('{by_time,by_xmin,appended,periods,keyless,partitioned,flat}'::text[]) name;
		SELECT incsync_run('halfway', options => '{\"max_run_rows\": 1500}');
		SELECT incsync_schedule(name, '1 second') FROM unnest('{ticking,paused}'::text[]) name \\; SELECT incsync_pause('paused');
		UPDATE sales SET amount = 0 WHERE id <= 5");
	sql($node, "BEGIN; INSERT INTO dst.in_ranges (id, v, day, c) VALUES ($_, 0, now(), now()); PREPARE TRANSACTION 'row $_'") for 1750, 2750;
	sql($node, "SELECT incsync_start('in_ranges')");
	wait_for($node, "count(*) = 2 AND EXISTS (SELECT FROM incsync.ranges WHERE done) FROM pg_stat_activity WHERE wait_event = 'transactionid'");

	is( sql($node, "SELECT (SELECT count(*) FROM dst.halfway), (SELECT count(resume_position) FROM incsync.ranges WHERE NOT done),
			EXISTS (SELECT FROM incsync.ledgers), checkpoint::timestamptz > '@{[ sql($source, 'SELECT max(xact_start) FROM pg_stat_activity WHERE backend_xid IS NOT NULL') ]}'
			FROM incsync.checkpoints WHERE stream = 'by_time'"),
		'1500|2|t|t', $node->name . ' has half a copy, unfinished ranges, a ledger, and a checkpoint past an open transaction');
}

# What is known of a node before it runs anything under this version.
sub state_of
{
	my ($node, $folder) = @_;
	my %state = (folder => $folder, files => file_stamps($folder), users_objects => users_objects($node));
	@state{qw(last_run in_ranges)} = split /\|/, sql($node, 'SELECT max(run_id), (SELECT count(*) FROM dst.in_ranges) FROM incsync.runs');
	return \%state;
}

sub check_while_held
{
	my ($node, $release, $log_offset) = @_;
	my $differ = qr/library has version \Q$version\E, but the extension has version \Q$release\E\b/;
	my $held   = "SELECT stream FROM incsync.status WHERE state = 'held' AND next_run_at IS NULL ORDER BY 1";
	my $all    = sql($node, 'SELECT name FROM incsync.streams ORDER BY 1');

	is(sql($node, $held), $all, 'the status shows each stream as held');
	like(sql($node, 'SELECT DISTINCT reason FROM mine.status'), qr/\A.*$differ.*ALTER EXTENSION incsync UPDATE.*\z/, 'and says what to run');
	is(sql($node, $held, user => 'watcher'), $all, 'to a monitor too');
	is(sql($node, "$held; SELECT count(*) FROM incsync.agenda()", user => 'alice'), "hers\n1", 'and to a user, of her own streams');
	is(sql($node, 'SELECT count(*) FROM incsync.progress'), 0, 'no run is in progress');

	# Nothing is to be read from a column that an older version may lack.
	is( sql($node, "BEGIN; SELECT format('ALTER TABLE %s RENAME %I TO %I', attrelid::regclass, attname, 'other_' || attname)
			FROM pg_attribute, pg_extension WHERE attrelid = ANY (extconfig) AND attnum > 0 AND NOT attisdropped AND attrelid::regclass::text !~ '_seq\$'
				AND NOT (attrelid = 'incsync.streams'::regclass AND attname IN ('id', 'owner', 'destination_table')) \\gexec
			$held; SELECT incsync_is_destination('dst.by_time'), incsync_is_destination('sales'); ROLLBACK"),
		"$all\nt|f", 'the status and incsync_is_destination need only three columns');

	sql($source, "CREATE EXTENSION incsync; SELECT incsync_create_source('held', \$\$@{[ $node->connstr('postgres') ]}\$\$);
		SELECT incsync_create_stream('onward', 'held', 'dst.by_time', 'onward', 'c'); SELECT incsync_run('onward')");
	same_rows($node, 'dst.by_time', $source, 'onward', "another server's stream reads from this one");

	sql($node, "INSERT INTO sales VALUES (0, 99, 1); UPDATE sales SET region = 98 WHERE id = 10; DELETE FROM sales WHERE id = 11");
	like(dump_of($node, 'postgres', '--data-only'), qr/^COPY incsync\.checkpoints /m, 'the database can be dumped');

	my $announced = qr/LOG:  incsync holds the streams of database "postgres": the incsync $differ/;
	$node->wait_for_log($announced, $log_offset);
	my $log = slurp_file($node->logfile, $log_offset);
	is(scalar(() = $log =~ /$announced/g), 1, 'the scheduler says so once');
	unlike($log, qr/ERROR|exited with exit code/, 'and nothing fails');

	like((try_sql($node, "SELECT incsync_$_"))[1], qr/ERROR: .*$differ.*ALTER EXTENSION incsync UPDATE/s, "incsync_$_ is refused")
	  for "run('by_time')", "run('totals')", "start('by_time')", "explain('by_time')", "drop_stream('by_time')", "resume('*')", "create_stream('new', NULL, 'sales', mode => 'full')";
}

# $refresh is how the dynamic table is to catch up.
sub check_streams_go_on
{
	my ($node, $before, $refresh) = @_;
	my $runs = "incsync.runs WHERE run_id > $before->{last_run}";

	# The first round ends the passes that were under way, and the second has what changed since they began.
	sql($node, "SELECT incsync_resume('paused')");
	wait_for($node, "EXISTS (SELECT FROM $runs AND stream = 'paused' AND started_by = 'scheduler' AND status = 'succeeded')");
	sql($node, 'SELECT incsync_run_all(raise_on_error => true)') for 1, 2;

	same_rows($source, 'src.t', $node, "dst.$_", "$_ has the source's rows") for qw(by_time by_xmin in_full halfway in_ranges ticking paused);
	same_rows($source, 'src.versions', $node, "(SELECT id, v FROM dst.$_)", "$_ has each version once") for qw(appended periods);
	same_rows($source, 'src.t', $node, '(SELECT id, v, day, c FROM dst.periods WHERE _incsync_valid_to IS NULL)', 'and the current ones are open');
	same_rows($source, 'src.clicks', $node, '(SELECT page, c FROM dst.keyless)', 'keyless has each row once');
	same_rows($source, "shop.$_", $node, "dst.$_", "the group has the rows of $_") for qw(orders items);
	is(sql($node, "SELECT _incsync_op, id FROM dst.events WHERE _incsync_op <> 'r' ORDER BY _incsync_seq"), "u|1\nd|2\nu|3\nc|0", 'events has each once, in the order of commits');
	same_rows($node, '(SELECT region, count(*), sum(amount) FROM sales GROUP BY 1)', $node, 'totals', 'a dynamic table equals its query');
	is(verify($node, 'extremes'), '0|0|0|0', 'so does another');
	is(sql($node, "SELECT (SELECT count(*) FROM pg_trigger WHERE tgrelid = 'sales'::regclass), count(*) FROM pg_class WHERE relkind = 'r' AND relname ~ '^dynamic_.*log'"),
		'1|1', 'and they share one trigger and one log');
  SKIP:
	{
		skip 'duckdb is missing', 2 unless eval { duckdb('SELECT 1') };
		is(exported_rows("$before->{folder}/partitioned", 'id, v'), sql($source, 'SELECT id, v FROM src.t ORDER BY 1, 2'), "the partitions have the source's rows");
		is(exported_rows("$before->{folder}/flat",        'id, v'), sql($source, 'TABLE src.versions ORDER BY 1, 2'),      'the other files have each version once');
	}

	my $left = 3000 - $before->{in_ranges};
	is( sql($node, "SELECT stream, rows_read FROM $runs AND stream NOT IN ('in_full', 'totals', 'extremes')
			AND rows_read > $few + CASE stream WHEN 'halfway' THEN 1500 WHEN 'in_ranges' THEN $left ELSE 0 END"),
		'', 'no run has read more than was left to it');
	cmp_ok(sql($node, "SELECT sum(rows_inserted + rows_updated + rows_deleted) FROM $runs AND stream = 'in_full'"), '<=', $few, 'mode full has written only the changes');
	is(sql($node, "SELECT refresh FROM $runs AND stream = '$_' ORDER BY run_id LIMIT 1"), $refresh, "the refresh of $_ was: $refresh") for qw(totals extremes);
	my $files = file_stamps($before->{folder});
	is(join(' ', grep { $before->{files}{$_} ne ($files->{$_} // '') } sort keys %{ $before->{files} }), 'partitioned/day_year=2020/data_0.parquet', 'only the file with changed rows was rewritten');

	is(sql($node, "SELECT stream, state, reason FROM mine.status WHERE state NOT IN ('ok', 'running')"), '', 'every stream is well');
	is(users_objects($node), $before->{users_objects}, "users' views and grants survive");
	is(sql($node, "SELECT status FROM incsync_run('hers')", user => 'alice'), 'succeeded', 'and a user runs her stream');
}

sub test_upgrade_from
{
	my ($release) = @_;
	start_source($release);
	my ($updated, $updated_folder) = start_destination($release, 'updated');
	my ($dumped,  $dumped_folder)  = start_destination($release, 'dumped');
	is(sql($updated, "SELECT incsync.require_library('$release'), extversion FROM pg_extension WHERE extname = 'incsync'"), "|$release", "library and extension are of $release");
	sql($updated, 'CREATE DATABASE fresh; CREATE DATABASE unused');
	sql($updated, 'CREATE EXTENSION incsync', database => 'unused');

	my $wronged = $release eq '0.1.0' && start_node_in($bindirs{$release}, 'wronged', @settings);
	if ($wronged)
	{
		leave_wrong($wronged, $source);
		$wronged->stop;
	}

	# Newer rows overtake those of a transaction that stays open, by more than the second that a run allows for.
	my $commit_late = begin_session($source, "INSERT INTO src.t VALUES (0, 0); UPDATE src.t SET v = -v, c = now() WHERE id = 1;
		INSERT INTO src.clicks VALUES ('late'); INSERT INTO shop.orders VALUES (0, 0)");
	wait_for($source, "max(xact_start) < now() - interval '1.1 s' FROM pg_stat_activity WHERE backend_xid IS NOT NULL");
	sql($source, "UPDATE src.t SET v = -v, c = now() WHERE id = 2; INSERT INTO src.clicks VALUES ('twin'), ('twin')");
	leave_in_use($_) for $updated, $dumped;
	sql($source, 'UPDATE shop.orders SET v = -v WHERE id = 1; DELETE FROM shop.orders WHERE id = 2; UPDATE shop.items SET v = -v WHERE id < 10');

	my $dump          = dump_of($dumped, 'postgres');
	my $dumped_before = state_of($dumped, $dumped_folder);
	my $users_objects = users_objects($updated);
	$dumped->stop;

	install_like($updated, $source);
	like((try_sql($updated, 'ALTER EXTENSION incsync UPDATE'))[1], qr/library has version \Q$release\E, but .* version \Q$version\E.*Restart/s, 'the update is refused until the new library is loaded');
	$updated->stop;
	my $log_offset = -s $updated->logfile;
	$updated->start;
	sql($updated, "ROLLBACK PREPARED 'row $_'") for 1750, 2750;
	sql($source, "UPDATE src.t SET v = -v, c = now() WHERE id BETWEEN 3 AND 6; DELETE FROM src.t WHERE id = 7; INSERT INTO src.t VALUES (3001, 0);
		INSERT INTO src.clicks VALUES ('new'); UPDATE shop.orders SET v = -v WHERE id = 3");

	subtest 'between the new library and the update' => sub { check_while_held($updated, $release, $log_offset) };

	# No run of this version sees it open, so only what the release has saved can tell of its rows.
	$commit_late->();

	subtest 'after the update' => sub {
		my $before = { %{ state_of($updated, $updated_folder) }, users_objects => $users_objects };
		my $runs   = "incsync.runs WHERE run_id > $before->{last_run} AND started_by = 'scheduler'";
		sql($updated, 'ALTER EXTENSION incsync UPDATE');

		# By itself, the launcher would look again only after five minutes.
		ok($updated->poll_query_until('postgres', "SELECT count(DISTINCT stream) = 2 FROM $runs AND status = 'succeeded' AND stream IN ('ticking', 'in_ranges')"),
			'the scheduler takes up the schedule and the interrupted run');
		is(sql($updated, "SELECT state, (SELECT count(*) FROM $runs AND stream = 'paused') FROM incsync.status WHERE stream = 'paused'"), 'paused|0', 'but not the paused stream');
		check_streams_go_on($updated, $before, 'incremental');
	};

	sql($updated, 'ALTER EXTENSION incsync UPDATE', database => 'unused');
	sql($updated, 'CREATE EXTENSION incsync',       database => 'fresh');
	is_deeply([ split /\n/, extension_objects($updated, 'unused') ], [ split /\n/, extension_objects($updated, 'fresh') ], 'an updated database equals a fresh one');
	$updated->stop;

	subtest 'a dump, restored under this version' => sub {
		my $restored = start_node("restored_$release", @settings);
		sql($restored, "CREATE ROLE alice LOGIN;\n$dump");
		is(sql($restored, "SELECT extversion, state FROM pg_extension, incsync.status WHERE extname = 'incsync' AND stream = 'ticking'"), "$version|held", 'is held');
		sql($restored, "SELECT incsync_alter_stream(stream, jsonb_build_object('slot', slot)) FROM incsync.slots; SELECT incsync_resume('*')");
		check_streams_go_on($restored, $dumped_before, 'rebuild');
		$restored->stop;
	};
	subtest 'what the release has left wrong' => sub {
		plan skip_all => 'only 0.1.0 is known to' unless $wronged;
		$wronged->start;
		sql($wronged, 'ALTER EXTENSION incsync UPDATE');
		check_mended($wronged, $source);
		$wronged->stop;
	};
	$source->stop;
}

# From a release until the version is raised, there is nothing to upgrade.
sub test_script_is_unchanged
{
	my ($release) = @_;
	my @nodes = (start_node('current'), start_node_in($bindirs{$release}, 'released'));
	my ($current, $released) = map { [ split /\n/, slurp_file(grep { /incsync--\Q$release\E\.sql$/ } installed_files($_)) ] } @nodes;
	is_deeply($current, $released, "the script of $release is as it was released");
	$_->stop for @nodes;
}

subtest "from $_" => $_ eq $version ? \&test_script_is_unchanged : \&test_upgrade_from, $_ for @releases;

done_testing();

# Under synchronous_commit = off, a crash takes back commits, but not the files and slots that were made after them.
use strict;
use warnings;

use File::Path qw(make_path);
use FileTest qw(duckdb files_in has_duckdb new_folder same_as_source);
use IncsyncTest ':all';
use LogTest ':all';
use Test::More;

my ($src, $dst) = start_log_pair('bgwriter_lru_maxpages = 0', 'checkpoint_timeout = 1d');
sql($dst, 'CREATE TABLE unflushed (); ALTER SYSTEM SET synchronous_commit = off');
$dst->reload;

my $table = "CREATE TABLE src.t (id int PRIMARY KEY, c timestamp); INSERT INTO src.t SELECT n, '2024-01-01'::date + n FROM generate_series(1, 40) n";
my $more  = "INSERT INTO src.t SELECT n, '2024-01-01'::date + n FROM generate_series(41, 100) n";

# Does the work, and then crashes the destination, which loses every commit that the work has not flushed itself.
sub crash_after
{
	my ($work) = @_;
	sql($dst, 'CHECKPOINT');
	my $wal_writer = suspend_process($dst, "wait_event = 'WalWriterMain'");
	$work->();
	sql($dst, 'INSERT INTO unflushed DEFAULT VALUES');
	kill 'KILL', $wal_writer;
	$dst->stop('immediate', fail_ok => 1);
	$dst->start;
	die 'the crash lost no commit, so it proves nothing' if sql($dst, 'SELECT count(*) FROM unflushed');
}

sub next_run_succeeds
{
	my ($name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my ($status, $messages) = try_sql($dst, "SELECT status FROM incsync_run('s')");
	is($status, 'succeeded', $name) or diag $messages;
}

sub all_files_are_known
{
	my ($folder) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is(sql($dst, 'SELECT count(*) FROM incsync.files WHERE written_at IS NOT NULL'), scalar(() = files_in($folder)), 'and no file is left without an owner');
}

my $reads_files = has_duckdb('files after a crash under synchronous_commit = off');

for my $case ([ 'files without partitions', '' ], [ 'partitions', '{part_year}/{part_month}' ])
{
	subtest $case->[0] => sub {
		plan skip_all => 'duckdb is missing' unless $reads_files;
		my $folder = new_folder();
		begin_case($table);
		sql($dst, "SELECT incsync_create_stream('s', 'remote', 'src.t', 'file://$folder/$case->[1]', 'c', options => '{\"chunk_rows\": 25}')");
		run_stream($dst, 's');
		sql($src, $more);
		crash_after(sub { run_stream($dst, 's') });
		next_run_succeeds('the next run knows the files that were written before the crash');
		same_as_source($src, 'src.t', $folder, 'id', 'each row is there once');
		all_files_are_known($folder);
	};
}

# A run in mode log flushes its position, so the crash must come before that is saved.
subtest 'events of the log' => sub {
	plan skip_all => 'duckdb is missing' unless $reads_files;
	my $folder = new_folder();
	begin_case($table, s => "\"destination\": \"file://$folder\", \"file_max_rows\": 40");
	sql($src, $more);
	make_path("$folder/.data_2.parquet.tmp");
	crash_after(sub { run_fails($dst, 's', 'could not remove file', 'a run is cut off between two files') });
	rmdir "$folder/.data_2.parquet.tmp";
	is_deeply([ files_in($folder) ], [qw(data_0.parquet data_1.parquet)], 'of which the first is published');
	next_run_succeeds('the next run knows that file');
	is(duckdb("SELECT _incsync_seq, _incsync_op, id FROM '$folder/*.parquet' ORDER BY 1"),
		sql($src, "SELECT id, CASE WHEN id <= 40 THEN 'r' ELSE 'c' END, id FROM src.t ORDER BY 1"), 'each event is there once');
	all_files_are_known($folder);
};

subtest 'a new replication slot' => sub {
	my $crash_in_first_copy = sub {
		begin_case($table);
		sql($src, 'SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots');
		sql($src, "SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication \\gexec");
		create_log_stream('s');
		crash_after(sub { run_stream($dst, 's', '"max_run_rows": 10') });
	};

	$crash_in_first_copy->();
	is(at_source(), '1 slots, 1 publications', 'outlasts the crash');
	sql($dst, "SELECT incsync_drop_stream('s')");
	is(at_source(), '0 slots, 0 publications', 'and goes with its stream');

	$crash_in_first_copy->();
	sql($src, $more);
	next_run_succeeds('or serves the next run');
	same_rows($src, 'src.t', $dst, 'dst.s', 'which copies each row');
	sql($dst, "SELECT incsync_drop_stream('s')");
	is(at_source(), '0 slots, 0 publications', 'and goes with its stream then');
};

done_testing();

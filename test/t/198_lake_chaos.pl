# Iceberg tables on disk and in MinIO, with readers in a loop, while the source changes its rows and columns and all parts crash.
# FAULTS sets the length. SEED fixes the faults and the writers' choices, but not their timing.
use strict;
use warnings;

use FileTest    qw(new_folder require_file_tools s3_names start_minio stop_minio);
use IncsyncTest ':all';
use LakeTest ':all';
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep);

require_file_tools();
require_lake_tools();
my $faults = $ENV{FAULTS} // 15;
my $seed   = $ENV{SEED}   // 1;
my $minio  = start_minio({});
my $folder = new_folder();
my $src    = start_node('source', 'wal_level = logical', 'max_wal_senders = 10');
my $node   = start_node('lake', 'max_worker_processes = 20', "shared_preload_libraries = 'incsync'", 'incsync.max_workers = 8', 'restart_after_crash = on');
srand $seed;

# Each transaction keeps the number of rows and their sum.
sql($src, <<~'SQL');
	CREATE TABLE accounts (id bigserial PRIMARY KEY, balance bigint NOT NULL DEFAULT 0, at timestamptz NOT NULL DEFAULT now(), note text, c0 numeric(5));
	INSERT INTO accounts (note) SELECT md5(n::text) FROM generate_series(1, 2000) n;
	CREATE INDEX ON accounts (at);
	CREATE VIEW balances AS SELECT id, balance, at, note FROM accounts;
	CREATE FUNCTION transfer(one int, other int, amount int) RETURNS void LANGUAGE sql AS $$
		WITH gone AS (DELETE FROM accounts WHERE id = (SELECT id FROM accounts ORDER BY id OFFSET one LIMIT 1) RETURNING balance)
		INSERT INTO accounts (balance) SELECT balance - amount FROM gone;
		UPDATE accounts SET balance = balance + amount, at = now(), note = nullif(amount % 3, 0) WHERE id = (SELECT id FROM accounts ORDER BY id OFFSET other LIMIT 1)$$
	SQL
sql($node, "CREATE EXTENSION incsync; SELECT incsync_create_source('bank', \$\$@{[ $src->connstr('postgres') ]}\$\$); @{[ create_storage($minio) ]}");

my $by_cursor = '"cursor_column": "at", "deletes": "hard", "delete_interval": 0, "max_delete_fraction": 1, "chunk_rows": 50';
my %streams   = (
	disk_log    => [ "file://$folder/disk_log",    '"mode": "log", "partition_by": "bucket(3, id)"' ],
	disk_cursor => [ "file://$folder/disk_cursor", qq($by_cursor, "iceberg_updates": "rewrite") ],
	s3_log      => [ 's3://lake/s3_log',           '"mode": "log", "columns": "id, balance, at, note"' ],
	s3_cursor   => [ 's3://lake/s3_cursor',        qq($by_cursor, "partition_by": "hour(at)") ]);
my %readers;
for my $name (sort keys %streams)
{
	my ($url, $options) = @{ $streams{$name} };
	sql($node, "SELECT incsync_create_stream('$name', 'bank', 'accounts', '$url', options => '{\"format\": \"iceberg\", \"retries\": 100, \"snapshot_retention\": \"1min\", $options}')");
	run_stream($node, $name);
	$readers{$name} = start_reader();
}
$_->(use_s3($minio))->() for values %readers, start_shared_reader();

# A cursor's chunk is no transaction of the source, and nor is reading all rows for a new column.
sub start_watching
{
	my ($name) = @_;
	my $check  = $name eq 's3_log' ? 'len(ids) == len(set(ids)) == 2000 and sum(balances) == 0' : 'len(ids) == len(set(ids))';
	unlink "$folder/$name.stop";
	return $readers{$name}->("watch('$streams{$name}[0]', lambda ids, balances: $check, '$folder/$name.stop')");
}

my %watches = map { $_ => start_watching($_) } keys %streams;
my (%snapshots, @wrong);

sub stop_watching
{
	my ($name) = @_;
	append_to_file("$folder/$name.stop", '');
	my ($count, $failing) = @{ $watches{$name}->() };
	$snapshots{$name} += $count;
	push @wrong, map { "$name: $_" } @$failing;
}

sub start_writer
{
	append_to_file("$folder/transfer.sql", "\\set one random(0, 1999)\n\\set other random(0, 1999)\n\\set amount random(1, 99)\nSELECT transfer(:one, :other, :amount);\n") unless -e "$folder/transfer.sql";
	return IPC::Run::start([ qw(pgbench -n -R 60 -T 9999 -f), "$folder/transfer.sql", '--random-seed=' . int rand 1e9, $src->connstr('postgres') ], '<', \undef, '>&', '/dev/null');
}

sub pick_worker
{
	my $pid;
	sleep 0.01 until $pid = sql($node, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'incsync worker' ORDER BY random() LIMIT 1");
	return $pid;
}

sub crash
{
	my ($which) = @_;
	$which->stop('immediate');
	$which->start;
}

my $writer = start_writer();
my $column = 0;
my %faults = (
	'worker terminated' => sub { sql($node, "SELECT pg_terminate_backend(@{[ pick_worker() ]})") },
	'run cancelled'     => sub { sql($node, "SELECT pg_cancel_backend(@{[ pick_worker() ]})") },
	'server crashed'    => sub { pick_worker(); crash($node) },
	'source crashed'    => sub { crash($src); $writer->kill_kill(grace => 0); $writer = start_writer() },
	'MinIO killed'      => sub {
		stop_watching($_) for qw(s3_log s3_cursor);
		stop_minio($minio);
		start_minio($minio);
		$watches{$_} = start_watching($_) for qw(s3_log s3_cursor);
	});
my @migrations = ('RENAME cOLD TO cNEW', 'DROP cOLD, ADD cNEW numeric(5)', 'ALTER cOLD TYPE numeric(20); ALTER TABLE accounts RENAME cOLD TO cNEW');

# From here on, a crash takes back the last commits.
sql($node, "ALTER SYSTEM SET synchronous_commit = off; SELECT pg_reload_conf(); SELECT incsync_schedule(name, 'continuous') FROM incsync.streams");
my %happened;
for my $round (1 .. $faults)
{
	my $name = (sort keys %faults)[ rand keys %faults ];

	# A schedule would wait longer after each failure.
	sql($node, "SELECT incsync_pause('*'); SELECT incsync_resume('*')");
	sleep 0.3 + rand 0.8;
	if ($round % 4 == 0)
	{
		sql($src, 'ALTER TABLE accounts ' . $migrations[ rand @migrations ] =~ s/OLD/$column/gr =~ s/NEW/$column + 1/ger);
		sql($src, 'UPDATE accounts SET c' . ++$column . " = $round, at = now() WHERE id = (SELECT min(id) FROM accounts)");
	}
	$faults{$name}->();
	$happened{$name}++;
}
$writer->kill_kill(grace => 0);
wait_for($src, "NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'pgbench')");
sql($node, 'SELECT incsync_unschedule(name) FROM incsync.streams');
wait_for($node, 'NOT EXISTS (SELECT FROM incsync.progress)');
sql($src, 'SELECT transfer(1, 2, 3)');

for my $name (sort keys %streams)
{
	my $url = $streams{$name}[0];

	# The first may only end a pass that was cut off.
	run_stream($node, $name) for 1, 2;
	stop_watching($name);
	same_in_lake($src, $name eq 's3_log' ? 'balances' : 'accounts', $url, "$name equals its source");
	is(verify($node, $name), '0|0|0|0', 'and verifies');
	has_only_needed_files($url, $name =~ /s3/ ? [ s3_names($minio, "$name/") ] : "$folder/$name", 'and nothing is left over');
	cmp_ok($snapshots{$name}, '>', 2, 'and its reader has seen it change');
}
is_deeply(\@wrong, [], 'no reader has seen a part of a commit');
is(sql($node, "SELECT DISTINCT stream, error_message FROM incsync.runs WHERE error_code !~ '^(08|57|40001|42703)'"), '', 'no run failed but for a fault, or a column that went in the middle of it');
diag "Seed $seed, $faults faults: " . join ', ', map { "$happened{$_} x $_" } sort keys %happened;
diag 'Snapshots read: ' . join ', ', map { "$snapshots{$_} of $_" } sort keys %snapshots;

done_testing();

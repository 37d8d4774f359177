# Writers that commit late, while workers die, servers crash and connections break.
# FAULTS sets the length. SEED fixes the faults and the writers' choices, but not their timing.
use strict;
use warnings;

use FileTest qw(duckdb files_in has_duckdb new_folder);
use IncsyncTest ':all';
use PostgreSQL::Test::Utils;
use Proxy;
use Test::More;
use Time::HiRes qw(sleep);

my $faults = $ENV{FAULTS} // 20;
my $seed   = $ENV{SEED}   // 1;

my ($src, $dst) = start_pair('max_prepared_transactions = 16', 'max_worker_processes = 16', 'deadlock_timeout = 100ms',
	'wal_level = logical', 'max_wal_senders = 10');
my $proxy     = Proxy->start(socket => $src->host . '/.s.PGSQL.' . $src->port);
my $directory = PostgreSQL::Test::Utils::tempdir();
srand $seed;

sql($src, "CREATE TABLE orders (id bigserial PRIMARY KEY, amount int NOT NULL, updated_at timestamptz NOT NULL DEFAULT now());
	CREATE INDEX ON orders (updated_at); CREATE VIEW orders_view AS TABLE orders;
	CREATE TABLE events (id bigserial PRIMARY KEY, amount int NOT NULL);
	CREATE TABLE readings (amount int NOT NULL, taken_at timestamptz NOT NULL DEFAULT now()); CREATE INDEX ON readings (taken_at);
	INSERT INTO readings SELECT i % 3, now() - i / 10 * interval '1 second' FROM generate_series(1, 5000) i;
	INSERT INTO orders (amount) SELECT generate_series(1, 5000); INSERT INTO events (amount) SELECT generate_series(1, 5000);
	CREATE TABLE visits (LIKE orders INCLUDING INDEXES, day timestamp GENERATED ALWAYS AS (timestamp '2024-01-01' + id / 500 * interval '1 day') STORED);
	ALTER TABLE visits ALTER id ADD GENERATED ALWAYS AS IDENTITY, ALTER updated_at SET DEFAULT now(); INSERT INTO visits (amount) SELECT generate_series(1, 5000);
	CREATE ROLE reader LOGIN REPLICATION; GRANT SELECT ON orders, orders_view, events, readings, visits TO reader; CREATE PUBLICATION orders FOR TABLE orders");

# Its place comes from a sequence, under the lock of the row, and so is in order for each id.
sql($src, "CREATE TABLE audit (place bigserial, op text, id bigint, amount int, updated_at timestamptz);
	CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS \$\$ DECLARE r orders = coalesce(NEW, OLD);
		BEGIN INSERT INTO audit VALUES (DEFAULT, translate(left(TG_OP, 1), 'IUD', 'cud'), r.id, r.amount, r.updated_at); RETURN NULL; END \$\$;
	CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON orders FOR EACH ROW EXECUTE FUNCTION audit()");

# Each has its source, its table there, its cursor or none for mode log, its deletes, the table that it must equal, and its write mode.
my %streams = (
	by_time     => [ "'remote'", 'orders',      'updated_at', 'hard', 'orders' ],
	by_view     => [ "'remote'", 'orders_view', 'updated_at', 'soft', 'orders' ],
	by_sequence => [ "'remote'", 'events',      'id',         'hard', 'events' ],
	by_xmin     => [ "'remote'", 'orders',      'xmin',       'hard', 'orders' ],
	versions    => [ "'remote'", 'orders',      'updated_at', 'hard', 'orders', 'append' ],
	periods     => [ "'remote'", 'orders',      'updated_at', 'hard', 'orders', 'scd2' ],
	keyless     => [ "'remote'", 'readings',    'taken_at',   'ignore', 'readings', 'append' ],
	log_merged  => [ "'remote'", 'orders',      undef,        'hard', 'orders' ],
	log_events  => [ "'remote'", 'orders',      undef,        'hard', 'orders', 'append' ],
	log_periods => [ "'remote'", 'orders',      undef,        'hard', 'orders', 'scd2' ],
	sifted      => [ "'remote'", 'orders',      'updated_at', 'hard', 'orders' ],
	log_sifted  => [ "'remote'", 'orders',      undef,        'hard', 'orders' ],
	chained     => [ 'NULL',     'by_time',     'updated_at', 'hard', 'orders' ]);
my @names   = sort keys %streams;
my %current = (
	by_view  => '(SELECT id, amount, updated_at FROM by_view WHERE _incsync_deleted_at IS NULL)',
	periods  => '(SELECT id, amount, updated_at FROM periods WHERE _incsync_valid_to IS NULL)',
	versions => "(SELECT id, amount, updated_at FROM (SELECT DISTINCT ON (id) * FROM versions ORDER BY id, _incsync_seq DESC) v WHERE _incsync_op <> 'd')",
	keyless  => '(SELECT amount, taken_at FROM keyless)');
@current{qw(log_events log_periods)} = ($current{versions} =~ s/versions/log_events/r, $current{periods} =~ s/periods/log_periods/r);

sql($dst, "SELECT incsync_alter_source('remote', 'host=127.0.0.1 port=@{[ $proxy->port ]} user=reader')");
for my $name (@names)
{
	my ($source, $table, $cursor, $deletes, undef, $write_mode) = @{ $streams{$name} };
	my $reading = $cursor ? qq{"cursor_column": "$cursor"} : '"mode": "log", "publication": "orders"';
	$write_mode //= 'merge';
	sql($dst, "SELECT incsync_create_stream('$name', $source, '$table', upsert_key => CASE WHEN '$name' <> 'keyless' THEN 'id' END,
		options => '{$reading, \"deletes\": \"$deletes\", \"write_mode\": \"$write_mode\", \"chunk_rows\": 500}')");
}

# One version in fifty is a bad row to these.
my @sifting = grep { /sifted/ } @names;
sql($dst, qq{ALTER TABLE $_ ADD CONSTRAINT picky CHECK (amount % 50 <> 0); SELECT incsync_alter_stream('$_', '{"on_error": "quarantine"}')}) for @sifting;

# Each has its table, the path below its folder, and its options.
my %file_streams = (
	files_by_day  => [ 'visits',   '{part_year_month}/{part_day}', '"cursor_column": "updated_at", "partition_column": "day", "deletes": "hard"' ],
	files_keyless => [ 'readings', '',                             '"cursor_column": "taken_at"' ],
	log_files     => [ 'orders',   '',                             '"mode": "log", "publication": "orders"' ]);
my @file_names = has_duckdb('the streams of the chaos test that write files') ? sort keys %file_streams : ();
my @all_names  = (@names, @file_names);
my $folder     = new_folder();
for my $name (@file_names)
{
	my ($table, $path, $options) = @{ $file_streams{$name} };
	sql($dst, "SELECT incsync_create_stream('$name', 'remote', '$table', 'file://$folder/$name/$path', options => '{$options, \"chunk_rows\": 500, \"file_max_rows\": 200}')");
}

# They have their slots before the first write, and most of their copies still to make.
run_stream($dst, $_, '"max_run_rows": 500') for grep { /^log/ } @all_names;

sql($dst, "CREATE EXTENSION postgres_fdw; CREATE TABLE by_recipe (LIKE by_time INCLUDING ALL);
	CREATE SERVER fdw FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '@{[ $proxy->port ]}', dbname 'postgres');
	CREATE USER MAPPING FOR CURRENT_USER SERVER fdw OPTIONS (user 'reader'); IMPORT FOREIGN SCHEMA public LIMIT TO (orders) FROM SERVER fdw INTO public");
my $recipe = "INSERT INTO by_recipe SELECT * FROM orders WHERE updated_at >= (SELECT coalesce(max(updated_at), '-infinity') FROM by_recipe)
	ON CONFLICT (id) DO UPDATE SET amount = excluded.amount, updated_at = excluded.updated_at";

# From here on, a crash of the destination takes back its last commits.
sql($dst, 'ALTER SYSTEM SET synchronous_commit = off');
$dst->reload;

append_to_file("$directory/writer.sql", <<'END');
\set amount random(1, 1000000000)
\set back random(0, 3000)
\set kind random(1, 100)
\set pause random(1, 1500)
BEGIN;
\if :kind <= 5
\sleep :pause ms
\endif
INSERT INTO orders (amount) VALUES (:amount);
INSERT INTO events (amount) VALUES (:amount);
INSERT INTO readings (amount) VALUES (:amount % 3), (:amount % 2);
INSERT INTO visits (amount) VALUES (:amount);
SAVEPOINT inner_work;
UPDATE orders SET amount = :amount, updated_at = now() WHERE id = (SELECT max(id) - :back FROM orders);
UPDATE visits SET amount = :amount, updated_at = now() WHERE id = (SELECT max(id) - :back FROM visits);
RELEASE inner_work;
\if :kind % 7 = 0
DELETE FROM orders WHERE id = (SELECT max(id) - 1 - :back / 2 FROM orders);
DELETE FROM events WHERE id = (SELECT max(id) - :back FROM events);
DELETE FROM visits WHERE id = (SELECT max(id) - 1 - :back / 2 FROM visits);
\endif
\if :kind > 90
\sleep :pause ms
\endif
\if :kind % 25 = 0
PREPARE TRANSACTION ':amount';
\sleep :pause ms
COMMIT PREPARED ':amount';
\elif :kind % 33 = 0
ROLLBACK;
\else
COMMIT;
\endif
\sleep 10 ms
END

# Starts a command again whenever it ends. Returns a function that stops that.
sub repeat
{
	my ($name, @command) = @_;
	append_to_file("$directory/$name", '');
	my $loop = IPC::Run::start([ 'sh', '-c', 'while [ -e "$0" ]; do "$@"; sleep 0.1; done', "$directory/$name", @command ], '>&', '/dev/null');
	return sub { unlink "$directory/$name"; $loop->finish };
}

sub start_writers
{
	return IPC::Run::start([ qw(pgbench -n -c 8 -T 3600 -f), "$directory/writer.sql", '--random-seed=' . int rand 1e9, $src->connstr('postgres') ],
		'>&', '/dev/null');
}

sub commit_prepared
{
	sql($src, "SELECT format('COMMIT PREPARED %L', gid) FROM pg_prepared_xacts \\gexec");
}

sub hit_process
{
	my ($node, $action, $condition) = @_;
	wait_for($node, "coalesce((SELECT $action(pid) FROM (SELECT pid FROM pg_stat_activity WHERE $condition ORDER BY random() LIMIT 1) p), false)");
}

my $writers = start_writers();
my %faults  = (
	'worker terminated'   => sub { hit_process($dst, 'pg_terminate_backend', "backend_type = 'incsync worker'") },
	'worker cancelled'    => sub { hit_process($dst, 'pg_cancel_backend',    "backend_type = 'incsync worker'") },
	'reader terminated'   => sub { hit_process($src, 'pg_terminate_backend', "application_name = 'incsync'") },
	'connections cut'     => sub { wait_for($src, "EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'incsync')"); $proxy->cut_connections },
	'destination crashed' => sub { $dst->stop('immediate'); $dst->start },
	'source crashed'      => sub {
		$src->stop('immediate');
		$writers->kill_kill;
		$src->start;
		commit_prepared();
		$writers = start_writers();
	});

my @psql    = ('psql', '-X', $dst->connstr('postgres'), '-c');
my @runners = (repeat('recipe', @psql, $recipe), map { repeat($_, @psql, "SELECT incsync_run('$_')") } @all_names);
my %happened;
for (1 .. $faults)
{
	my $fault = (sort keys %faults)[ rand keys %faults ];
	sleep 0.2 + rand 1.5;
	$faults{$fault}->();
	$happened{$fault}++;
}

# Some faults make a stream read all again, which would hide a gap, so calm runs follow them.
my $calm_from = sql($dst, 'SELECT now()');
wait_for($dst, "count(*) = @{[ scalar @all_names ]} FROM (SELECT FROM incsync.runs
	WHERE status = 'succeeded' AND started_at > '$calm_from' GROUP BY stream HAVING count(*) >= 8) s");
$_->() for @runners;
$writers->kill_kill;
wait_for($src, "NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'pgbench')");
commit_prepared();

# This run may only finish a pass that a fault has cut off.
run_stream($dst, $_) for @names;

for my $name (@sifting)
{
	run_stream($dst, $name);
	is(sql($dst, "SELECT key->'id' FROM incsync.rejected WHERE stream = '$name' ORDER BY 1"), sql($src, 'SELECT id FROM orders WHERE amount % 50 = 0 ORDER BY 1'),
		"$name has rejected just the bad rows");
	sql($dst, "ALTER TABLE $name DROP CONSTRAINT picky; SELECT incsync_retry('$name')");
}

sql($dst, $recipe);
for my $name (@names)
{
	run_stream($dst, $name);
	ok(rows_of($dst, $current{$name} // $name) eq rows_of($src, $streams{$name}[4]), "$name equals its source")
	  or diag sql($dst, "SELECT * FROM incsync_verify('$name')");
}

my $events = "SELECT id, string_agg(op || CASE WHEN op <> 'd' THEN concat(amount, ' ', updated_at) ELSE '' END, ',' ORDER BY place) FROM %s GROUP BY id ORDER BY id";
ok(sql($dst, sprintf $events, "(SELECT *, _incsync_op AS op, _incsync_seq AS place FROM log_events WHERE _incsync_op <> 'r') e") eq sql($src, sprintf $events, 'audit'),
	'the history from the log equals the audit table, event for event');

# In SQL that DuckDB and PostgreSQL answer alike, but for the function that gives an instant in microseconds.
sub files_equal
{
	my ($stream, $query, $table, $name, $table_of_files) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $files    = sprintf $table_of_files // '%s', "read_parquet('$folder/$stream/**/*.parquet')";
	my $expected = sql($src, sprintf $query =~ s/epoch_us\((\w+)\)/(extract(epoch FROM $1) * 1e6)::bigint/r, $table);
	die "$table is empty, so comparing it proves nothing" if $expected eq '';
	ok(duckdb(sprintf $query, $files) eq $expected, $name);
}

SKIP:
{
	skip 'duckdb is missing', 6 unless @file_names;
	run_stream($dst, $_) for @file_names;
	files_equal('files_by_day',  'SELECT id, amount, epoch_us(updated_at) FROM %s ORDER BY 1', 'visits',   'partitions equal their source');
	files_equal('files_keyless', 'SELECT amount, epoch_us(taken_at) FROM %s ORDER BY 1, 2',    'readings', 'added files have each row once');
	files_equal('log_files', $events =~ s/updated_at/epoch_us(updated_at)/r, 'audit', 'the files from the log equal the audit table, event for event',
		"(SELECT *, _incsync_op AS op, _incsync_seq AS place FROM %s WHERE _incsync_op <> 'r')");
	files_equal('log_files', 'SELECT id, amount, epoch_us(updated_at) FROM %s ORDER BY 1', 'orders', 'and their last events are the rows of the source',
		"(FROM (SELECT DISTINCT ON (id) * FROM %s ORDER BY id, _incsync_seq DESC) WHERE _incsync_op <> 'd')");
	is(duckdb("SELECT count(*) - count(DISTINCT _incsync_seq) FROM '$folder/log_files/*.parquet'"), 0, 'no two events have one number');
	is(scalar(() = files_in($folder)), sql($dst, 'SELECT count(*) FROM incsync.files WHERE written_at IS NOT NULL'), 'no file is left over');
}

# No writer gives a row the same values twice, nor brings one back.
is(sql($dst, "SELECT id FROM versions GROUP BY id, amount, updated_at, _incsync_op = 'd' HAVING count(*) > 1"), '', 'no version was appended twice');
is(sql($dst, 'SELECT id FROM periods GROUP BY id, amount, updated_at HAVING count(*) > 1'), '', 'no period was opened twice');
is(sql($dst, 'SELECT count(*) > 0, bool_and(_incsync_valid_to IS NOT DISTINCT FROM next) FROM (SELECT *,
	lead(_incsync_valid_from) OVER (PARTITION BY id ORDER BY _incsync_valid_from) AS next FROM periods) p WHERE next IS NOT NULL'), 't|t', 'periods have no gap or overlap');
is(sql($dst, "SELECT DISTINCT stream, error_message FROM incsync.runs WHERE error_code !~ '^(08|57)'"), '', 'no run failed but for a fault');
is(sql($dst, "SELECT stream, w FROM incsync.runs, unnest(warnings) w WHERE w LIKE '%checkpoint differ%'"), '', 'no check after a crash found a gap');
is(sql($dst, "SELECT count(*) FROM incsync.runs WHERE status = 'running'"), 0, 'no record is left open');

my %by_recipe = map  { $_ => 1 } split /\n/, rows_of($dst, 'by_recipe');
my @rows      = split /\n/, rows_of($src, 'orders');
my $wrong     = grep { !$by_recipe{$_} } @rows;
diag "Seed $seed, $faults faults: " . join ', ', map { "$happened{$_} x $_" } sort keys %happened;
diag 'Events: ' . sql($src, 'SELECT count(*) FROM audit');
diag 'Runs: ' . sql($dst, "SELECT string_agg(n || ' ' || status, ', ') FROM (SELECT status, count(*) n FROM incsync.runs GROUP BY 1 ORDER BY 2 DESC) s");
diag sprintf 'The usual recipe left %d of %d rows missing or stale (%.1f%%), and kept every deleted one.', $wrong, scalar @rows, 100 * $wrong / @rows;
cmp_ok($wrong, '>', 0, 'the load is one that defeats the usual recipe');

done_testing();

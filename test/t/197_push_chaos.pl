# Streams from one server through a second to a third, while the link breaks around COMMIT and all three crash.
# FAULTS sets the length. SEED fixes the faults and the writers' choices, but not their timing.
use strict;
use warnings;

use Bank        qw(create_bank start_transfers);
use IncsyncTest ':all';
use PushTest ':all';
use Test::More;
use Time::HiRes qw(sleep);

my $faults = $ENV{FAULTS} // 20;
my $seed   = $ENV{SEED}   // 1;
my ($src, $pusher, $dst, $proxy) = start_three('max_worker_processes = 20', "shared_preload_libraries = 'incsync'", 'incsync.max_workers = 10');
srand $seed;

create_bank($src);
sql($src, "CREATE TABLE readings (account int NOT NULL, changed_at timestamptz NOT NULL DEFAULT now()); CREATE INDEX ON readings (changed_at);
	CREATE TABLE audit (place bigserial, id int, balance bigint);
	CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.audit VALUES (DEFAULT, NEW.id, NEW.balance); INSERT INTO public.readings VALUES (NEW.id % 2); RETURN NULL; END';
	CREATE TRIGGER audit AFTER UPDATE ON bank.accounts FOR EACH ROW EXECUTE FUNCTION audit()");

my %by_cursor = (cursor_column => '"changed_at"', chunk_rows => 500);
my %accounts  = (source_table  => '"bank.accounts"');
my %streams   = (
	merged   => { %by_cursor, source_table => '"bank.history"', deletes => '"hard"', max_delete_fraction => 1 },
	versions => { %by_cursor, %accounts, write_mode => '"append"' },
	periods  => { %by_cursor, %accounts, write_mode => '"scd2"' },
	sifted   => { %by_cursor, %accounts, on_error   => '"quarantine"' },
	readings => { %by_cursor, write_mode => '"append"' },
	events   => { %accounts, mode => '"log"', write_mode => '"append"' },
	bank     => { source_table => '"bank.*"', destination => '"bank.{stream_table}"', mode => '"log"', consistent => 'true', copy_schema => '"constraints"' });
for my $name (sort keys %streams)
{
	create_push($name, %{ $streams{$name} });
	run_stream($pusher, $name) if $streams{$name}{mode};
}

sql($dst, 'ALTER TABLE dw.sifted ADD CONSTRAINT picky CHECK (balance % 20 <> 1)');

# From here on, a crash of the pushing server takes back its last commits.
sql($pusher, "ALTER SYSTEM SET synchronous_commit = off; SELECT pg_reload_conf();
	SELECT incsync_alter_stream(name, '{\"retries\": 100}'), incsync_schedule(name, 'continuous') FROM incsync.streams WHERE group_id IS NULL");
my $stop_writers = start_transfers($src, $seed);

sub end_process
{
	my ($node, $action, $condition) = @_;
	wait_for($node, "coalesce((SELECT $action(pid) FROM (SELECT pid FROM pg_stat_activity WHERE $condition ORDER BY random() LIMIT 1) p), false)");
}

sub crash
{
	my ($node) = @_;
	$node->stop('immediate');
	$node->start;
}

my %faults = (
	(map { ("link cut $_ COMMIT" => $_) } qw(before during after)),
	'COMMIT delivered late' => 'late',
	'worker terminated'     => sub { end_process($pusher, 'pg_terminate_backend', "backend_type = 'incsync worker'") },
	'writer terminated'     => sub { end_process($dst,    'pg_terminate_backend', "usename = 'loader'") },
	'pusher crashed'        => sub { crash($pusher) },
	'destination crashed'   => sub { crash($dst) },
	'source crashed'        => sub { crash($src); $stop_writers->(); $stop_writers = start_transfers($src, int rand 1e9) });

# A schedule would wait longer after each failure.
sub restart_streams
{
	sql($pusher, "SELECT incsync_pause('*'); SELECT incsync_resume('*')");
}

my $balances = 'SELECT (SELECT sum(balance) FROM bank.accounts) = ALL (ARRAY[(SELECT sum(balance) FROM bank.tellers), (SELECT sum(balance) FROM bank.branches),
	(SELECT coalesce(sum(delta), 0) FROM bank.history)])';
my (%happened, %reads);
for (1 .. $faults)
{
	my $name  = (sort keys %faults)[ rand keys %faults ];
	my $fault = $faults{$name};
	restart_streams();
	sleep 0.3 + rand 0.8;
	ref $fault ? $fault->() : $proxy->cut_at_commit($fault)->();
	$happened{$name}++;
	$reads{ sql($dst, $balances) }++;
}
$stop_writers->();
wait_for($src, "NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'pgbench')");
sql($pusher, 'SELECT incsync_unschedule(name) FROM incsync.streams WHERE group_id IS NULL');
wait_for($pusher, 'NOT EXISTS (SELECT FROM incsync.progress)');

# The first run may only finish a pass that a fault has cut off.
run_stream($pusher, $_) for (sort keys %streams) x 2;

sub equal_rows
{
	my ($original, $copy, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $expected = rows_of($src, $original) or die "$original is empty";
	my %surplus;
	$surplus{$_}++ for split /\n/, $expected;
	$surplus{$_}-- for split /\n/, rows_of($dst, $copy);
	is(join(' ', map { "$surplus{$_} x $_" } grep { $surplus{$_} } sort keys %surplus), '', $name);
}

my $columns = 'id, balance, branch, changed_at';
equal_rows("bank.$_",       "bank.$_",   "$_ of the consistent group equals its source") for qw(branches tellers accounts history);
equal_rows('bank.history',  'dw.merged', 'so does the merged table');
is(sql($pusher, "SELECT key->'id' FROM incsync.rejected ORDER BY 1"), sql($src, 'SELECT id FROM bank.accounts WHERE balance % 20 = 1 ORDER BY 1'), 'just the bad rows are rejected');
sql($dst,    'ALTER TABLE dw.sifted DROP CONSTRAINT picky');
sql($pusher, "SELECT incsync_retry('sifted')");
equal_rows('bank.accounts', 'dw.sifted', 'and a retry brings them');
equal_rows('bank.accounts', "(SELECT DISTINCT ON (id) $columns FROM dw.versions ORDER BY id, _incsync_seq DESC)", 'the last versions');
equal_rows('bank.accounts', "(SELECT $columns FROM dw.periods WHERE _incsync_valid_to IS NULL)",                  'and the open periods');
equal_rows('readings',      '(SELECT account, changed_at FROM dw.readings)',                                      'each row without a key was appended once');
equal_rows('(SELECT id, array_agg(balance ORDER BY place) FROM audit GROUP BY id)',
	"(SELECT id, array_agg(balance ORDER BY _incsync_seq) FROM dw.events WHERE _incsync_op = 'u' GROUP BY id)", 'and each event of the log, in order');
is(sql($dst, "SELECT id FROM dw.$_ GROUP BY $columns HAVING count(*) > 1"), '', "no row of $_ came twice") for qw(versions periods);
is_deeply(\%reads, { t => $faults }, 'the consistent group has balanced after each fault');
is(sql($pusher, "SELECT DISTINCT stream, error_message FROM incsync.runs WHERE error_code !~ '^(08|57|40001)'"), '', 'no run failed but for a fault');
cmp_ok(sql($pusher, "SELECT count(*) FROM incsync.runs, unnest(warnings) w WHERE w LIKE 'going on from the position%'"), '>', 0, 'the destination has been ahead');
diag "Seed $seed, $faults faults: " . join ', ', map { "$happened{$_} x $_" } sort keys %happened;
diag 'Events: ' . sql($src, 'SELECT count(*) FROM audit');

done_testing();

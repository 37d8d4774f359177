# What a stream tells its DBA: few messages, true reasons, small records, and alerts through the real exporter and Prometheus.
use strict;
use warnings;

use HTTP::Tiny;
use IncsyncTest qw(sql try_sql wait_for run_stream);
use JSON::PP;
use ModeTest qw(:all);
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep);

my ($source, $destination) = start_mode_pair("shared_preload_libraries = 'incsync'", 'max_worker_processes = 12');

sub count_messages
{
	my ($messages) = @_;
	return scalar(() = $messages =~ /(?:NOTICE|WARNING):/g);
}

with_modes_here('a group of many tables', 'cursor', 'xmin', 'log', sub {
	my ($mode) = @_;
	sql($source, join '', map { "CREATE TABLE src.t$_ (id int PRIMARY KEY, c bigint); INSERT INTO src.t$_ VALUES (1, 1);" } 1 .. 20);
	sql($source, join '', map { "CREATE TABLE src.keyless$_ (c bigint);" } 1 .. 6);
	my $created = add_group();
	cmp_ok(count_messages($created), '<=', 5, 'is created with a few messages') or diag $created;
	like($created, qr/20 tables were added.*6 tables were left out/s, 'that sum it up');
	unlike($created, qr/cursor_column|by xmin/, 'and speak of no cursor') if $mode eq 'log';
	is(sql($destination, "SELECT count(*) FROM incsync.streams, jsonb_object_keys(left_out) WHERE name = 'g'"), 6, 'and the reasons are a query away');

	my (undef, $ran) = try_sql($destination, "SELECT incsync_run('g')");
	cmp_ok(count_messages($ran), '<=', 5, 'its first run says little') or diag $ran;
	my (undef, $reset) = try_sql($destination, q(SELECT incsync_alter_stream('g', '{"where": "id > 0"}')));
	cmp_ok(count_messages($reset), '<=', 5, 'and so does a change of all members') or diag $reset;
});

sub reason
{
	my ($stream) = @_;
	return sql($destination, "SELECT reason FROM incsync.status WHERE stream = '$stream'");
}

fresh_case('a chain of streams', 'cursor', sub {
	sql($source, 'CREATE TABLE src.t (id int PRIMARY KEY, c bigint); INSERT INTO src.t VALUES (1, 1)');
	add_stream('t', '"schedule": "1h"');
	sql($destination, "SELECT incsync_create_stream('second', NULL, 'dst.t', 'dst.second', 'c', schedule => '1h');
		SELECT incsync_create_stream('third', NULL, 'dst.second', 'dst.third', 'c', schedule => '1h')");
	run_together();
	is(reason('third'), '', 'has no reason while all is well');

	sql($source, 'ALTER TABLE src.t RENAME c TO d');
	isnt(run_error('t'), '', 'its first fails');
	is(reason($_), 'upstream stream "t" is failing', "and $_ names it") for qw(second third);
	sql($source, 'ALTER TABLE src.t RENAME d TO c');
	run_stream($destination, 't');
	sql($destination, "SELECT incsync_pause('second')");
	is(reason('third'), 'upstream stream "second" is paused', 'as it does one that is paused');
	sql($destination, "SELECT incsync_resume('second'), incsync_unschedule('t')");
	is(reason('third'), 'upstream stream "t" has no schedule', 'or that nothing runs');
});

fresh_case('a day of one-second runs', 'cursor', sub {
	sql($source, 'CREATE TABLE src.t (id int PRIMARY KEY, c bigint)');
	add_stream('t');
	sql($destination, <<~'SQL');
		INSERT INTO incsync.runs (stream, started_by, status, started_at, finished_at, duration, rows_read, rows_inserted)
		SELECT 't', 'scheduler', CASE WHEN n % 10000 = 5000 THEN 'failed' ELSE 'succeeded' END, at, at, '1 ms', 2, 1
		FROM generate_series(86400, 1, -1) n, LATERAL (SELECT now() - n * interval '1 second') t (at);
		SELECT setval(pg_get_serial_sequence('incsync.runs', 'run_id'), 509 * 1000 - 1);
		SQL
	run_stream($destination, 't');
	my $old = "incsync.runs WHERE started_by = 'scheduler'";
	cmp_ok(sql($destination, "SELECT count(*) FROM $old"), '<', 2 * 3600 + 100, 'keeps the last two hours, and a record for each of the others');
	is(sql($destination, "SELECT sum(runs), sum(rows_read), sum(rows_inserted), sum(duration) FROM $old"), '86400|172800|86400|00:01:26.4', 'with the same totals');
	is(sql($destination, "SELECT count(*) FROM $old AND status = 'failed'"), 9, 'and every failure');
});

my $tools = $ENV{PROMETHEUS_BINDIR};
my @processes;
END { $_->kill_kill for @processes }

sub start_program
{
	my ($program, @arguments) = @_;
	my $address = '127.0.0.1:' . PostgreSQL::Test::Cluster::get_free_port();
	push @processes, IPC::Run::start([ "$tools/$program", "--web.listen-address=$address", @arguments ], '>&', "$PostgreSQL::Test::Utils::log_path/890_$program.log");
	return $address;
}

sub alerts_become
{
	my ($prometheus, $expected, $name) = @_;
	my $alerts;
	for (1 .. 10 * $PostgreSQL::Test::Utils::timeout_default)
	{
		my $response = HTTP::Tiny->new(proxy => undef, http_proxy => undef)->get("http://$prometheus/api/v1/alerts");
		$alerts = $response->{success} ? join ', ', sort map { join ' ', grep { defined } @{ $_->{labels} }{qw(alertname stream)} } @{ decode_json($response->{content})->{data}{alerts} } : 'no answer';
		last if $alerts eq $expected;
		sleep 0.1;
	}
	is($alerts, $expected, $name);
}

SKIP:
{
	diag 'SKIPPED: the test of the alerts. It needs the packages of Prometheus and its postgres_exporter.' unless $tools;
	skip 'Prometheus is missing', 1 unless $tools;
	fresh_case('the alerts', 'log', sub {
		sql($source, join '', map { "CREATE TABLE src.$_ (id int PRIMARY KEY); INSERT INTO src.$_ VALUES (1);" } qw(well failing stale held rejecting differing));
		add_stream($_, '"schedule": "1h", "on_error": "quarantine"') for qw(well failing stale held rejecting differing);
		run_together();
		sql($destination, 'CREATE ROLE watcher LOGIN IN ROLE pg_monitor');

		# No test can wait for 10 GB of WAL.
		my $folder   = PostgreSQL::Test::Utils::tempdir();
		my $exporter = do {
			local $ENV{DATA_SOURCE_NAME} = "host=@{[ $destination->host ]} port=@{[ $destination->port ]} dbname=postgres user=watcher sslmode=disable";
			start_program('prometheus-postgres-exporter', '--extend.query-path=monitoring/queries.yaml', '--disable-default-metrics', '--disable-settings-metrics');
		};
		append_to_file("$folder/alerts.yaml", slurp_file('monitoring/alerts.yaml') =~ s/10 \* 2 \^ 30/8 * 2 ^ 20/r);
		append_to_file("$folder/prometheus.yaml", "global: {scrape_interval: 1s, evaluation_interval: 200ms}\nrule_files: [alerts.yaml]\n"
			  . "scrape_configs: [{job_name: postgres, static_configs: [{targets: ['$exporter']}]}]\n");
		my $prometheus = start_program('prometheus', "--config.file=$folder/prometheus.yaml", "--storage.tsdb.path=$folder/data");
		alerts_become($prometheus, 'IncsyncMetricsMissing', 'before the first scrape');
		alerts_become($prometheus, '',                      'none while all is well');

		sql($destination, q(ALTER TABLE dst.rejecting ADD CHECK (id < 2); ALTER TABLE dst.failing ADD CHECK (id < 2); DELETE FROM dst.differing;
			INSERT INTO dst.differing VALUES (5); SELECT incsync_alter_stream('failing', '{"on_error": "fail"}')));
		sql($source, "INSERT INTO src.rejecting VALUES (2); INSERT INTO src.failing VALUES (2); SELECT pg_logical_emit_message(true, 'filler', repeat('x', 9000000))");
		run_error('failing') for 1 .. 3;

		# A slot lets go of WAL once it has read and confirmed a checkpoint.
		for (1 .. 3)
		{
			sql($source, 'CHECKPOINT');
			run_stream($destination, $_) for qw(well stale held rejecting differing);
		}
		sql($destination, q(SELECT incsync_alter_stream('differing', '{"verify_schedule": "1s"}');
			UPDATE incsync.checkpoints SET fresh_as_of = now() - interval '2 hours' WHERE stream = 'stale';
			DELETE FROM incsync.released WHERE stream = 'held'));
		alerts_become($prometheus,
			'IncsyncRowsRejected rejecting, IncsyncSlotHoldsWal failing, IncsyncStreamFailing failing, IncsyncStreamStale stale, IncsyncStreamUnattended held, IncsyncVerificationFailed differing',
			'and one for each fault');
	});
}

done_testing();

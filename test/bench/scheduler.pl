# Measures the scheduler: its cost when idle, its delay, and a thousand streams a minute.
use strict;
use warnings;

use Bench      qw(sql private_megabytes);
use List::Util qw(sum);
use POSIX      qw(sysconf _SC_CLK_TCK);

my ($socket_directory, $source, $destination, $password) = @ARGV;
my $streams = $ENV{STREAMS} // 1000;
my $minutes = $ENV{MINUTES} // 4;
local $| = 1;

Bench::use_servers($socket_directory, $source, $password);

# With that of the children that it has waited for.
sub cpu_seconds
{
	my ($pid) = @_;
	open my $file, '<', "/proc/$pid/stat" or die "/proc/$pid/stat: $!";
	my @fields = split ' ', <$file> =~ s/.*\) //r;
	close $file;
	return sum(@fields[ 11 .. 14 ]) / sysconf(_SC_CLK_TCK);
}

sub measure_delay
{
	sql($source, 'CREATE TABLE ticks (id bigserial PRIMARY KEY, at timestamptz DEFAULT clock_timestamp())');
	sql($destination, 'CREATE TABLE ticks (id bigint PRIMARY KEY, at timestamptz)',
		"SELECT incsync_create_stream('ticks', 'shop', 'ticks', 'ticks', 'id', schedule => '1 second')");
	sql($source, 'DO $$ BEGIN FOR i IN 1..3000 LOOP INSERT INTO ticks DEFAULT VALUES; COMMIT; PERFORM pg_sleep(0.017); END LOOP; END $$',
		'SELECT pg_sleep(3)');
	my ($count, @delays) = split /\|/, sql($destination, "SELECT count(*), percentile_disc(0.5) WITHIN GROUP (ORDER BY delay),
		percentile_disc(0.99) WITHIN GROUP (ORDER BY delay), max(delay) FROM ticks, extract(epoch FROM pg_xact_commit_timestamp(xmin) - at) delay");
	die "only $count of 3000 rows arrived\n" if $count != 3000;
	printf "On a one-second schedule, 3000 commits arrived in a median of %.2f s, 99%% within %.2f s, and all within %.2f s.\n", @delays;
	sql($destination, "SELECT incsync_drop_stream('ticks')");
}

sub create_streams
{
	sql($source, 'CREATE SCHEMA many', "DO \$\$ BEGIN FOR i IN 1..$streams LOOP EXECUTE format('CREATE TABLE many.t%s (id serial PRIMARY KEY, v int);
		INSERT INTO many.t%1\$s (v) SELECT generate_series(1, 100)', i); COMMIT; END LOOP; END \$\$");
	sql($destination, "SELECT incsync_create_stream('many', 'shop', 'many.*', cursor_column => 'id')");
}

sub measure_idle
{
	my ($launcher) = @_;
	my ($postmaster) = sql($destination, "SELECT pg_read_file('postmaster.pid')") =~ /(\d+)/;

	# Autovacuum's workers are children of the postmaster too.
	sql($destination, "SELECT incsync_schedule('many', '\@yearly')", 'ALTER SYSTEM SET autovacuum = off', 'SELECT pg_reload_conf(), pg_sleep(5)');
	sleep 1;
	my $before = cpu_seconds($launcher) + cpu_seconds($postmaster);
	sleep 30;
	printf "With %d streams and none due, the launcher, the postmaster and its finished children used %.2f s of CPU in 30 s.\n",
	  $streams, cpu_seconds($launcher) + cpu_seconds($postmaster) - $before;
	sql($destination, 'ALTER SYSTEM RESET autovacuum', 'SELECT pg_reload_conf()');
}

sub measure_many
{
	my ($launcher) = @_;
	my $first = sql($destination, "SELECT incsync_schedule('many', '* * * * *')", "SELECT date_trunc('minute', now()) + '1 minute'") =~ s/^\s+//r;
	print "\n| Minute | Streams that ran | Last one done after | Launcher's private memory |\n|---|---|---|---|\n";
	for my $minute (1 .. $minutes)
	{
		my $start = "('$first'::timestamptz + interval '1 minute' * ($minute - 1))";
		sql($source, "DO \$\$ BEGIN FOR i IN 1..$streams LOOP EXECUTE format('INSERT INTO many.t%s (v) VALUES (1)', i); END LOOP; END \$\$");
		sql($destination, "SELECT pg_sleep_until($start + '59.9 s')");
		printf "| %d | %d | %.1f s | %.1f MB |\n", $minute, split(/\|/, sql($destination, "SELECT count(DISTINCT stream), extract(epoch FROM max(finished_at) - $start)
			FROM incsync.runs WHERE status = 'succeeded' AND stream <> 'many' AND started_at >= $start AND finished_at < $start + '1 minute'")),
		  private_megabytes($launcher);
	}
}

sql($destination, 'CREATE EXTENSION incsync', "SELECT incsync_create_source('shop', '@{[ Bench::conninfo() ]}')");
my $launcher = sql($destination, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'incsync launcher'");
print "\n";
measure_delay();
create_streams();
measure_idle($launcher);
measure_many($launcher);

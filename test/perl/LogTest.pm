# A pair of clusters for the tests of mode log, and streams that follow the table src.t.
package LogTest;

use strict;
use warnings;

use Exporter 'import';
use IncsyncTest qw(sql start_pair try_sql);

our @EXPORT_OK   = qw(start_log_pair begin_case create_log_stream run_all at_source);
our %EXPORT_TAGS = (all => \@EXPORT_OK);

my ($source, $destination);

sub start_log_pair
{
	my (@settings) = @_;
	($source, $destination) = start_pair('wal_level = logical', 'max_wal_senders = 10', 'max_replication_slots = 12', 'track_commit_timestamp = on', 'fsync = off', @settings);
	return ($source, $destination);
}

# To dst.NAME. Returns the messages.
sub create_log_stream
{
	my ($name, $options) = @_;
	my (undef, $err) = try_sql($destination, "SELECT incsync_create_stream('$name', 'remote', 'src.t', 'dst.$name', mode => 'log', options => '{@{[ $options // '' ]}}')");
	return $err;
}

sub run_all
{
	sql($destination, 'SELECT incsync_run_all(raise_on_error => true)');
}

# Starts afresh with $tables at the source, and runs a stream for each name and its options.
sub begin_case
{
	my ($tables, %streams) = @_;
	sql($destination, 'SELECT incsync_drop_stream(name) FROM incsync.streams WHERE group_id IS NULL');
	sql($_, 'DROP SCHEMA IF EXISTS src, dst CASCADE; CREATE SCHEMA src; CREATE SCHEMA dst') for $source, $destination;
	sql($source, $tables);
	for my $name (sort keys %streams)
	{
		my $messages = create_log_stream($name, $streams{$name});
		die $messages if $messages =~ /ERROR/;
	}
	run_all();
}

sub at_source
{
	return sql($source, "SELECT format('%s slots, %s publications', (SELECT count(*) FROM pg_replication_slots WHERE NOT temporary), (SELECT count(*) FROM pg_publication))");
}

1;

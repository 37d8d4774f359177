# What the benchmarks share: talking to their two clusters, and looking at a process.
package Bench;

use strict;
use warnings;

use Exporter 'import';
use IPC::Run qw(run);

our @EXPORT_OK = qw(psql_command sql private_megabytes);

my ($socket_directory, $conninfo);

# Gives the source its password.
sub use_servers
{
	my ($directory, $source, $password) = @_;
	$socket_directory = $directory;
	$conninfo         = "host=127.0.0.1 port=$source dbname=postgres user=postgres password=$password";
	sql($source, "ALTER ROLE postgres PASSWORD '$password'");
}

# Of the source, over TCP.
sub conninfo
{
	return $conninfo;
}

sub psql_command
{
	my ($port, @statements) = @_;
	my @server = $port eq 'tcp' ? ($conninfo) : ('-h', $socket_directory, '-p', $port, '-U', 'postgres');
	return [ qw(psql -XqAt -v ON_ERROR_STOP=1), @server, map { ('-c', $_) } @statements ];
}

sub sql
{
	my ($port, @statements) = @_;
	my $succeeded = run(psql_command($port, @statements), '>', \my $out, '2>', \my $err);
	die "@statements\n$err" if !$succeeded || $err =~ /ERROR/;
	chomp $out;
	return $out;
}

# Zero once the process is gone.
sub private_megabytes
{
	my ($pid) = @_;
	open my $status, '<', "/proc/$pid/status" or return 0;
	my ($kilobytes) = map { /^RssAnon:\s+(\d+)/ } <$status>;
	close $status;
	return ($kilobytes // 0) / 1024;
}

1;

# Runs scripts through psql, each in a session of its own. Starting psql costs three times as much as a
# session, and the tests have very many, so one process serves until an error ends it.
#
# psql ends when it has no connection. Between scripts it is therefore parked on a socket of ours, which only lets it in.
package Psql;

use strict;
use warnings;

use Exporter 'import';
use File::Temp;
use IO::Select;
use IO::Socket::UNIX;
use IPC::Open3;
use PostgreSQL::Test::Utils;

our @EXPORT_OK = qw(run_script);

my $END = "end of the script $$";

my $folder   = PostgreSQL::Test::Utils::tempdir_short();
my $listener = IO::Socket::UNIX->new(Local => "$folder/.s.PGSQL.1", Listen => 1) or die "$folder: $!";
my $parking  = "host=$folder port=1";
my $psql;

sub environment
{
	return join "\0", map { "$_=$ENV{$_}" } sort keys %ENV;
}

sub start_psql
{
	my ($connection) = @_;
	my $messages     = File::Temp->new;
	my $pid          = open3(my $input, my $output, '>&' . fileno $messages, qw(psql -XAtq -f - -d), $connection);
	return { pid => $pid, input => $input, output => $output, messages => $messages, environment => environment() };
}

# A fork of the test may hold its input open, so closing that would not do.
sub end_psql
{
	kill 'KILL', $psql->{pid};
	local $? = 0;
	waitpid $psql->{pid}, 0;
	undef $psql;
}

# Answers the startup packet with AuthenticationOk and ReadyForQuery.
sub let_psql_park
{
	$psql->{parked} = $listener->accept or die "accept: $!";
	sysread $psql->{parked}, my $startup, 10_000;
	syswrite $psql->{parked}, pack 'a N N a N a', 'R', 8, 0, 'Z', 5, 'I';
}

# Returns the output, and whether psql is still there.
sub read_output
{
	my ($sql)    = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;
	my $output   = '';
	until (substr($output, -1 - length $END) eq "$END\n")
	{
		if (time > $deadline)
		{
			end_psql();
			die "psql timed out while running: $sql";
		}
		my ($ready) = IO::Select->new($psql->{output}, $listener)->can_read(1) or next;
		if ($ready == $listener) { let_psql_park() }
		else                     { sysread($ready, $output, 65_536, length $output) or return ($output, 0) }
	}
	return (substr($output, 0, -1 - length $END), 1);
}

# Returns the output and the messages.
sub run_script
{
	my ($connection, $sql, $on_error_stop) = @_;
	my $script = File::Temp->new;
	print $script $sql;
	close $script or die "$script: $!";

	end_psql() if $psql && $psql->{environment} ne environment();
	my $connect = $psql ? "\\connect '@{[ $connection =~ s/(['\\])/\\$1/gr ]}'" : '';
	my $offset  = $psql ? -s "$psql->{messages}" : 0;
	$psql //= start_psql($connection);

	local $SIG{PIPE} = 'IGNORE';
	syswrite $psql->{input}, join "\n", "\\set ON_ERROR_STOP $on_error_stop", $connect, "\\include '$script'", "\\connect '$parking'", "\\echo $END", '';
	my ($out, $is_running) = read_output($sql);
	my $err = slurp_file("$psql->{messages}", $offset) =~ s/\Q$script\E/<stdin>/gr;

	# What a script's own commands have set must not reach the next one.
	end_psql() if !$is_running || $sql =~ /\\(?!gexec)[a-z]/;
	chomp($out, $err);
	return ($out, $err);
}

1;

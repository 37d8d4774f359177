# An HTTP server on loopback whose answers come from a function, to stand before a real one.
package MockServer;

use strict;
use warnings;

use IO::Socket::INET;
use IPC::Run qw(run);
use POSIX    qw(_exit);

sub read_request
{
	my ($client) = @_;
	my %request = (body => '');
	@request{qw(method path)} = split ' ', readline($client) // return;
	while ((readline($client) // '') =~ /^(.+?): *(.*?)\r$/)
	{
		$request{headers}{ lc $1 } = $2;
	}
	print {$client} "HTTP/1.1 100 Continue\r\n\r\n" if delete $request{headers}{expect};
	read $client, $request{body}, $request{headers}{'content-length'} // 0;
	return \%request;
}

# The function gets method, path, headers and body, and returns a status and a body.
sub start
{
	my ($class, $answer) = @_;
	my $listener = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 8) or die $!;
	my $pid      = fork // die $!;
	return bless { pid => $pid, url => 'http://127.0.0.1:' . $listener->sockport }, $class if $pid;

	local $SIG{PIPE} = 'IGNORE';
	while (my $client = $listener->accept)
	{
		my ($status, $body) = eval { $answer->(read_request($client)) } or next;
		printf {$client} "HTTP/1.1 %d -\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", $status, length $body, $body;
	}
	return _exit(0);
}

# With the Host header as it was, since that is signed.
sub forward
{
	my ($request, $url) = @_;
	my @headers = map { ('-H', "$_: $request->{headers}{$_}") } keys %{ $request->{headers} };
	my @body    = length $request->{body} ? qw(--data-binary @-) : ();
	run([ qw(curl -s --noproxy * -w %{http_code} -X), $request->{method}, @headers, @body, $url . $request->{path} ], '<', \$request->{body}, '>', \my $answer);
	return (substr($answer, -3), substr $answer, 0, -3);
}

sub DESTROY
{
	my ($self) = @_;
	local $? = $?;
	kill 'KILL', $self->{pid};
	waitpid $self->{pid}, 0;
}

1;

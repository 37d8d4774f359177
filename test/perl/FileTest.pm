# Independent readers of the files that incsync writes, and a MinIO server on loopback.
package FileTest;

use strict;
use warnings;

use Exporter 'import';
use File::Find qw(find);
use IO::Socket::INET;
use IPC::Run    qw(run);
use IncsyncTest qw(sql);
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep stat);

our @EXPORT_OK   = qw(require_file_tools has_duckdb new_folder duckdb python files_in file_stamps exported_rows same_as_source start_minio stop_minio s3_curl s3_names url_encoded);
our %EXPORT_TAGS = (all => \@EXPORT_OK);

my $python = $ENV{PYARROW_PYTHON} // 'python3';
my %minio_of_port;

sub output_of
{
	my (@command) = @_;
	my ($out, $err);
	run(\@command, '<', \undef, '>', \$out, '2>', \$err) or die "@command\n$err";
	chomp $out;
	return $out;
}

sub require_file_tools
{
	my $found = eval { output_of(@$_) for [qw(duckdb --version)], [qw(minio --version)], [ $python, '-c', 'import pyarrow' ]; 1 };
	plan skip_all => 'minio, duckdb or pyarrow is missing' unless $found;
}

sub new_folder
{
	return PostgreSQL::Test::Utils::tempdir_short();
}

sub duckdb
{
	my ($sql) = @_;
	return output_of(qw(duckdb -batch -list -noheader -nullvalue), '', '-c', "SET autoinstall_known_extensions = false; $sql");
}

# For a test that goes on without it, and says which part it leaves out.
sub has_duckdb
{
	my ($part) = @_;
	return 1 if eval { duckdb('SELECT 1') };
	diag "SKIPPED: $part, since duckdb is missing";
	return 0;
}

sub python
{
	my ($program, @arguments) = @_;
	return output_of($python, '-X', 'utf8', '-c', $program, @arguments);
}

# Their paths below the folder, hidden ones too.
sub files_in
{
	my ($folder) = @_;
	my @files;
	find({ no_chdir => 1, wanted => sub { push @files, substr $_, length($folder) + 1 if -f } }, $folder) if -d $folder;
	@files = sort @files;
	return @files;
}

# What changes whenever a file is written, by path.
sub file_stamps
{
	my ($folder) = @_;
	return { map { $_ => join ' ', (stat "$folder/$_")[ 1, 9 ] } files_in($folder) };
}

sub exported_rows
{
	my ($folder, $columns) = @_;
	return '' unless files_in($folder);
	return duckdb("SELECT $columns FROM read_parquet('$folder/**/*.parquet') ORDER BY ALL");
}

# For columns that both print alike, and sort alike.
sub same_as_source
{
	my ($node, $table, $folder, $columns, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $expected = sql($node, "SELECT $columns FROM $table ORDER BY $columns");
	die "$table is empty, so comparing it proves nothing" if $expected eq '';
	is(exported_rows($folder, $columns), $expected, $name);
}

sub free_port
{
	return IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 1)->sockport;
}

# A signed request by curl, which returns the answer. The path must be encoded.
sub s3_curl
{
	my ($server, $method, $path, @arguments) = @_;
	my $hash = 'x-amz-content-sha256: UNSIGNED-PAYLOAD';
	return output_of(qw(curl -sS --fail-with-body --noproxy * --aws-sigv4 aws:amz:us-east-1:s3 -u), "$server->{key}:$server->{secret}", '-H', $hash,
		'-X', $method, ($server->{ca_file} ? ('--cacert', $server->{ca_file}) : ()), @arguments, "$server->{url}/$path");
}

sub url_encoded
{
	my ($path) = @_;
	return $path =~ s{([^\w.~/-])}{sprintf '%%%02X', ord $1}ager;
}

# The keys in the bucket "lake" that begin with the prefix.
sub s3_names
{
	my ($server, $prefix) = @_;
	my ($after,  @keys)   = ('');
	my $query = sub { url_encoded($_[0]) =~ s{/}{%2F}gr };
	while (my @page = s3_curl($server, 'GET', "lake/?list-type=2&prefix=@{[ $query->($prefix) ]}&start-after=@{[ $query->($after) ]}") =~ m{<Key>(.*?)</Key>}g)
	{
		push @keys, map { s/&amp;/&/gr } @page;
		$after = $keys[-1];
	}
	return @keys;
}

# With the bucket "lake". To start it again, pass what this returned. Option: tls.
sub start_minio
{
	my ($server) = @_;
	%$server = (folder => new_folder(), port => free_port(), key => 'tester', secret => 'se/cret+' . int rand 1e9, %$server);
	$server->{url} = ($server->{tls} ? 'https' : 'http') . "://127.0.0.1:$server->{port}";
	my $is_new = mkdir "$server->{folder}/certs";
	if ($server->{tls} && $is_new)
	{
		$server->{ca_file} = "$server->{folder}/certs/public.crt";
		output_of(qw(openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=minio -addext subjectAltName=IP:127.0.0.1 -keyout),
			"$server->{folder}/certs/private.key", '-out', $server->{ca_file});
	}

	local @ENV{qw(MINIO_ROOT_USER MINIO_ROOT_PASSWORD MINIO_UPDATE MINIO_CALLHOME_ENABLE MINIO_BROWSER)} = (@$server{qw(key secret)}, ('off') x 3);
	$minio_of_port{ $server->{port} } = IPC::Run::start(
		[ qw(minio server --quiet --address), "127.0.0.1:$server->{port}", '--certs-dir', "$server->{folder}/certs", "$server->{folder}/data" ],
		'<', \undef, '>&', "$server->{folder}/log");
	for (1 .. 1200)
	{
		return $server if eval { s3_curl($server, $is_new ? 'PUT' : 'GET', 'lake/'); 1 };
		sleep 0.05;
	}
	die 'MinIO did not start: ' . slurp_file("$server->{folder}/log");
}

sub stop_minio
{
	my ($server) = @_;
	my $process = delete $minio_of_port{ $server->{port} };
	$process->signal('KILL');
	$process->finish;
}

END
{
	local $? = $?;
	stop_minio({ port => $_ }) for keys %minio_of_port;
}

1;

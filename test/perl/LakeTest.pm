# Iceberg tables as pyiceberg reads them, and SeaweedFS as a REST catalog on loopback.
package LakeTest;

use strict;
use warnings;

use Exporter 'import';
use File::Basename qw(basename);
use FileTest       qw(files_in new_folder s3_curl);
use IPC::Open2     qw(open2);
use IncsyncTest    qw(sql);
use JSON::PP;
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep);

our @EXPORT_OK   = qw(require_lake_tools start_reader start_shared_reader use_s3 create_storage pyiceberg lake_query same_in_lake has_only_needed_files start_rest_catalog);
our %EXPORT_TAGS = (all => \@EXPORT_OK);

my $json = JSON::PP->new->allow_nonref->utf8;
my ($shared_reader, @processes, $catalog);

sub require_lake_tools
{
	plan skip_all => 'SKIPPED: the tests of Iceberg. They need micromamba to install pyiceberg.' unless $ENV{LAKE_BINDIR};
}

# Returns a function that takes an expression of test/python/lake.py, and returns one that waits for its value.
sub start_reader
{
	local @ENV{qw(AWS_EC2_METADATA_DISABLED AWS_REQUEST_CHECKSUM_CALCULATION)} = qw(true when_required);
	push @processes, open2(my $answers, my $questions, "$ENV{LAKE_BINDIR}/python3", '-X', 'utf8', 'test/python/lake.py');
	return sub {
		my ($expression) = @_;
		utf8::decode($expression);
		print {$questions} $json->encode($expression), "\n";
		return sub {
			my $answer = $json->decode(readline($answers) // die "pyiceberg has ended at $expression");
			die "$expression\n$answer->{error}" if $answer->{error};
			return $answer->{value};
		};
	};
}

# The one that the functions below use.
sub start_shared_reader
{
	return $shared_reader //= start_reader();
}

sub pyiceberg
{
	my ($expression) = @_;
	return start_shared_reader()->($expression)->();
}

# The expression that gives a reader the keys of that server.
sub use_s3
{
	my ($server) = @_;
	return "use_s3('$server->{url}', '$server->{key}', '$server->{secret}')";
}

# The statement that gives them to incsync.
sub create_storage
{
	my ($server) = @_;
	return qq(SELECT incsync_create_storage('lake', '{"endpoint": "$server->{url}", "access_key_id": "$server->{key}", "secret_access_key": "$server->{secret}"}'));
}

sub rows_as_literal
{
	my ($table) = @_;
	return '$lake$' . pyiceberg($table =~ /^rows\(/ ? $table : $table =~ /^\w+:/ ? "rows(table('$table'))" : "rows($table)") . '$lake$';
}

# The query reads the table as "lake", with those columns. The table is a URL or an expression.
sub lake_query
{
	my ($node, $table, $columns, $query) = @_;
	return sql($node, "WITH lake AS (SELECT * FROM json_to_recordset(@{[ rows_as_literal($table) ]}) AS r ($columns)) $query");
}

sub same_in_lake
{
	my ($node, $source_table, $table, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is(sql($node, <<~"SQL"), '', $name);
		WITH lake AS (SELECT r::text FROM json_populate_recordset(NULL::$source_table, @{[ rows_as_literal($table) ]}) r), source AS (SELECT r::text FROM $source_table r)
		(SELECT 'extra', * FROM (TABLE lake EXCEPT ALL TABLE source) e LIMIT 5) UNION ALL (SELECT 'missing', * FROM (TABLE source EXCEPT ALL TABLE lake) m LIMIT 5)
		UNION ALL SELECT 'the source', 'is empty' WHERE NOT EXISTS (TABLE source)
		SQL
}

sub has_only_needed_files
{
	my ($url, $folder, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my @present = sort grep { !/^v(\d+\.metadata\.json|ersion-hint\.text)$/ } map { basename($_) } ref $folder ? @$folder : files_in($folder);
	is_deeply(\@present, pyiceberg("needed_files(table('$url'))"), $name);
}

# Returns what start_minio does, with the catalog's uri. Its warehouse is s3://warehouse, which refuses most names of files, and its plain bucket "lake".
sub start_rest_catalog
{
	my %ports  = map { $_ => PostgreSQL::Test::Cluster::get_free_port() } 's3.port.iceberg', map { ("$_.port", "$_.port.grpc") } qw(master volume filer s3 admin);
	my $folder = new_folder();
	my $server = { key => 'tester', secret => 'secret', url => "http://127.0.0.1:$ports{'s3.port'}", uri => "http://127.0.0.1:$ports{'s3.port.iceberg'}" };

	$catalog = IPC::Run::start(
		[ "$ENV{LAKE_BINDIR}/weed", 'mini', "-dir=$folder", qw(-ip=127.0.0.1 -ip.bind=127.0.0.1 -webdav=false -s3.iam=false -admin.ui=false -master.telemetry=false), map { "-$_=$ports{$_}" } sort keys %ports ],
		'<', \undef, '>&', "$PostgreSQL::Test::Utils::log_path/seaweedfs.log");
	for (1 .. 600)
	{
		return $server if eval { s3_curl($server, 'POST', '', '-H', 'X-Amz-Target: S3Tables.CreateTableBucket', '-H', 'Content-Type: application/x-amz-json-1.1', '-d', '{"name": "warehouse"}'); s3_curl($server, 'PUT', 'lake/'); 1 };
		sleep 0.1;
	}
	die "SeaweedFS did not start: $@";
}

END
{
	local $? = $?;
	kill 'KILL', @processes;
	$catalog->kill_kill(grace => 0) if $catalog;
}

1;

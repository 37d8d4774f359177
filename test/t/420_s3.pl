# Files in a real MinIO.
use strict;
use warnings;

use File::Basename qw(dirname);
use File::Path     qw(make_path);
use FileTest ':all';
use IncsyncTest ':all';
use PostgreSQL::Test::Utils;
use Proxy;
use Test::More;
use Time::HiRes qw(sleep);

require_file_tools();
my $minio = start_minio({});
my $node  = start_node('s3');
my $keys  = "\"access_key_id\": \"$minio->{key}\", \"secret_access_key\": \"$minio->{secret}\"";
sql($node, "CREATE EXTENSION incsync; SELECT incsync_create_storage('lake', '{\"endpoint\": \"$minio->{url}\", $keys}')");

# Returns a folder with the objects whose keys begin with the prefix.
sub download
{
	my ($prefix) = @_;
	my $folder = new_folder();
	for my $key (s3_names($minio, $prefix))
	{
		make_path(dirname("$folder/$key"));
		s3_curl($minio, 'GET', 'lake/' . url_encoded($key), '-o', "$folder/$key");
	}
	return $folder;
}

sub error_of
{
	my ($sql, @options) = @_;
	return (try_sql($node, $sql, @options))[1];
}

sub open_uploads
{
	my ($key) = @_;
	return scalar(() = s3_curl($minio, 'GET', "lake/?prefix=$key&uploads=") =~ /<UploadId>/g);
}

sub use_endpoint
{
	my ($url) = @_;
	sql($node, "SELECT incsync_alter_storage('lake', '{\"endpoint\": \"$url\"}')");
}

# Returns the proxy and the end of the run, once that hangs in the second part of its upload.
sub stall_in_upload
{
	my ($stream) = @_;
	my $proxy = Proxy->start(server_port => $minio->{port}, stall_upload_at => 10_000_000);
	use_endpoint('http://127.0.0.1:' . $proxy->port);
	my $finish = start_in_background($node, "SELECT status FROM incsync_run('$stream', overwrite => true)");
	my $moved  = 0;
	for (1 .. 3000) { last if ($moved += $proxy->bytes_moved) >= 10_000_000; sleep 0.02 }
	return ($proxy, $finish);
}

sql($node, "CREATE TABLE t AS SELECT i AS id, '2024-01-01'::timestamptz + i * interval '1 hour' AS c FROM generate_series(0, 1499) i;
	CREATE TABLE heavy AS SELECT i AS id, string_agg(sha512(int4send(i * 1000 + j)), '') AS noise FROM generate_series(1, 400) i, generate_series(1, 800) j GROUP BY 1");

subtest 'partitions' => sub {
	sql($node, "SELECT incsync_create_stream('t', NULL, 't', 's3://lake/a b+é&/{part_year}/{part_month}', 'c', options => '{\"deletes\": \"hard\"}')");
	run_stream($node, 't');
	is_deeply([ s3_names($minio, 'a') ], [ map { "a b+é&/c_year=2024/c_month=0$_/data_0.parquet" } 1 .. 3 ], 'have the same names as on disk');
	is(run_counts($node, 't'), '0|0|0|0', 'a run with no change writes nothing');
	sql($node, "DELETE FROM t WHERE c >= '2024-03-01'; INSERT INTO t VALUES (2000, '2024-04-01')");
	run_stream($node, 't');
	same_as_source($node, 't', download('a'), 'id', 'the objects follow the source');
	is(verify($node, 't'), '0|0|0|0', 'verify agrees');
	s3_curl($minio, 'PUT', 'lake/theirs/x/y.csv', '-d', 'theirs');
	like(error_of("SELECT incsync_create_stream('u', NULL, 't', 's3://lake/theirs', 'c')"), qr{did not write: s3://lake/theirs/x/y.csv}, "others' objects are refused");
};

subtest 'a listing of over 1,000 keys' => sub {
	sql($node, "SELECT incsync_create_stream('many', NULL, 't', 's3://lake/many', mode => 'full', options => '{\"file_max_rows\": 1, \"max_delete_fraction\": 1}')");
	run_stream($node, 'many');
	is(scalar(() = s3_names($minio, 'many')), 1441, 'each row has an object');
	is(run_counts($node, 'many'), '1441|0|0|1441', 'all are found again');
	s3_curl($minio, 'PUT', 'lake/many/zz.parquet', '-d', 'theirs');
	run_fails($node, 'many', 'did not write: s3://lake/many/zz.parquet', "and so is another's on the last page");
	sql($node, "SELECT incsync_alter_stream('many', '{\"file_max_rows\": 1000, \"adopt_files\": true}'); SELECT incsync_run('many')");
	is_deeply([ s3_names($minio, 'many') ], [qw(many/data_1442.parquet many/data_1443.parquet)], 'all leftovers go');
};

subtest 'an outage in the middle of an upload' => sub {
	sql($node, "SELECT incsync_create_stream('heavy', NULL, 'heavy', 's3://lake/heavy', mode => 'full')");
	my ($proxy, $finish) = stall_in_upload('heavy');
	is(open_uploads('heavy%2Fdata_0.parquet') . s3_names($minio, 'heavy'), '10', 'the upload has begun, and no reader sees it');
	stop_minio($minio);
	$proxy->cut_connections;
	wait_for($node, "EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'incsync worker' AND xact_start > (SELECT started_at FROM incsync.progress) + interval '1.7 s')");
	start_minio($minio);
	my ($out, $err) = $finish->();
	like("$out $err", qr/^succeeded .*retrying after: storage "lake" failed to PUT/s, 'the run outlasts it');
	same_as_source($node, 'heavy', download('heavy'), 'id, md5(noise)', 'and the object is whole');
	is(open_uploads('heavy%2Fdata_0.parquet'), 0, 'no parts are left behind');

	($proxy, $finish) = stall_in_upload('heavy');
	my $pid = suspend_process($node, "backend_type = 'incsync worker' AND wait_event_type = 'Extension'");
	is(sql($node, "SELECT wait_event FROM pg_stat_activity WHERE pid = $pid"), wait_event_named($node, 'IncsyncStorage'), 'a wait for the storage has its wait event');
	kill 'CONT', $pid;
	is(sql($node, "SELECT incsync_cancel('heavy')"), 't', 'an upload that hangs');
	like(($finish->())[1], qr/canceling statement/, 'can be cancelled');
	same_as_source($node, 'heavy', download('heavy'), 'id, md5(noise)', 'and the old object stays');
	use_endpoint($minio->{url});
};

subtest 'keys' => sub {
	sql($node, "SELECT incsync_alter_storage('lake', '{\"secret_access_key\": \"wrong\"}')");
	my $error = error_of("SELECT incsync_run('t')");
	ok($error =~ /SignatureDoesNotMatch/ && $error !~ /retry/, 'a wrong one fails at once');
	sql($node, "SELECT incsync_alter_storage('lake', '{\"secret_access_key\": null}')");
	run_fails($node, 't', 'needs an access_key_id and a secret_access_key', 'without one, no other is looked for');

	my $answer = python(<<'END', $minio->{url}, @$minio{qw(key secret)});
import subprocess, sys
print(subprocess.check_output(['curl', '-sS', '--noproxy', '*', '--aws-sigv4', 'aws:amz:us-east-1:sts', '-u', sys.argv[2] + ':' + sys.argv[3],
                               '-d', 'Action=AssumeRole&Version=2011-06-15', sys.argv[1] + '/'], text=True))
END
	my %temporary = $answer =~ m{<(AccessKeyId|SecretAccessKey|SessionToken)>(.*?)<}g;
	sql($node, "SELECT incsync_alter_storage('lake', jsonb_build_object('access_key_id', '$temporary{AccessKeyId}',
		'secret_access_key', '$temporary{SecretAccessKey}', 'session_token', '$temporary{SessionToken}'))");
	is(sql($node, "SELECT status FROM incsync_run('t', true)"), 'succeeded', 'temporary ones work with their token');

	sql($node, 'CREATE ROLE guest LOGIN; GRANT USAGE ON SCHEMA incsync TO guest; GRANT SELECT ON t TO guest');
	my $create = "SELECT incsync_create_stream('guest', NULL, 't', 's3://lake/guest', 'c', options => '{\"storage\": \"lake\"}')";
	like(error_of($create, user => 'guest'), qr/permission denied for storage/, 'a role needs USAGE');
	sql($node, 'GRANT USAGE ON FOREIGN SERVER lake TO guest');
	like(error_of($create, user => 'guest'), qr/no user mapping for storage/, 'and keys of its own');
	sql($node, "SELECT incsync_alter_storage('lake', '{$keys}', for_role => 'guest')");
	is(sql($node, "$create; SELECT status FROM incsync_run('guest')", user => 'guest'), "\nsucceeded", 'but no pg_write_server_files');

	error_of("SELECT incsync_create_storage('bad', '{$keys, \"regoin\": \"x\"}')");
	unlike(slurp_file($node->logfile) . sql($node, 'TABLE incsync.streams; TABLE incsync.runs; TABLE pg_foreign_server'), qr/\Q$minio->{secret}/, 'the secret is in no log or table but the mappings');
};

subtest 'TLS' => sub {
	my $secure = start_minio({ tls => 1, %$minio{qw(key secret)} });
	my $create = "SELECT incsync_create_stream('secure', NULL, 'heavy', 's3://lake/secure', mode => 'full', options => '{\"storage\": \"secure\"}')";
	sql($node, "SELECT incsync_create_storage('secure', '{\"endpoint\": \"127.0.0.1:$secure->{port}\", $keys}')");
	like(error_of($create), qr/certificate.*ca_file/s, 'an unknown certificate is refused');
	sql($node, "SELECT incsync_alter_storage('secure', '{\"ca_file\": \"$secure->{ca_file}\"}'); $create");
	is(run_counts($node, 'secure'), '400|400|0|0', 'and accepted with ca_file');
	like(error_of($create =~ s{'secure', NULL, 'heavy', 's3://lake}{'lost', NULL, 'heavy', 's3://none}r), qr/NoSuchBucket/, 'a missing bucket is named');
};

done_testing();

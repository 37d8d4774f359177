# Buckets that lock or encrypt their objects, keys from a file, and another service's answer to a DELETE.
use strict;
use warnings;

use FileTest ':all';
use IncsyncTest ':all';
use MockServer;
use PostgreSQL::Test::Utils;
use Test::More;

require_file_tools();
local $ENV{MINIO_KMS_SECRET_KEY} = 'lake-key:' . 'A' x 43 . '=';
my $minio = start_minio({});
my $node  = start_node('s3');
sql($node, <<~"SQL");
	CREATE EXTENSION incsync;
	SELECT incsync_create_storage('lake', '{"endpoint": "$minio->{url}", "access_key_id": "$minio->{key}", "secret_access_key": "$minio->{secret}"}');
	CREATE TABLE t (id int PRIMARY KEY, u uuid, clock time); INSERT INTO t VALUES (1, md5('')::uuid, '12:00');
	CREATE TABLE heavy AS SELECT n, (SELECT string_agg(md5(n || ' ' || m), '') FROM generate_series(1, 100) m) FROM generate_series(1, 8000) n
	SQL

# Returns the messages of the first run.
sub export
{
	my ($name, $table, $url, $options) = @_;
	return (try_sql($node, "SELECT incsync_create_stream('$name', NULL, '$table', '$url', mode => 'full', options => '{@{[ $options // '' ]}}');\nSELECT incsync_run('$name')"))[1];
}

sub alter_storage
{
	my ($options) = @_;
	return (try_sql($node, "SELECT incsync_alter_storage('lake', '{$options}')"))[1];
}

subtest 'Object Lock' => sub {
	s3_curl($minio, 'PUT', 'locked/', '-H', 'x-amz-bucket-object-lock-enabled: true');
	s3_curl($minio, 'PUT', 'locked/?object-lock=', '-d',
		'<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule><DefaultRetention><Mode>GOVERNANCE</Mode><Days>1</Days></DefaultRetention></Rule></ObjectLockConfiguration>');
	for my $table (qw(t heavy))
	{
		unlike(export("locked_$table", $table, "s3://locked/$table", '"compression": "none"'), qr/ERROR/, "takes $table");
		like(s3_curl($minio, 'HEAD', "locked/$table/data_0.parquet", '-I'), qr/object-lock-mode: GOVERNANCE/i, 'and locks it');
	}
};

subtest 'SSE-KMS' => sub {
	is(alter_storage('"server_side_encryption": "aws:kms", "kms_key_id": "lake-key"'), '', 'is an option');
	for my $table (qw(t heavy))
	{
		unlike(export("secret_$table", $table, "s3://lake/secret/$table", '"compression": "none"'), qr/ERROR/, "and takes $table");
		like(s3_curl($minio, 'HEAD', "lake/secret/$table/data_0.parquet", '-I'), qr/kms-key-id: \S*lake-key/i, 'with that key');
	}
	like(alter_storage('"server_side_encryption": "rot13"'), qr/ERROR: .*aws:kms/s, 'another kind is refused');
	alter_storage('"server_side_encryption": null, "kms_key_id": null');
};

subtest 'uuid and time for Spark' => sub {
	my $folder = new_folder();
	export('spark', 't', "file://$folder", '"as_strings": "uuid, time"');
	is(duckdb("SELECT typeof(u), u, typeof(clock), clock FROM '$folder/*.parquet'"), 'VARCHAR|d41d8cd9-8f00-b204-e980-0998ecf8427e|VARCHAR|12:00:00', 'are strings');
};

subtest 'a credentials file' => sub {
	my $path  = new_folder() . '/credentials';
	my $again = sub {
		unlink $path;
		append_to_file($path, $_[0]);
		return (try_sql($node, "SELECT incsync_run('secret_t', overwrite => true, options => '{\"retries\": 0}')"))[1];
	};
	my $keys = "aws_access_key_id = $minio->{key}\naws_secret_access_key=$minio->{secret}\n";
	is(alter_storage(qq("access_key_id": null, "secret_access_key": null, "credentials_file": "$path", "profile": "lake")), '', 'stands for the keys');
	unlike($again->("[default]\naws_access_key_id = other\n[lake]\n$keys"), qr/ERROR/, 'by its profile');
	like($again->("[lake]\n" . $keys =~ s/=se/=S3CRET/r), qr/^(?!.*S3CRET).*SignatureDoesNotMatch/s, 'and is read again when it changes');
	unlike($again->("\xEF\xBB\xBF# rotated\n [profile lake] \n$keys" =~ s/\n/\r\n/gr), qr/ERROR/, 'also as an editor saves it');
	like($again->("[default]\n$keys"), qr/has no keys for profile "lake"/, 'a missing profile is named');
	$again->("[lake]\n$keys");

	sql($node, 'CREATE ROLE keeper; GRANT USAGE ON SCHEMA incsync TO keeper; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA public TO keeper; GRANT USAGE ON FOREIGN DATA WRAPPER incsync_storage TO keeper');
	like((try_sql($node, "SET ROLE keeper; SELECT incsync_create_storage('own', '{\"credentials_file\": \"$path\"}')"))[1], qr/ERROR: .*superuser/s, 'only a superuser can name one');
};

subtest 'status 404 for a DELETE' => sub {
	my $front = MockServer->start(sub { my @answer = MockServer::forward($_[0], $minio->{url}); $_[0]{method} eq 'DELETE' ? (404, '<Error><Code>NoSuchKey</Code></Error>') : @answer });
	alter_storage(qq("endpoint": "$front->{url}"));
	sql($node, 'INSERT INTO t VALUES (2)');
	export('parts', 't', 's3://lake/parts', '"format": "csv", "file_max_rows": 1');
	sql($node, "DELETE FROM t WHERE id = 2; SELECT incsync_run('parts', overwrite => true)");
	is_deeply([ s3_names($minio, 'parts') ], ['parts/data_0.csv'], 'counts as done');
};

done_testing();

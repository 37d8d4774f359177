# Iceberg tables beside other writers, in a real REST catalog, and after a restore.
use strict;
use warnings;

use FileTest ':all';
use IncsyncTest ':all';
use LakeTest ':all';
use MockServer;
use PostgreSQL::Test::Utils;
use Test::More;

require_file_tools();
require_lake_tools();
my $rest = start_rest_catalog();
my $node = start_node('lake');
sql($node, <<~"SQL");
	CREATE EXTENSION incsync; @{[ create_storage($rest) ]};
	SELECT incsync_create_catalog('rest', '{"uri": "$rest->{uri}", "warehouse": "s3://warehouse"}');
	CREATE TABLE t (id int PRIMARY KEY, word text, words text[], even bool);
	INSERT INTO t SELECT n, 'w' || n, ARRAY[n], n % 2 = 0 FROM generate_series(1, 100) n
	SQL
pyiceberg("properties.update({'s3.endpoint': '$rest->{url}', 's3.region': 'us-east-1', 's3.anonymous': 'true'})");

sub add_lake
{
	my ($name, $url, $options) = @_;
	sql($node, "SELECT incsync_create_stream('$name', NULL, 't', '$url', 'xmin', options => '{\"format\": \"iceberg\", \"deletes\": \"hard\"@{[ $options ? qq(, $options) : '' ]}}')");
}

# Returns the messages.
sub run
{
	my ($name, $more) = @_;
	return (try_sql($node, "SELECT incsync_run('$name'@{[ $more // '' ]})"))[1];
}

subtest 'a REST catalog' => sub {
	my $table = "catalog(type='rest', uri='$rest->{uri}', warehouse='s3://warehouse').load_table('shop.t')";
	add_lake('listed', 's3://lake/shop/t', '"catalog": "rest", "catalog_table": "shop.t", "partition_by": "even"');
	unlike(run('listed'), qr/ERROR/, 'takes a new table');
	same_in_lake($node, 't', $table, 'with its rows');
	sql($node, "DELETE FROM t WHERE id = 1; ALTER TABLE t RENAME word TO title; ALTER TABLE t ADD n int; UPDATE t SET n = 1 WHERE id = 2");
	run('listed');
	same_in_lake($node, 't', $table, 'and changes of rows and columns');

	sql($node, "SELECT incsync_alter_stream('listed', '{\"partition_by\": null}'); ALTER TABLE t DROP even");
	unlike(run('listed'), qr/ERROR/, 'and the end of a partition column');
	is(pyiceberg("len($table.specs())"), 1, 'with its spec');

	pyiceberg("bool($table.transaction().set_properties(owner='analytics').commit_transaction())");
	sql($node, 'UPDATE t SET n = 2 WHERE id = 2');
	unlike(run('listed'), qr/ERROR/, "goes on after another's change of a property");
	is(pyiceberg("$table.properties['owner']"), 'analytics', 'which stays');

	pyiceberg("append($table, [{'id': 1000}])");
	sql($node, 'UPDATE t SET n = 3 WHERE id = 2');
	like(run('listed'), qr/ERROR: .*not as the stream has left it.*another writer has committed.*overwrite => true/s, "stops at another's rows");
	is(lake_query($node, $table, 'id int', 'SELECT max(id) FROM lake'), 1000, 'and leaves them');
	my $foreign = pyiceberg("str($table.metadata.current_snapshot_id)");
	unlike(run('listed', ', overwrite => true'), qr/ERROR/, 'until an overwrite');
	same_in_lake($node, 't', $table, 'takes the table back');
	is(lake_query($node, "rows($table, snapshot_id=$foreign)", 'id int', 'SELECT max(id) FROM lake'), 1000, 'and keeps their snapshot');
};

subtest 'the keys of a catalog' => sub {
	my $gate = MockServer->start(sub {
		my ($request) = @_;
		return $request->{body} =~ /client_id=me&client_secret=s3%26cret&/ ? (200, '{"access_token": "granted"}') : (401, '{"error_description": "who?"}') if $request->{path} =~ /tokens/;
		return (401, '{"error": {"message": "no entry"}}') if ($request->{headers}{authorization} // '') ne 'Bearer granted';
		delete $request->{headers}{authorization};
		return MockServer::forward($request, $rest->{uri});
	});
	sql($node, "SELECT incsync_alter_catalog('rest', '{\"uri\": \"$gate->{url}\", \"token\": \"S3CRET\"}')");
	my $change = sub { sql($node, "UPDATE t SET n = n + 1; SELECT incsync_alter_catalog('rest', '{$_[0]}')"); run('listed') };
	my $messages = $change->('');
	like($messages, qr/HTTP status 401: no entry.*Correct its token/s, 'a wrong token is named');
	unlike($messages . sql($node, 'TABLE pg_foreign_server') . sql($node, 'TABLE incsync.runs'), qr/S3CRET/, 'and shown nowhere');
	unlike($change->('"token": "granted"'), qr/ERROR/, 'the right one works');
	like($change->('"token": null, "credential": "me:wrong"'), qr/HTTP status 401: who\?/, 'wrong client credentials are named');
	unlike($change->('"credential": "me:s3&cret"'), qr/ERROR/, 'the right ones work');
	is(verify($node, 'listed'), '0|0|0|0', 'and the table verifies');
	sql($node, "SELECT incsync_drop_stream('listed')");
};

my $folder = new_folder() . '/t';

subtest 'a folder that another writer commits to' => sub {
	my $other = "catalog(type='sql', uri='sqlite:///@{[ new_folder() ]}/other.db')";
	add_lake('plain', "file://$folder");
	run('plain');
	pyiceberg("commit_beside($other, '$folder', lambda t: t.manage_snapshots().create_tag(t.metadata.current_snapshot_id, 'audit').commit())");
	sql($node, "SELECT incsync_alter_stream('plain', '{\"snapshot_retention\": 0, \"iceberg_updates\": \"rewrite\"}')");
	for my $n (7, 8, 9)
	{
		sql($node, "UPDATE t SET n = $n");
		unlike(run('plain'), qr/ERROR/, 'goes on after a tag');
	}
	is(lake_query($node, "rows(t := table('file://$folder'), snapshot_id=t.snapshot_by_name('audit').snapshot_id)", 'n int', 'SELECT count(*), count(n) FROM lake'), '99|1', 'whose snapshot never expires');

	pyiceberg("commit_beside($other, '$folder', lambda t: append(t, [{'id': 1000}]))");
	sql($node, 'UPDATE t SET n = 10');
	like(run('plain'), qr/another writer has committed/, 'stops at its rows');
	is(lake_query($node, "file://$folder", 'id int', 'SELECT max(id) FROM lake'), 1000, 'and leaves them');
	run('plain', ', overwrite => true');
	same_in_lake($node, 't', "file://$folder", 'until an overwrite');
};

subtest 'a restored database' => sub {
	my $dump = new_folder() . '/dump.sql';
	sql($node, "SELECT incsync_alter_stream('plain', '{\"mode\": \"full\", \"cursor_column\": null, \"iceberg_updates\": null}')");
	run('plain');
	system_or_bail('pg_dump', '-f', $dump, $node->connstr('postgres'));
	my $restored = start_node('restored');
	system_or_bail(qw(psql -Xq -v ON_ERROR_STOP=1 -o /dev/null -f), $dump, $restored->connstr('postgres'));
	sql($restored, 'UPDATE t SET n = 11 WHERE id = 5; DELETE FROM t WHERE id = 6');
	is(sql($restored, "SELECT rows_inserted, rows_updated, rows_deleted FROM incsync_run('plain')"), '0|1|1', 'goes on where the dump was made');
	same_in_lake($restored, 't', "file://$folder", 'rightly');
	sql($node, 'UPDATE t SET n = 12');
	like(run('plain'), qr/a copy of it writes there too/, 'and the original then stops');
	same_in_lake($restored, 't', "file://$folder", 'without harm');
};

done_testing();

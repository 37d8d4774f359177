# Definitions as code: calls that can be repeated, and the script of incsync_definitions.
use strict;
use warnings;

use File::Path  qw(remove_tree);
use IncsyncTest qw(sql try_sql);
use LogTest     qw(start_log_pair);
use PostgreSQL::Test::Utils;
use Test::More;

my ($source, $destination) = start_log_pair();
my $folder = PostgreSQL::Test::Utils::tempdir;
my $place  = "host=@{[ $source->host ]} port=@{[ $source->port ]}";

sql($source, <<~'SQL');
	CREATE SCHEMA app; CREATE DATABASE warehouse;
	CREATE TABLE app.orders (id int PRIMARY KEY, "Total" numeric, changed timestamptz DEFAULT now());
	CREATE TABLE app."it's $$" (id int PRIMARY KEY, ssn text, changed timestamptz DEFAULT now());
	CREATE TABLE app.bare (n int);
	INSERT INTO app.orders VALUES (1, 10); INSERT INTO app."it's $$" VALUES (1, 'x');
	SQL

# As people type it, and with the later streams first in the alphabet.
my $deployment = <<~"SQL" . <<~'SQL';
	SELECT incsync_create_source('shop', '$place dbname=postgres password=hunter2 application_name=''a b''', if_exists => 'update');
	SELECT incsync_create_source('dw', '$place dbname=warehouse', 'update');
	SELECT incsync_create_storage('lake', '{"endpoint": "http://127.0.0.1:1", "access_key_id": "k", "secret_access_key": "hunter2", "if_exists": "update"}');
	SELECT incsync_create_stream('files', 'shop', 'app.orders', 'file://$folder/{stream_table}/{part_year}/', 'changed', options => '{"if_exists": "update"}');
	SELECT incsync_create_stream('csv', 'shop', 'app.orders', 'file://$folder/all.csv', mode => 'full', options => '{"if_exists": "update"}');
	SQL
	SELECT incsync_create_stream('orders', 'Shop', 'App.Orders', cursor_column => 'Changed', upsert_key => 'ID', lookback => '5m', schedule => '0 3 * * *',
		options => '{"if_exists": "update", "chunk_rows": "1,000", "timezone": "Europe/Paris", "window_start": "1:00", "window_stop": "5:00", "verify_schedule": "1 day", "on_error": "quarantine"}');
	SELECT incsync_create_stream('history', 'shop', 'app.orders', 'h_{stream_table}', mode => 'log', options => '{"if_exists": "update", "write_mode": "scd2"}');
	SELECT incsync_create_stream('pushed', 'shop', query => E'SELECT id, ''a\\b'' AS mark, changed FROM app.orders', cursor_column => 'changed', options => '{"if_exists": "update", "destination_server": "dw"}');
	SELECT incsync_create_stream('app', 'shop', 'app.*', cursor_column => 'changed', schedule => '1h', options => '{"if_exists": "update", "copy_schema": "all", "mask": {"ssn": "hash"}}');
	SET TimeZone = 'Asia/Tokyo';
	SELECT incsync_alter_stream('app/app."it''s $$"', '{"if_exists": "update", "transform": "SELECT id, ssn, changed::date FROM source", "schedule": "2h"}');
	SELECT incsync_pause('app/app.orders');
	SELECT incsync_create_stream('b_copy', NULL, 'app.orders', cursor_column => 'xmin', schedule => 'upstream', options => '{"if_exists": "update", "source_tag": "{stream_name}"}');
	SELECT incsync_create_dynamic_table('a_sums', 'SELECT sum("Total") AS total FROM b_copy', '10m', options => '{"if_exists": "update"}');
	SELECT incsync_create_stream('a_filtered', NULL, 'app.orders', cursor_column => 'xmin', options => '{"if_exists": "update", "where": "id IN (SELECT id FROM b_copy)"}');
	SELECT incsync_pause('history');
	SQL

sub script_of
{
	my (@options) = @_;
	return sql($destination, 'SELECT incsync_definitions()', @options);
}

my $definitions = <<~'SQL';
	SELECT to_jsonb(s) - '{id, group_id, created_at, made_destination, excluded_columns, transform_revision}'::text[], t.transform, t.search_path, t.timezone, c.schedule, c.options, c.active
	FROM incsync.streams s LEFT JOIN incsync.transforms t ON (t.stream, revision) = (name, transform_revision) LEFT JOIN incsync.schedules c ON c.stream = name ORDER BY name
	SQL

# All that a call could change, and unless it is loose, even with the same values.
sub state_of
{
	my ($is_loose, @options) = @_;
	my $version = $is_loose ? '' : 'xmin, ';
	return sql($destination, join('', map { "SELECT ${version}t FROM incsync.$_ t ORDER BY t::text;" } qw(checkpoints transforms slots dynamic_tables runs verifications secrets))
		  . "SELECT t FROM incsync.streams t ORDER BY id; SELECT t FROM incsync.schedules t ORDER BY 1; SELECT xmin, * FROM pg_foreign_server; SELECT xmin, * FROM pg_user_mapping", @options);
}

sql($destination, $deployment);
sql($destination, 'SELECT incsync_run_all(raise_on_error => true)');
my $before = state_of(1);
sql($destination, $deployment);
is(state_of(1), $before, 'a deployment can be run twice');
is(sql($destination, "SELECT count(*) FILTER (WHERE fresh_as_of IS NULL), (SELECT count(*) FROM incsync.transforms) FROM incsync.checkpoints WHERE stream <> 'app'"), '0|1', 'and resets nothing');

my $script = script_of();
unlike($script, qr/hunter2/, 'the script has no password');
like($script, qr/'app'.*'b_copy'.*'a_sums'/s, 'and each stream after those that it reads');
$before = state_of(0);
sql($destination, $script);
is(state_of(0), $before, 'it changes nothing where it comes from');

my $expected = sql($destination, $definitions);
sql($destination, 'SELECT incsync_drop_stream(name) FROM incsync.streams WHERE group_id IS NULL; CREATE DATABASE empty');
sql($source, 'DROP TABLE pushed', database => 'warehouse');
remove_tree($folder, { keep_root => 1 });
sql($destination, "CREATE EXTENSION incsync; $script", database => 'empty');
is(sql($destination, $definitions, database => 'empty'), $expected, 'and makes the same definitions in an empty database');
is(script_of(database => 'empty'),                       $script,   'which has the same script');
$before = state_of(0, database => 'empty');
sql($destination, $script, database => 'empty');
is(state_of(0, database => 'empty'), $before, 'and where it changes nothing the second time');
like(sql($destination, "SELECT incsync_definitions('ord*')", database => 'empty'), qr/\A[^\n]*create_source\('shop'[^\n]*\n[^\n]*create_stream\('orders'[^\n]*\z/, 'a pattern picks streams, with their sources');

subtest 'update makes the stream match the call' => sub {
	my $create = sub { (try_sql($destination, "SELECT incsync_create_stream('t', 'shop', 'app.orders', cursor_column => 'changed', $_[0])"))[1] };
	my $shown  = "SELECT s.options, lookback, schedule, checkpoint IS NOT NULL FROM incsync.streams s JOIN incsync.checkpoints c ON c.stream = name LEFT JOIN incsync.schedules USING (stream)";
	$create->(q(schedule => '1h', lookback => '1m', options => '{"retries": 1, "deletes": "hard"}'));
	sql($destination, "SELECT incsync_run('t')");
	like($create->(q(options => '{}')),                    qr/ERROR: .*already exists/,  'by default it is an error');
	like($create->(q(options => '{"if_exists": "skip"}')), qr/already exists, skipping/, 'or is skipped');
	sql($source, 'ALTER TABLE app.orders ADD note text');
	$create->(q(options => '{"if_exists": "update", "retries": 2}'));
	is(sql($destination, $shown), '{"retries": 2}|||t', 'what the call lacks goes, and the checkpoint stays');
	is(sql($destination, "SELECT status FROM incsync_run('t'); SELECT count(note) FROM t"), "succeeded\n0", 'a new column is still followed');
	like($create->(q(options => '{"if_exists": "update", "where": "id > 1"}')), qr/was reset, because its where changed/, 'a real change has its usual effect');
	like((try_sql($destination, q(SELECT incsync_create_dynamic_table('t', 'SELECT 1 AS n', options => '{"if_exists": "update"}'))))[1], qr/It is no dynamic table/, 'another kind is refused');

	sql($destination, "SELECT incsync_create_source('shop', '$place dbname=other', 'update'); SELECT incsync_create_source('shop', 'dbname=third', 'skip')");
	is(sql($destination, "SELECT srvoptions::text ~ 'dbname=other' AND srvoptions::text !~ 'application_name', umoptions FROM pg_foreign_server s JOIN pg_user_mapping ON umserver = s.oid WHERE srvname = 'shop'"), 't|', 'and so does a source');
};

done_testing();

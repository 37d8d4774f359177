# Distributed tables of Citus as destination and as source, on a coordinator with two workers.
use strict;
use warnings;

use IncsyncTest ':all';
use Test::More;

my $src = start_node('source', 'wal_level = logical', 'max_wal_senders = 4');
plan skip_all => 'SKIPPED: Citus is not installed' unless has_extension($src, 'citus');

my ($dst, @workers) = map { start_node($_, "shared_preload_libraries = 'citus'", 'citus.shard_count = 4', 'citus.enable_statistics_collection = off', 'wal_level = logical',
	'max_connections = 100', "listen_addresses = '127.0.0.1'", "citus.local_hostname = '127.0.0.1'", $_ eq 'worker2' ? "timezone = 'Asia/Tokyo'" : ()) } qw(coordinator worker1 worker2);
sql($_, 'CREATE EXTENSION citus') for $dst, @workers;
sql($dst, "SELECT citus_set_coordinator_host('127.0.0.1', @{[ $dst->port ]});" . join '', map { "SELECT citus_add_node('127.0.0.1', @{[ $_->port ]});" } @workers);
sql($dst, "CREATE EXTENSION incsync; CREATE SCHEMA dst; CREATE SCHEMA src; SELECT incsync_create_source('remote', \$\$@{[ $src->connstr('postgres') ]}\$\$)");
sql($src, "CREATE EXTENSION incsync; CREATE SCHEMA dst; CREATE SCHEMA src; SELECT incsync_create_source('cluster', \$\$@{[ $dst->connstr('postgres') ]}\$\$)");

my $table = "CREATE TABLE src.t (id int, day timestamptz DEFAULT '2024-01-01', v text, doc jsonb DEFAULT '{}', c timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (id, day))";
my $rows   = 'INSERT INTO src.t (id, v) SELECT n, n FROM generate_series(1, 1000) n';
my $change = "UPDATE src.t SET v = 'new', c = now() WHERE id <= 10; INSERT INTO src.t (id) VALUES (0); DELETE FROM src.t WHERE id > 995";
my $columns = 'id, day, v, doc, c';

# So that the coordinator prints them, since one worker has another time zone.
sub gathered
{
	my ($from, $outputs) = @_;
	return "(WITH rows AS MATERIALIZED (SELECT @{[ $outputs // '*' ]} FROM $from) TABLE rows)";
}

subtest 'as destination' => sub {
	my %streams = (
		merged  => [ '"deletes": "hard"',                          'dst.%s' ],
		marked  => [ '"deletes": "soft", "source_tag": "a"',       'dst.%s WHERE _incsync_deleted_at IS NULL' ],
		periods => [ '"deletes": "hard", "write_mode": "scd2"',    'dst.%s WHERE _incsync_valid_to IS NULL' ],
		history => [ '"deletes": "hard", "write_mode": "append"',  "(SELECT DISTINCT ON (id) * FROM dst.%s ORDER BY id, _incsync_seq DESC) v WHERE _incsync_op <> 'd'" ],
		logged  => [ '"mode": "log"',                              'dst.%s' ],
		dated   => [ '"mode": "log", "write_mode": "scd2"',        'dst.%s WHERE _incsync_valid_to IS NULL' ]);
	sql($src, "$table; $rows");
	for my $name (sort keys %streams)
	{
		create_stream($dst, "'remote'", $name, "options => '{\"source_table\": \"src.t\", \"chunk_rows\": 400, $streams{$name}[0]}'");
		sql($dst, "SELECT create_distributed_table('dst.$name', 'id')");
		is(run_counts($dst, $name), '1000|1000|0|0', "$name is copied");
	}
	sql($src, $change);
	for my $name (sort keys %streams)
	{
		is(sql($dst, "SELECT rows_inserted, rows_updated, rows_deleted FROM incsync_run('$name')"), '1|10|5', "$name follows");
		same_rows($src, 'src.t', $dst, gathered(sprintf($streams{$name}[1], $name), $columns), 'and equals its source');
		is(verify($dst, $name), '0|0|0|0', 'as verify says');
		is(sql($dst, "SELECT pg_catalog.pg_relation_size('dst.$name')"), 0, "with nothing in the coordinator's own table");
	}
	is(sql($dst, "SELECT count(DISTINCT nodeport), bool_and(result::int > 0) FROM run_command_on_placements('dst.merged', 'SELECT count(*) FROM %s')"), '2|t', 'each shard has rows');

	sql($dst, "DELETE FROM dst.merged WHERE id = 20; UPDATE dst.merged SET v = 'x' WHERE id = 21; INSERT INTO dst.merged (id, day) VALUES (-1, now())");
	is(verify($dst, 'merged', 1), '1|1|1|3', 'a repair reaches the shards');

	sql($dst, "ALTER TABLE dst.merged ADD CONSTRAINT fussy CHECK (v <> 'bad')");
	sql($src, "ALTER TABLE src.t ADD extra int DEFAULT 7; UPDATE src.t SET v = CASE id WHEN 30 THEN 'bad' ELSE 'good' END, c = now() WHERE id < 100");
	run_fails($dst, 'merged', 'fussy', 'an error on one shard');
	is(sql($dst, "SELECT count(*) FROM dst.merged WHERE v = 'good'"), 0, 'rolls back the others');
	sql($dst, "ALTER TABLE dst.merged DROP CONSTRAINT fussy; SELECT incsync_run('merged')");
	same_rows($src, 'src.t', $dst, gathered('dst.merged'), 'and a new column arrives');
};

subtest 'as source' => sub {
	sql($dst, "$table; SELECT create_distributed_table('src.t', 'id'); $rows");
	my @readers = ([ $src, "'cluster'" ], [ $dst, 'NULL' ]);
	for my $reader (@readers)
	{
		create_stream(@$reader, 't', 'options => \'{"deletes": "hard", "chunk_rows": 300}\'');
		run_stream($reader->[0], 't');
	}
	my $late = begin_session($dst, 'INSERT INTO src.t (id) VALUES (-1), (-2), (-3), (-4)');
	sql($dst, "SELECT pg_sleep(1.1); $change");
	run_stream($_->[0], 't') for @readers;
	$late->();
	for my $node (map { $_->[0] } @readers)
	{
		run_stream($node, 't');
		same_rows($dst, gathered('src.t'), $node, 'dst.t', 'a late commit through the coordinator arrives');
		is(verify($node, 't'), '0|0|0|0', 'and verify agrees');
		like(sql($node, "SELECT ok, detail FROM incsync_check_cursor('t') WHERE check_name = 'gapless'"), qr/^\|.*other nodes/, 'but other nodes are in doubt');
	}
	my %refusals = (q{"cursor_column": "xmin"} => 'cannot read xmin', q{"mode": "log"} => 'logs of their own');
	like((try_sql($src, "SELECT incsync_alter_stream('t', '{$_}')"))[1], qr/ERROR: .*$refusals{$_}/s, "$_ is refused") for sort keys %refusals;
};

done_testing();

# What a run reads grows with the change. Rows are counted, never timed.
use strict;
use warnings;

use FileTest qw(new_folder);
use IncsyncTest ':all';
use ModeTest ':all';
use Test::More;

my ($src, $dst) = start_mode_pair();

sub rows_read
{
	my ($stream) = @_;
	return sql($dst, "SELECT rows_read FROM incsync_run('$stream')");
}

# A process reports its counts at the latest when it exits.
sub tuples_fetched
{
	wait_for($src, "count(*) = 1 FROM pg_stat_activity WHERE backend_type = 'client backend'");
	return sql($src, "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relid = 'src.t'::regclass");
}

for my $case ([ 'integer', 'n', 'CREATE INDEX ON src.t (c)' ], [ 'uuid', 'md5(n::text)::uuid', 'CREATE INDEX ON src.t (c)' ], [ 'integer', 'n', '' ])
{
	my ($type, $key, $index) = @$case;
	with_modes "many new rows with one cursor value, a key of type $type, and @{[ $index ? 'an' : 'no' ]} index", 'cursor', sub {
		sql($src, "CREATE TABLE src.t (id $type PRIMARY KEY, c bigint NOT NULL); $index; INSERT INTO src.t SELECT $key, n FROM generate_series(-1000, 0) n; ANALYZE src.t");
		add_stream('t', '"chunk_rows": 500, "parallel": 1');
		run_together();
		sql($src, "INSERT INTO src.t SELECT $key, CASE WHEN n > 20000 THEN 2 ELSE 1 END FROM generate_series(1, 20010) n");
		my $before = tuples_fetched();
		run_together();
		is(sql($dst, 'SELECT rows_read, chunks FROM incsync.runs ORDER BY run_id DESC LIMIT 1'), '20011|41', 'come in chunks');
		cmp_ok(tuples_fetched() - $before, '<', 12 * 20000, 'each fetched a few times, not once for each chunk');
		is_synced('t', 'and all arrive');
	};
}

with_modes 'a first copy in key ranges', 'xmin', sub {
	sql($src, 'CREATE TABLE src.t (id int PRIMARY KEY, c bigint); INSERT INTO src.t SELECT n, 1 FROM generate_series(1, 20000) n; ANALYZE src.t');
	add_stream('t', '"chunk_rows": 300, "parallel": 2');
	my $before = tuples_fetched();
	run_together();
	cmp_ok(tuples_fetched() - $before, '<', 3 * 20000, 'reads no range past its end');
	is_synced('t', 'and brings all rows');
};

with_modes "a crowd of rows at the checkpoint's value", 'cursor', sub {
	my $folder = new_folder();
	sql($src, 'CREATE TABLE src.t (id int PRIMARY KEY, c bigint, v int); INSERT INTO src.t SELECT n, 1, 0 FROM generate_series(1, 3000) n;
		CREATE VIEW src.v AS SELECT id, c, v FROM src.t; CREATE TABLE src.keyless AS TABLE src.t');
	add_stream('t');
	add_stream('v',       '"upsert_key": "id"');
	add_stream('keyless', '"write_mode": "append"');
	sql($dst, "SELECT incsync_create_stream('files', 'remote', 'src.t', 'file://$folder', 'c')");
	run_together();
	is(rows_read($_) . rows_read($_), '00', "is not sent again by idle runs of $_") for qw(t v keyless files);

	my $commit = begin_session($src, 'INSERT INTO src.t VALUES (0, 1, 0); INSERT INTO src.keyless VALUES (0, 1, 0)');
	sql($src, 'UPDATE src.t SET v = 1 WHERE id = 5');
	is(rows_read('t'), 1, 'a row that is written there is');
	run_together();
	$commit->();
	run_together();
	is_synced('t v', 'also if it commits late');
	same_rows($src, 'src.keyless', $dst, '(SELECT id, c, v FROM dst.keyless)', 'and once without a key');
	is(sql($dst, "SELECT sum(rows) FROM incsync.files"), 3002, 'or in files');

	sql($dst, "DELETE FROM dst.t WHERE id = 7; SELECT incsync_reset('t', 1)");
	run_together();
	is_synced('t', 'a reset to that value reads them again');
};

with_modes 'a view over a busy table', 'cursor', sub {
	sql($src, 'CREATE TABLE src.base (id serial PRIMARY KEY, c timestamptz NOT NULL DEFAULT clock_timestamp()); CREATE INDEX ON src.base (c); INSERT INTO src.base DEFAULT VALUES;
		CREATE VIEW src.inner AS SELECT c AS at, id FROM src.base; CREATE VIEW src.t AS SELECT id, at AS c FROM src.inner');
	my $write = 'INSERT INTO src.base SELECT FROM generate_series(1, 100)';
	add_stream('t', '"upsert_key": "id"');
	run_together();

	my $read = 0;
	for (1 .. 4)
	{
		my $end = begin_session($src, 'SELECT 1');
		sql($src, $write);
		$read += rows_read('t');
		$end->();
	}
	cmp_ok($read, '<', 440, 'is read about once, though a transaction is open at each run');

	my $commit = begin_session($src, 'INSERT INTO src.base DEFAULT VALUES');
	for (1, 2)
	{
		sql($src, $write);
		run_together();
	}
	$commit->();
	run_together();
	is_synced('t', 'and a late commit still arrives');
};

my $partitioned = 'CREATE TABLE src.t (id int PRIMARY KEY, c bigint, v int) PARTITION BY RANGE (id); CREATE TABLE src.old PARTITION OF src.t FOR VALUES FROM (0) TO (100);
	CREATE TABLE src.new PARTITION OF src.t DEFAULT; INSERT INTO src.t SELECT n, n, 0 FROM generate_series(1, 3000) n';

with_modes 'a partition that is dropped', qw(cursor xmin log), sub {
	sql($src, $partitioned);
	add_stream('t', '"deletes": "hard"');
	run_together();
	sql($src, 'DROP TABLE src.old');
	cmp_ok(rows_read('t'), '<=', 1, 'makes no row be read');
	is_synced('t', 'and its own go');
};

with_modes 'a table that is rewritten', qw(cursor xmin log), sub {
	my ($mode) = @_;
	sql($src, $partitioned);
	add_stream('t');
	run_together();
	for my $rewrite ('VACUUM FULL src.new', 'ALTER TABLE src.t ALTER v TYPE int USING ' . ($mode eq 'cursor' ? 'v * 2' : '(id = 500)::int'), 'BEGIN; CREATE TEMP TABLE kept AS TABLE src.new; TRUNCATE src.new; INSERT INTO src.new TABLE kept; COMMIT')
	{
		next if $rewrite =~ /TRUNCATE/ && $mode eq 'log';
		sql($src, $rewrite);
		cmp_ok(rows_read('t'), '<', 30, "$rewrite makes only what differs be read");
		is_synced('t', 'which arrives');
	}
};

my %losses = (
	'a partition with the same value is attached' => [ $src, 'CREATE TABLE src.late (LIKE src.t); INSERT INTO src.late VALUES (-1, 0, 5); ALTER TABLE src.t ATTACH PARTITION src.late DEFAULT' ],
	'the copy gets other values'                  => [ $dst, 'ALTER TABLE dst.t ALTER v TYPE int USING 1' ],
	'the copy is truncated'                       => [ $dst, 'TRUNCATE dst.t; INSERT INTO dst.t VALUES (1, 0, 5)' ]);
for my $loss (sort keys %losses)
{
	with_modes "many rows at the checkpoint, and $loss", 'cursor', sub {
		sql($src, 'CREATE TABLE src.t (id int PRIMARY KEY, v int, c bigint) PARTITION BY RANGE (id); CREATE TABLE src.most PARTITION OF src.t FOR VALUES FROM (0) TO (MAXVALUE);
			INSERT INTO src.t SELECT n, 0, 5 FROM generate_series(1, 1100) n');
		add_stream('t');
		run_together() for 1, 2;
		sql(@{ $losses{$loss} });
		run_together();
		is_synced('t', 'they are not passed over');
	};
}

done_testing();

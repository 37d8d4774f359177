# Deletes, overwrite, verify and repair.
use strict;
use warnings;

use IncsyncTest ':all';
use Proxy;
use Test::More;

my ($source, $dst) = start_pair();
my $natural = natural_collation($source);
sql($_, 'CREATE EXTENSION citext') for $source, $dst;

sub start_synced
{
	my ($src, $from, $rows, $options) = @_;
	sql($src, "CREATE TABLE src.t (id int PRIMARY KEY, c int, v text); INSERT INTO src.t SELECT n, n, md5(n::text) FROM generate_series(1, $rows) n");
	create_stream($dst, $from, 't', "options => '{$options}'");
	run_stream($dst, 't');
}

sub deleted_by_run
{
	my ($arguments) = @_;
	return sql($dst, "SELECT rows_deleted FROM incsync_run('t'@{[ $arguments ? qq{, $arguments} : '' ]})");
}

sub error_of
{
	my ($statement) = @_;
	return (try_sql($dst, $statement))[1];
}

with_sources 'hard deletes' => sub {
	my ($src, $from) = @_;
	start_synced($src, $from, 300, '"deletes": "hard"');
	sql($src, 'DELETE FROM src.t WHERE id IN (1, 150, 300); UPDATE src.t SET c = NULL WHERE id = 7');
	is(deleted_by_run(), 3, 'are counted');
	same_rows($src, '(SELECT id FROM src.t)', $dst, '(SELECT id FROM dst.t)', 'and spare a row whose cursor has become NULL');

	sql($src, 'DELETE FROM src.t WHERE id = 2');
	is(deleted_by_run(q{options => '{"delete_interval": "1h"}'}),  0, 'wait for delete_interval');
	is(deleted_by_run(q{options => '{"delete_interval": "1ms"}'}), 1, 'and no longer');

	sql($src, "DELETE FROM src.t WHERE id > 100; INSERT INTO src.t VALUES (301, 301, 'new')");
	my ($command) = error_of("SELECT incsync_run('t')") =~ /would delete 198 of the 297 rows.*max_delete_fraction.*run: ([^\n]*)/s;
	is(sql($dst, 'SELECT count(*) FROM dst.t'), 297, 'the guard keeps the rows, and lets new ones in');
	sql($dst, $command);
	is(sql($dst, 'SELECT count(*) FROM dst.t'), 99, 'its hint gets past it');
	sql($src, 'DELETE FROM src.t');
	is(deleted_by_run(), 99, 'it lets a small table through');
	unlike(run_stream($dst, 't'), qr/emptied/, 'whose emptiness is then no surprise');
};

with_sources 'soft deletes' => sub {
	my ($src, $from) = @_;
	my $marked = 'SELECT array_agg(id), max(_incsync_deleted_at) FROM dst.t WHERE _incsync_deleted_at IS NOT NULL';
	start_synced($src, $from, 10, '"deletes": "soft"');
	sql($src, 'DELETE FROM src.t WHERE id = 10');
	is(deleted_by_run(), 1, 'are counted');
	my $first = sql($dst, $marked);
	like($first, qr/^\{10\}\|20/, 'and mark the row');
	is(deleted_by_run() . sql($dst, $marked), "0$first", 'once');
	is(verify($dst, 't'), '0|0|0|0', 'which is no difference');
	sql($src, "INSERT INTO src.t VALUES (10, 10, md5('10'))");
	is(run_counts($dst, 't'), '1|0|1|0', 'the same row returns');
	is(sql($dst, $marked),    '|',       'and is cleared');

	sql($src, 'DELETE FROM src.t WHERE id IN (1, 2)');
	run_stream($dst, 't');
	sql($src, "INSERT INTO src.t VALUES (1, 1, md5('1'))");
	run_stream($dst, 't');
	like(sql($dst, $marked), qr/^\{2\}/, 'also with its old cursor value');
	is(deleted_by_run(q{true, '{"deletes": "ignore"}'}), 1, 'without soft deletes, an overwrite removes marked rows');
};

with_sources 'a unique value that passes to a new row' => sub {
	my ($src, $from) = @_;
	sql($src, "CREATE TABLE src.t (id int PRIMARY KEY, c serial, handle text UNIQUE); INSERT INTO src.t (id, handle) VALUES (1, 'x'), (9, 'y')");
	sql($dst, 'CREATE TABLE dst.t (id int PRIMARY KEY, c int, handle text CONSTRAINT one_handle UNIQUE)');
	create_stream($dst, $from, 't');
	run_stream($dst, 't');
	sql($src, "DELETE FROM src.t WHERE id = 1; INSERT INTO src.t (id, handle) VALUES (2, 'x')");
	run_fails($dst, 't', qr/"one_handle".*option deletes/s, 'without deletes, the error names the constraint and the option');
	sql($dst, q{SELECT incsync_alter_stream('t', '{"deletes": "hard", "delete_interval": "1 day"}')});
	is(deleted_by_run(), 1, 'with them, the old row goes first');
	same_rows($src, 'src.t', $dst, 'dst.t', 'and it converges');

	sql($src, "ALTER TABLE src.t DROP CONSTRAINT t_handle_key; INSERT INTO src.t (id, handle) VALUES (3, 'x')");
	run_fails($dst, 't', qr/"one_handle"/, 'a true conflict is still an error');

	sql($dst, "CREATE FUNCTION dst.litter() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO dst.t VALUES (OLD.id - 1); RETURN NULL; END';
		CREATE TRIGGER litter AFTER DELETE ON dst.t FOR EACH ROW EXECUTE FUNCTION dst.litter(); INSERT INTO dst.t VALUES (-1)");
	run_fails($dst, 't', qr/"one_handle"/, 'also while there is always more to delete');
};

with_sources 'keys of any kind' => sub {
	my ($src, $from) = @_;
	for my $case (
		[ "text COLLATE $natural",    'text COLLATE "C"', "(ARRAY['a', 'B', 'é', '_x', 'Z'])[n % 5 + 1] || n" ],
		[ 'citext',                   'citext',           "'Key' || n", 'upper(k)' ],
		[ 'numeric',                  'numeric',          'n',          'k * 1.00' ],
		[ 'numeric',                  'numeric(9, 2)',    'n' ],
		[ 'timestamp',                'timestamptz',      "timestamp '2024-01-01' + n * interval '1 h'" ],
		[ 'char(9)',                  'text',             'n::text' ],
		[ 'int',                      'bigint',           'NULLIF(n, 3)' ])
	{
		my ($there, $here, $value, $respelled) = @$case;
		sql($src, "DROP TABLE IF EXISTS src.t; CREATE TABLE src.t (k $there, part int, c int); INSERT INTO src.t SELECT $value, n % 2, n FROM generate_series(1, 3000) n");
		sql($dst, "SELECT incsync_drop_stream('t', true); DROP TABLE IF EXISTS dst.t; CREATE TABLE dst.t (c int, part int, k $here, UNIQUE NULLS NOT DISTINCT (part, k))");
		create_stream($dst, $from, 't', q{upsert_key => 'k, part', options => '{"deletes": "hard"}'});
		run_stream($dst, 't');
		sql($src, "UPDATE src.t SET k = $respelled WHERE c % 100 = 0") if $respelled;
		is(deleted_by_run(), 0, "$there as $here: no false delete");
		sql($src, 'DELETE FROM src.t WHERE c BETWEEN 2 AND 4');
		is(deleted_by_run() . sql($dst, 'SELECT count(*) FROM dst.t WHERE c BETWEEN 2 AND 4'), '30', 'and no missed one');
	}
};

with_sources 'a shared destination' => sub {
	my ($src, $from) = @_;
	my $second = sub { error_of("SELECT incsync_create_stream('u', $from, 'src.t', 'dst.part', 'c'$_[0])") };
	sql($dst, 'CREATE TABLE dst.t (id int PRIMARY KEY, c int, v text) PARTITION BY RANGE (id); CREATE TABLE dst.part PARTITION OF dst.t DEFAULT');
	start_synced($src, $from, 5, '"deletes": "hard"');
	like($second->(''), qr/ERROR: .*cannot share dst.part with a stream that applies deletes/, 'cannot be joined while one stream deletes');
	sql($dst, q{SELECT incsync_alter_stream('t', '{"deletes": null}')});
	like($second->(", mode => 'full'"), qr/ERROR: .*cannot apply deletes.*ignore/s, 'nor by one that does');
	is($second->(''), '', 'but by others');
	like(error_of(q{SELECT incsync_alter_stream('t', '{"deletes": "soft"}')}),   qr/ERROR: .*cannot apply deletes/, 'then deletes are refused');
	like(error_of(q{SELECT incsync_run('t', options => '{"deletes": "hard"}')}), qr/ERROR: .*cannot apply deletes/, 'for one run too');
	like(error_of(q{SELECT incsync_run('u', overwrite => true)}),                qr/ERROR: .*cannot overwrite/,     'and so is overwrite');
};

with_sources 'overwrite' => sub {
	my ($src, $from) = @_;
	start_synced($src, $from, 300, '"chunk_rows": 10');
	sql($dst, 'CREATE VIEW dst.v AS TABLE dst.t; CREATE TABLE dst.child (id int REFERENCES dst.t); INSERT INTO dst.child VALUES (1); GRANT SELECT ON dst.t TO PUBLIC');
	sql($src, "DELETE FROM src.t WHERE id > 40; UPDATE src.t SET v = 'silent' WHERE id = 1; INSERT INTO src.t VALUES (0, NULL, 'no cursor'), (-1, -1, 'low')");
	my $definition = "SELECT relfilenode, relacl, (SELECT count(*) FROM pg_depend WHERE refobjid = c.oid) FROM pg_class c WHERE oid = 'dst.t'::regclass";
	my $before     = sql($dst, $definition);
	my $reader     = $dst->background_psql('postgres');
	$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM dst.v');

	is(deleted_by_run(q{true, '{"max_run_rows": 20}'}), 0, 'can stop midway');
	is(deleted_by_run(), 260, 'and a plain run finishes it, past the guard');
	same_rows($src, 'src.t', $dst, 'dst.v', 'the destination equals the source');
	is(sql($dst, $definition), $before, 'and is the same table');
	is($reader->query_safe('SELECT count(*) FROM dst.v'), 300, 'a reader is neither blocked nor shown an empty one');
	$reader->quit;
	sql($src, 'DELETE FROM src.t WHERE id = 2');
	is(deleted_by_run(), 0, 'later runs ignore deletes again');
};

with_sources 'verify' => sub {
	my ($src, $from) = @_;
	start_synced($src, $from, 5000, '');
	is(sql($dst, "SELECT * FROM incsync_verify('t')"), '5000|5000|0|0|0|0|{}', 'of a true copy');
	sql($dst, "DELETE FROM dst.t WHERE id = 1; UPDATE dst.t SET v = NULL WHERE id = 5000; INSERT INTO dst.t VALUES (-1, 0, 'archived')");
	sql($src, "UPDATE src.t SET v = 'silent' WHERE id = 2; UPDATE src.t SET v = 'newer', c = 5001 WHERE id = 3; INSERT INTO src.t VALUES (5001, 5001, 'new')");
	is(sql($dst, "BEGIN READ ONLY; SELECT source_rows, destination_rows, missing, extra, different, repaired,
		ARRAY(SELECT unnest(sample_keys) ORDER BY 1) FROM incsync_verify('t')"),
		'5001|5000|1|1|2|0|{"different (id)=(2)","different (id)=(5000)","extra (id)=(-1)","missing (id)=(1)"}',
		'names the differences, but not the changes that are newer than the checkpoint');

	my $untouched = 'SELECT sum(xmin::text::bigint + xmax::text::bigint) FROM dst.t WHERE id NOT IN (1, 2, 5000)';
	my $before    = sql($dst, $untouched);
	is(verify($dst, 't', 1), '1|1|2|3', 'repair mends them');
	is(sql($dst, $untouched), $before,   'and no other row');
	is(verify($dst, 't'),    '0|1|0|0', 'an archive is kept');
	sql($dst, q{SELECT incsync_alter_stream('t', '{"deletes": "hard"}')});
	is(verify($dst, 't', 1), '0|1|0|1', 'unless deletes are on');
	run_stream($dst, 't');
	same_rows($src, 'src.t', $dst, 'dst.t', 'then all is equal');

	my $session = begin_session($src);
	sql($src, "INSERT INTO src.t VALUES (5003, 5003, 'early')");
	run_stream($dst, 't');
	$session->("INSERT INTO src.t VALUES (5002, 5002, 'late')");
	is(verify($dst, 't'), '0|0|0|0', 'a late commit is a newer change too');

	sql($dst, q{SELECT incsync_alter_stream('t', '{"cursor_column": "xmin"}')});
	run_stream($dst, 't');
	sql($src, "UPDATE src.t SET v = 'newer' WHERE id = 7");
	sql($dst, "UPDATE dst.t SET v = 'wrong' WHERE id % 2 = 0");
	is(verify($dst, 't', 1), '0|0|2501|2501', 'under xmin, and with many differences');
};

with_sources 'verify with a date cursor' => sub {
	my ($src, $from) = @_;
	sql($src, 'CREATE TABLE src.t (id int PRIMARY KEY, c date, v int); INSERT INTO src.t VALUES (1, current_date), (2, current_date)');
	create_stream($dst, $from, 't');
	run_stream($dst, 't');
	sql($src, 'INSERT INTO src.t SELECT 3, max(c) FROM src.t; UPDATE src.t SET v = 1 WHERE id = 1');
	sql($dst, 'DELETE FROM dst.t WHERE id = 2');
	is(verify($dst, 't'), '1|0|0|0', "tells the day's later changes from a lost row");
};

with_sources 'verify where checksums cannot be compared' => sub {
	my ($src, $from) = @_;
	sql($src, "CREATE VIEW src.t AS SELECT n % 100 AS id, n AS c, n / 3.0 AS v FROM generate_series(1, 300) n");
	sql($dst, 'CREATE TABLE dst.t (id int PRIMARY KEY, c int, v numeric(9, 2))');
	create_stream($dst, $from, 't');
	is(verify($dst, 't'), '100|0|0|0', 'before the first run, all keys are missing');
	run_stream($dst, 't');
	is(sql($dst, "SELECT * FROM incsync_verify('t')"), '300|100|0|0|0|0|{}', 'rounded values and repeated keys are no difference');
	sql($dst, 'UPDATE dst.t SET v = v + 0.01 WHERE id = 1; UPDATE dst.t SET id = 200 WHERE id = 2');
	is(verify($dst, 't', 1), '1|1|1|2', 'true ones are found');
	is(sql($dst, 'SELECT array_agg(v ORDER BY id) FROM dst.t WHERE id IN (1, 2)'), '{67.00,67.33}', 'and get the highest cursor');
};

subtest 'traffic' => sub {
	my $proxy = Proxy->start(socket => $source->host . '/.s.PGSQL.' . $source->port);
	sql($dst, "SELECT incsync_drop_stream('t'); DROP TABLE dst.t; SELECT incsync_create_source('counted', 'host=127.0.0.1 dbname=postgres port=@{[ $proxy->port ]}')");
	start_synced($source, "'counted'", 300_000, '"deletes": "hard"');
	my $whole = $proxy->bytes_moved;
	sql($dst, "UPDATE dst.t SET v = 'wrong' WHERE id % 30000 = 1");
	is(verify($dst, 't'), '0|0|10|0', 'verify finds ten rows among 300,000');
	cmp_ok($proxy->bytes_moved, '<', $whole / 100, 'with a hundredth of the bytes of a copy');
	sql($source, 'DELETE FROM src.t WHERE id % 30000 = 2');
	is(deleted_by_run(), 10, 'so do deletes');
	cmp_ok($proxy->bytes_moved, '<', $whole / 100, 'with no more');
};

done_testing();

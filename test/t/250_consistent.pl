# Option consistent: what commits together, what consistent_at claims, and what is refused.
use strict;
use warnings;

use FileTest qw(new_folder);
use IncsyncTest ':all';
use ModeTest ':all';
use Test::More;

my ($src, $dst) = start_mode_pair();

# A store's boss is one of its staff, and neither can be written first.
my $tables = 'CREATE TABLE S.store (id int PRIMARY KEY, boss int NOT NULL, c bigint); CREATE TABLE S.staff (id int PRIMARY KEY, store int NOT NULL, c bigint);
	ALTER TABLE S.staff ADD FOREIGN KEY (store) REFERENCES S.store; ALTER TABLE S.store ADD FOREIGN KEY (boss) REFERENCES S.staff;';

sub open_stores
{
	my ($first, $last) = @_;
	sql($src, "WITH s AS (INSERT INTO src.store SELECT n, n FROM generate_series($first, $last) n) INSERT INTO src.staff SELECT n, n FROM generate_series($first, $last) n");
}

sub begin_stores
{
	sql($src, ($tables =~ s/S\./src./gr) . stamp(qw(src.store src.staff)));
	sql($dst, $tables =~ s/S\./dst./gr);
	open_stores(1, 30);
	add_group('"consistent": true, "chunk_rows": 10');

	# In mode log, each table's copy commits by itself, and another server checks it.
	sql($dst, 'ALTER TABLE dst.store DROP CONSTRAINT store_boss_fkey') if is_pushing() && sql($dst, "SELECT mode FROM incsync.streams WHERE name = 'g'") eq 'log';
}

sub claim
{
	return sql($dst, "SELECT coalesce(consistent_at::text, reason) FROM incsync.status WHERE stream = 'g'");
}

sub is_consistent_since
{
	my ($time, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is(sql($dst, "SELECT consistent_at BETWEEN '$time' AND now() FROM incsync.status WHERE stream = 'g'"), 't', $name) or diag claim();
}

my $counts = 'SELECT (SELECT count(*) FROM dst.store), (SELECT count(*) FROM dst.staff)';

with_modes 'a round', sub {
	begin_stores();
	like(claim(), qr/not consistent, since .* has yet to finish a copy/, 'before the first, there is no claim');
	my $before = sql($src, 'SELECT now()');
	run_stream($dst, 'g');
	is_synced('store staff', 'it copies a cycle');
	is_consistent_since($before, 'and says as of when');

	open_stores(31, 60);
	sql($src, 'WITH s AS (DELETE FROM src.store WHERE id <= 5) DELETE FROM src.staff WHERE id <= 5');
	my ($reached, $open) = gate_on_table($dst, 'dst.staff', 'NEW.id = 60');
	my $finish = start_in_background($dst, "SELECT incsync_run('g')");
	$reached->();

	# At another server, a cycle of keys that are not deferrable makes readers wait instead.
	is(sql($dst, $counts), '30|30', 'no chunk shows by itself') unless is_pushing();
	open_stores(61, 61);
	$open->();
	$finish->();
	is(sql($dst, $counts), '55|55', 'and then all do, with the deletes, up to one moment');

	my $claim = claim();
	sql($dst, 'ALTER TABLE dst.staff ADD CONSTRAINT few CHECK (id < 61)');
	like(run_error('g'), qr/"few"/, 'one member fails');
	is(sql($dst, $counts) . claim(), "55|55$claim", 'and all stay where they were');
	sql($dst, 'ALTER TABLE dst.staff DROP CONSTRAINT few');
	is(sql($dst, "SELECT stream, rows_inserted FROM incsync_run('g/src.store'); $counts"), "g/src.store|1\n56|56", "a member's run is that of its group");

	$before = sql($src, 'SELECT now()');
	run_stream($dst, 'g');
	is_consistent_since($before, 'an idle round moves the claim');
};

with_modes 'a check that reads an earlier member', qw(cursor log), sub {
	sql($src, 'CREATE TABLE src.store (id int PRIMARY KEY, c bigint); CREATE TABLE src.till (id int PRIMARY KEY, store int REFERENCES src.store, c bigint);'
		  . stamp(qw(src.store src.till)) . 'INSERT INTO src.store VALUES (1); INSERT INTO src.till VALUES (1, 1)');
	sql($dst, "CREATE TABLE dst.store (id int PRIMARY KEY, c bigint);
		CREATE FUNCTION dst.is_store(int) RETURNS boolean STABLE LANGUAGE sql AS 'SELECT EXISTS (SELECT FROM dst.store WHERE id = \$1)';
		CREATE TABLE dst.till (id int PRIMARY KEY, store int CHECK (dst.is_store(store)), c bigint)");
	add_group('"consistent": true');
	run_stream($dst, 'g');
	for my $change ('INSERT INTO src.till SELECT max(id), max(id) FROM src.store', 'UPDATE src.till SET store = (SELECT max(id) FROM src.store)')
	{
		sql($src, "BEGIN; INSERT INTO src.store SELECT max(id) + 1 FROM src.store; $change; COMMIT");
		run_stream($dst, 'g');
		is_synced('store till', "sees what the round has written: $change");
	}
};

with_modes 'a copy after the first', qw(cursor log), sub {
	begin_stores();
	run_stream($dst, 'g');
	sql($src, 'CREATE TABLE src.late (id int PRIMARY KEY, c bigint);' . stamp('src.late') . 'INSERT INTO src.late SELECT generate_series(1, 30)');
	sql($dst, 'SELECT incsync_rediscover()');
	like(claim(), qr/"g.src.late" has yet to finish a copy/, 'a new table ends the claim');
	my ($reached, $open) = gate_on_table($dst, 'dst.late', 'NEW.id = 25');
	my $finish = start_in_background($dst, "SELECT incsync_run('g')");
	$reached->();
	sql($dst, "SELECT incsync_cancel('g')");
	$finish->();
	$open->();
	is(sql($dst, 'SELECT count(*) FROM dst.late'), 20, 'its copy commits in chunks');
	is(sql($dst, "SELECT rows_inserted FROM incsync_run('g')"), 10, 'and goes on');
	like(claim(), qr/^\d/, 'after which the claim is back');

	sql($dst, "SELECT incsync_run('g/src.late', overwrite => true)");
	like(claim(), qr/"g.src.late" has yet to catch up/, 'an overwrite of one member ends it too');
	sql($dst, "SELECT incsync_reset('g/src.store')");
	open_stores(31, 31);
	run_stream($dst, 'g');
	is_synced('store staff late', 'a round follows that, and a reset');
	like(claim(), qr/^\d/, 'with the claim');
};

with_modes 'a foreign key that the source lacks', qw(xmin log), sub {
	begin_stores();
	run_stream($dst, 'g');
	sql($src, 'ALTER TABLE src.staff DROP CONSTRAINT staff_store_fkey; INSERT INTO src.staff VALUES (99, 99)');
	like(run_error('g'), qr/violates foreign key/, 'is still enforced');
	is(sql($dst, "$counts; SELECT count(*) FROM pg_constraint WHERE connamespace = 'dst'::regnamespace AND (condeferrable OR NOT convalidated)"), "30|30\n0", 'and stays as it is');
};

with_modes 'partitioned tables with a cascade', qw(xmin log), sub {
	my $family = join '', map { "CREATE TABLE S.$_->[0] (id int PRIMARY KEY, up int $_->[1]) PARTITION BY RANGE (id); CREATE TABLE S.$_->[0]_all PARTITION OF S.$_->[0] DEFAULT;" }
	  [ 'a', '' ], [ 'b', 'REFERENCES S.a ON DELETE CASCADE' ], [ 'c', 'REFERENCES S.b ON DELETE CASCADE' ];
	sql($src, ($family =~ s/S\./src./gr) . join '', map { "INSERT INTO src.$_ SELECT n, n FROM generate_series(1, 5) n;" } qw(a b c));
	sql($dst, $family =~ s/S\./dst./gr);
	add_group('"consistent": true');
	run_stream($dst, 'g');
	sql($src, 'BEGIN; UPDATE src.b SET up = 2 WHERE id = 1; DELETE FROM src.a WHERE id = 1; COMMIT');
	run_stream($dst, 'g');
	is_synced('a b c', 'lose no row to it');
};

with_modes 'deletes that were ignored', qw(xmin log), sub {
	begin_stores();
	sql($dst, q{SELECT incsync_alter_stream('g', '{"deletes": "ignore"}'); SELECT incsync_run('g')});
	sql($src, 'WITH s AS (DELETE FROM src.store WHERE id = 1) DELETE FROM src.staff WHERE id = 1');
	sql($src, 'INSERT INTO src.staff VALUES (100, 2)');
	run_stream($dst, 'g');
	sql($src, 'DELETE FROM src.staff WHERE id = 100');
	run_stream($dst, 'g');
	like(claim(), qr/keeps deleted rows/, 'end the claim');
	sql($dst, q{SELECT incsync_alter_stream('g', '{"deletes": "hard"}')});
	like(claim(), qr/yet to catch up/, 'which does not come back with the option');

	# At another server, a row stays until the next round if its referrer's turn comes later.
	run_stream($dst, 'g') for 0 .. is_pushing();
	is_synced('store staff', 'but with a round that applies them');
	like(claim(), qr/^\d/, 'and not later');
};

with_modes 'a table that is dropped', qw(xmin log), sub {
	begin_stores();
	sql($_->[0], "CREATE TABLE $_->[1].note (id int PRIMARY KEY, staff int REFERENCES $_->[1].staff)") for [ $src, 'src' ], [ $dst, 'dst' ];
	sql($src, 'INSERT INTO src.staff VALUES (100, 1); INSERT INTO src.note VALUES (1, 100)');
	sql($dst, "SELECT incsync_rediscover(); SELECT incsync_run('g')");
	sql($src, 'DROP TABLE src.note; DELETE FROM src.staff WHERE id = 100; INSERT INTO src.staff VALUES (101, 1)');
	is(run_error('g'), '', 'does not stop the others');
	is(sql($dst, "SELECT state, consistent_at FROM incsync.status WHERE stream = 'g/src.note'; SELECT max(id) FROM dst.staff"), "waiting|\n101", 'and has no part in the claim');
};

with_modes_here 'a copy whose foreign keys fail', qw(xmin), sub {
	begin_stores();
	sql($src, 'ALTER TABLE src.staff DROP CONSTRAINT staff_store_fkey; INSERT INTO src.staff VALUES (99, 99)');
	like(run_error('g'), qr/violates foreign key/, 'fails its round');
	like((try_sql($dst, q{SELECT incsync_alter_stream('g', '{"consistent": false}')}))[1], qr/WARNING: .*have not been checked/, 'and is not left without a word');
};

with_modes "a round in the caller's transaction", qw(cursor), sub {
	begin_stores();
	is(sql($dst, "BEGIN; SELECT rows_inserted FROM incsync_run('g'); ROLLBACK; $counts"), "60\n0|0", 'rolls back with it');
	sql($dst, "BEGIN; SELECT incsync_run('g'); COMMIT");
	is_synced('store staff', 'or commits');
	sql($dst, 'ALTER TABLE dst.staff ADD CONSTRAINT few CHECK (id < 31)');
	open_stores(31, 31);
	sql($dst, 'BEGIN; SELECT incsync_run_all(); COMMIT');
	is(sql($dst, "SELECT stream FROM incsync.runs WHERE status = 'failed' AND stream <> 'g'"), 'g/src.staff', 'also the record of the member that fails');
};

with_modes 'what cannot be consistent', qw(cursor), sub {
	begin_stores();
	my %refused = (
		max_run_rows    => q{incsync_alter_stream('g', '{"max_run_rows": 5}')},
		delete_interval => q{incsync_alter_stream('g', '{"delete_interval": "1h"}')},
		'skip the rows' => q{incsync_reset('g/src.store', 1000000)},
		'for one run'   => q{incsync_run('g', options => '{"deletes": "ignore"}')},
		'its own option consistent' => q{incsync_alter_stream('g/src.store', '{"consistent": false}')},
		'in mode log'   => q{incsync_alter_stream('g/src.store', '{"mode": "log", "cursor_column": null}')},
		destination     => qq{incsync_create_stream('f', 'remote', 'src.*', 'file://@{[ new_folder() ]}/{stream_table}', mode => 'full', options => '{"consistent": true}')});
	like((try_sql($dst, "SELECT $refused{$_}"))[1], qr/ERROR: [^\n]*\Q$_/, "is refused: $_") for sort keys %refused;
};

done_testing();

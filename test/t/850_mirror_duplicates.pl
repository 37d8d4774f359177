# Tables without a key in a mirror.
use strict;
use warnings;

use IncsyncTest ':all';
use LogTest    qw(start_log_pair);
use MirrorTest ':all';
use Test::More;

my ($src, $dst) = mirror_between(start_log_pair());
srand($ENV{SEED} // 1);

sub random_row
{
	my @choices = ([ 1 .. 4, 'NULL' ], [ '1.0', '1.00', 'NULL' ], [ map { "'$_'" } '{}', '{ }', '[1]' ]);
	return '(' . join(', ', map { $_->[ rand @$_ ] } @choices) . ')';
}

for my $case ([ 'xmin', 'false' ], [ 'xmin', 'true' ], [ 'log', 'true' ])
{
	my ($mode, $consistent) = @$case;
	mirror_case("duplicates and deletes ($mode, consistent $consistent)" => sub {
		sql($src, 'CREATE SCHEMA app; CREATE TABLE app.p (id int PRIMARY KEY); INSERT INTO app.p SELECT generate_series(1, 4);
			CREATE TABLE app.t (p int REFERENCES app.p, n numeric, j json); INSERT INTO app.t SELECT 1, i FROM generate_series(1, 3000) i');
		like(create_mirror(mode => $mode, options => { consistent => $consistent, deletes => undef }), qr/app.t was added: it has no key/, 'it is a member');
		run_mirror();
		for my $round (1 .. 5)
		{
			my $some = "ctid IN (SELECT ctid FROM app.t WHERE n = 1 ORDER BY md5(ctid::text || $round) LIMIT 3)";
			sql($src, "INSERT INTO app.t VALUES @{[ join ', ', map { random_row() } 1 .. 12 ]}; DELETE FROM app.t WHERE $some; UPDATE app.t SET (p, n, j) = @{[ random_row() ]} WHERE $some;
				INSERT INTO app.p VALUES (10 + $round); INSERT INTO app.t VALUES (10 + $round)");
			run_mirror();
			same_rows($src, 'app.t', $dst, 'app.t', "round $round");
		}
		cmp_ok(sql($dst, "SELECT rows_read FROM incsync.runs WHERE stream = 'm/app.t' ORDER BY run_id DESC LIMIT 1"), '<', 500, 'most rows are not read');
		sql($src, 'DELETE FROM app.t WHERE n = 7');
		run_mirror();
		same_rows($src, 'app.t', $dst, 'app.t', 'a delete by itself');

		sql($dst, 'INSERT INTO app.t SELECT * FROM app.t WHERE n = 8; DELETE FROM app.t WHERE n IN (9, 10)');
		is(verify($dst, 'm/app.t', 1), '2|1|0|3', 'verify counts and repairs');
		same_rows($src, 'app.t', $dst, 'app.t', 'after the repair');
	});

	mirror_case("a table gains and loses its key ($mode, consistent $consistent)" => sub {
		sql($src, 'CREATE SCHEMA app; CREATE TABLE app.t (id int); INSERT INTO app.t VALUES (1), (2)');
		create_mirror(mode => $mode, options => { consistent => $consistent });
		run_mirror();
		sql($src, 'ALTER TABLE app.t ADD PRIMARY KEY (id)');
		run_mirror() for 1, 2;
		is(sql($dst, "SELECT key_columns, mode = 'full' FROM incsync.streams WHERE NOT is_group"), '{id}|f', 'its member takes the key');
		sql($src, 'ALTER TABLE app.t DROP CONSTRAINT t_pkey; INSERT INTO app.t VALUES (1)');
		run_mirror();
		same_contents('and does without again');
		same_schema('and does without again', 'app');
	});
}

for my $case ([ 'xmin', 'false' ], [ 'log', 'true' ])
{
	my ($mode, $consistent) = @$case;
	my $primary = 'ALTER TABLE %s ADD PRIMARY KEY (k)';
	my %changes = (
		no_key_column   => [ $primary, 'DROP k' ],
		no_index_column => [ 'CREATE UNIQUE INDEX i ON %1$s (k); ALTER TABLE %1$s REPLICA IDENTITY USING INDEX i', 'DROP k' ],
		no_other_column => [ $primary, 'DROP CONSTRAINT no_other_column_pkey, DROP m' ],
		other_type      => [ $primary, 'DROP CONSTRAINT other_type_pkey, ALTER k TYPE json USING to_json(k)' ],
		nullable_unique => [ "$primary, ADD UNIQUE (n)", 'DROP k' ],
		first_key       => [ 'ALTER TABLE %s ALTER n SET DEFAULT 0', 'ADD PRIMARY KEY (k), DROP m' ]);
	my @tables = sort keys %changes;

	($mode eq 'log' ? \&mirror_case : \&mirror_case_anywhere)->("columns change along with the key ($mode)" => sub {
		sql($src, 'CREATE SCHEMA app');
		sql($src, sprintf "CREATE TABLE app.$_ (k int NOT NULL, m int NOT NULL, n int); INSERT INTO app.$_ VALUES (1, 1, 1), (2, 2, NULL); $changes{$_}[0]", "app.$_") for @tables;
		create_mirror(mode => $mode, options => { consistent => $consistent });
		run_mirror();
		sql($src, "ALTER TABLE app.$_ $changes{$_}[1], REPLICA IDENTITY FULL; UPDATE app.$_ SET n = n + 10") for @tables;
		unlike(run_mirror() . run_mirror(), qr/left out/, 'no table is left out');
		same_rows($src, "(SELECT n FROM app.$_)", $dst, "(SELECT n FROM app.$_)", "$_ is in step") for @tables;
		is(differences("change <> 'extra' OR kind <> 'column'"), '', 'only the dropped columns are listed');
	});
}

mirror_case_anywhere('a foreign key into a table that loses its key' => sub {
	sql($src, 'CREATE SCHEMA app');
	sql($src, "CREATE TABLE app.$_ (k int PRIMARY KEY, u int UNIQUE, n int); INSERT INTO app.$_ VALUES (1, 1, 1);
		CREATE TABLE app.under_$_ (id int PRIMARY KEY, u int REFERENCES app.$_ (u) ON DELETE CASCADE); INSERT INTO app.under_$_ VALUES (1, 1)") for qw(a b);
	sql($src, 'ALTER TABLE app.b ADD above int REFERENCES app.b (u) ON DELETE CASCADE; INSERT INTO app.b VALUES (2, NULL, 7, 1);
		CREATE TABLE app.c (k int PRIMARY KEY, u int, n int) PARTITION BY LIST (k); CREATE TABLE app.part PARTITION OF app.c (UNIQUE (u)) DEFAULT; INSERT INTO app.c VALUES (1, 1, 1);
		CREATE TABLE app.under_c (id int PRIMARY KEY, u int REFERENCES app.part (u) ON DELETE CASCADE); INSERT INTO app.under_c VALUES (1, 1)');
	create_mirror();
	run_mirror();
	sql($src, 'ALTER TABLE app.a DROP CONSTRAINT a_pkey; ALTER TABLE app.b DROP k; ALTER TABLE app.c DROP CONSTRAINT c_pkey');
	run_mirror();
	sql($src, "UPDATE app.$_ SET n = 2 WHERE u = 1") for qw(a b c);
	run_mirror();
	is(sql($dst, "SELECT n, id FROM app.$_ LEFT JOIN app.under_$_ USING (u) WHERE u = 1"), '2|1', "does not cascade when a row of $_ changes") for qw(a b c);
	is(sql($dst, 'SELECT n FROM app.b WHERE above = 1'), 7, 'nor within a table');

	sql($dst, 'ALTER TABLE app.under_b ADD CONSTRAINT mine FOREIGN KEY (u) REFERENCES app.b (u) ON DELETE CASCADE');
	sql($src, 'UPDATE app.b SET n = 3');
	my (undef, $error) = try_sql($dst, "SELECT incsync_run('m')");
	like($error, qr/ERROR: .*foreign key "mine"/, 'one that was made here is refused');
	is(sql($dst, 'SELECT count(*) FROM app.under_b'), 1, 'before it acts');
	sql($dst, $error =~ /run: (ALTER TABLE [^;]*)/ ? $1 : 'no hint');
	run_mirror();
	is(sql($dst, 'SELECT DISTINCT n FROM app.b'), 3, 'and the hint helps');
});

mirror_case('a foreign key from a table that has left the mirror' => sub {
	sql($src, 'CREATE SCHEMA app; CREATE TABLE app.t (k int PRIMARY KEY, u int UNIQUE, n int); INSERT INTO app.t VALUES (1, 1, 1)');
	sql($src, "CREATE TABLE app.$_ (id int PRIMARY KEY, u int REFERENCES app.t (u) ON DELETE CASCADE); INSERT INTO app.$_ VALUES (1, 1)") for qw(dropped excluded);
	create_mirror();
	run_mirror();
	sql($dst, q{SELECT incsync_alter_stream('m', '{"exclude_tables": "excluded"}'); SELECT incsync_drop_stream('m/app.dropped')});
	run_mirror();
	is(sql($dst, "SELECT count(*) FROM pg_constraint WHERE confrelid = 'app.t'::regclass"), 2, 'stays');
	sql($src, 'ALTER TABLE app.t DROP k; UPDATE app.t SET n = 2');
	run_mirror();
	is(sql($dst, "SELECT n, id FROM app.t LEFT JOIN app.$_ USING (u)"), '2|1', "until the other table loses its key ($_)") for qw(dropped excluded);
});

mirror_case("a user's foreign key under the name of a copy" => sub {
	sql($src, 'CREATE SCHEMA app; CREATE TABLE app.t (k int PRIMARY KEY, u int UNIQUE); CREATE TABLE app.under (id int PRIMARY KEY, u int CONSTRAINT f REFERENCES app.t (u) ON DELETE CASCADE)');
	create_mirror();
	run_mirror();
	sql($dst, "SELECT incsync_drop_stream('m/app.under'); ALTER TABLE app.under DROP CONSTRAINT f, ADD CONSTRAINT f FOREIGN KEY (u) REFERENCES app.t (u)");
	sql($src, 'ALTER TABLE app.t DROP k');
	run_mirror();
	is(sql($dst, "SELECT confdeltype FROM pg_constraint WHERE conname = 'f'"), 'a', 'stays when the key is lost');
});

mirror_case('resuming after a cut-over' => sub {
	sql($src, 'CREATE SCHEMA app; CREATE TABLE app.t (u int UNIQUE, n int); CREATE TABLE app.under (id int PRIMARY KEY, u int REFERENCES app.t (u) ON DELETE CASCADE);
		INSERT INTO app.t VALUES (1, 1); INSERT INTO app.under VALUES (1, 1)');
	create_mirror();
	run_mirror();
	sql($dst, "SELECT incsync_cutover('m')");
	is(sql($dst, "SELECT count(*) FROM pg_constraint WHERE confrelid = 'app.t'::regclass"), 1, 'which has made a foreign key');
	sql($dst, "SELECT incsync_resume('m')");
	sql($src, 'UPDATE app.t SET n = 2');
	run_mirror();
	is(sql($dst, 'SELECT n, id FROM app.t LEFT JOIN app.under USING (u)'), '2|1', 'drops that again');
});

mirror_case('two mirrors of a table that loses its key' => sub {
	sql($src, 'CREATE SCHEMA app; CREATE TABLE app.t (k int PRIMARY KEY, n int); INSERT INTO app.t VALUES (1, 1)');
	create_mirror();
	sql($dst, q{SELECT incsync_create_stream('twin', 'remote', 'app.*', 'twin.{stream_table}', cursor_column => 'xmin', options => '{"copy_schema": "all"}')});
	run_stream($dst, $_) for qw(m twin);
	sql($src, 'ALTER TABLE app.t DROP k; UPDATE app.t SET n = 2');
	run_stream($dst, $_) for qw(m twin);
	is(sql($dst, "SELECT n FROM $_.t"), 2, "$_ has a new member") for qw(app twin);
});

mirror_case('a key is lost while constraints are no longer copied' => sub {
	sql($src, 'CREATE SCHEMA app; CREATE TABLE app.t (k int PRIMARY KEY, n int); INSERT INTO app.t VALUES (1, 1)');
	create_mirror();
	run_mirror();
	sql($dst, q{SELECT incsync_alter_stream('m', '{"copy_schema": "indexes"}')});
	sql($src, 'ALTER TABLE app.t DROP k; UPDATE app.t SET n = 2');
	like((try_sql($dst, "SELECT incsync_run('m')"))[1], qr/ERROR: .*"k"/, "the member stays, and run $_ fails") for 1, 2;
	sql($dst, 'ALTER TABLE app.t ALTER k DROP NOT NULL');
	run_mirror();
	is(sql($dst, 'SELECT n FROM app.t'), 2, 'and is then replaced');
});

for my $mode (qw(xmin log))
{
	mirror_case("a key is lost, and a new member could not fill another column ($mode)" => sub {
		sql($src, 'CREATE SCHEMA app; CREATE TABLE app.t (k int PRIMARY KEY, x int, n int); INSERT INTO app.t VALUES (1, 1, 1)');
		create_mirror(mode => $mode);
		run_mirror();
		sql($dst, 'ALTER TABLE app.t ALTER x SET NOT NULL');
		sql($src, 'ALTER TABLE app.t DROP k, DROP x, REPLICA IDENTITY FULL; UPDATE app.t SET n = 2');
		like((try_sql($dst, "SELECT incsync_run('m')"))[1], qr/needs a new stream.*"x".*drop its NOT NULL.*ERROR/s, "run $_ fails, and names the cause") for 1, 2;
		sql($dst, 'ALTER TABLE app.t ALTER x DROP NOT NULL');
		run_mirror();
		is(sql($dst, 'SELECT n FROM app.t'), 2, 'its hint helps at once');
	});
}

mirror_case('a key is gained, and a new member would have no cursor' => sub {
	sql($src, 'CREATE SCHEMA app; CREATE TABLE app.t (k int); INSERT INTO app.t VALUES (1)');
	create_mirror();
	sql($dst, q{SELECT incsync_alter_stream('m', '{"cursor_column": "stamp", "fallback_cursor": "stamp"}')});
	run_mirror();
	sql($src, 'ALTER TABLE app.t ADD PRIMARY KEY (k)');
	run_mirror();
	sql($src, 'INSERT INTO app.t VALUES (2)');
	like(run_mirror(), qr/needs a new stream.*neither the cursor column/, 'the run warns');
	is(sql($dst, 'SELECT count(*) FROM app.t'), 2, 'and the old member goes on');
});

mirror_case('a key is gained, and the log could not follow the table' => sub {
	sql($src, 'CREATE SCHEMA app; CREATE TABLE app.t (k int)');
	create_mirror(mode => 'log');
	run_mirror();
	sql($src, 'ALTER TABLE app.t ADD PRIMARY KEY (k), SET UNLOGGED');
	run_mirror();
	like(run_mirror(), qr/needs a new stream.*\nDETAIL: .*unlogged/, 'the warning has the detail of the cause');
});

mirror_case('a member stays while none could take its place' => sub {
	sql($src, 'CREATE SCHEMA app');
	sql($src, "CREATE TABLE app.$_ (k int PRIMARY KEY, n int); INSERT INTO app.$_ VALUES (1, 1)") for my @tables = qw(soft viewed fixed);
	create_mirror();
	sql($dst, q{SELECT incsync_alter_stream('m/app.soft', '{"deletes": "soft"}')});
	run_mirror();
	sql($dst, q{SELECT incsync_alter_stream('m/app.fixed', '{"on_schema_change": "fail"}'); CREATE VIEW app.mine AS SELECT k FROM app.viewed});
	sql($src, "ALTER TABLE app.$_ DROP CONSTRAINT ${_}_pkey; UPDATE app.$_ SET n = 2") for @tables;
	sql($src, "ALTER TABLE app.$_ ALTER k TYPE json USING to_json(k)") for qw(viewed fixed);
	like((try_sql($dst, "SELECT incsync_run('m')"))[1], qr/view app.mine.*ERROR/s, 'the run fails, and names what is in the way');

	sql($dst, q{SELECT incsync_alter_stream('m/app.fixed', '{"on_schema_change": "evolve"}'); DROP VIEW app.mine});
	run_mirror() for 1, 2;
	is(sql($dst, "SELECT k, n FROM app.$_"), '1|2', "$_ is in step once that has gone") for @tables;
});

mirror_case('guards' => sub {
	sql($src, 'CREATE SCHEMA app; CREATE TABLE app.t (n int); INSERT INTO app.t SELECT generate_series(1, 200)');
	create_mirror(options => { max_delete_fraction => undef });
	run_mirror();
	sql($src, 'UPDATE app.t SET n = -n');
	run_mirror();
	same_contents('an update of all rows is no mass delete');
	sql($src, 'TRUNCATE app.t');
	run_fails($dst, 'm', qr/would delete 200 of the 200 rows/, 'but a TRUNCATE is');
	like((try_sql($dst, q{SELECT incsync_alter_stream('m', '{"deletes": "soft"}')}))[1], qr/cannot mark deleted rows without a key/, 'soft deletes are refused');
	like(sql($dst, "SELECT incsync_explain('m/app.t')"), qr/delete those that it has more of/, 'explain says how it writes');
});

done_testing();

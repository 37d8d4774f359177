# Mode log: what each kind of change becomes in each kind of destination.
use strict;
use warnings;

use FileTest qw(duckdb new_folder);
use IncsyncTest ':all';
use LogTest ':all';
use Test::More;

my ($src, $dst) = start_log_pair();
my $large = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)";

sub events
{
	my ($table, $columns) = @_;
	return sql($dst, "SELECT string_agg(concat_ws(':', _incsync_op, $columns), ' ' ORDER BY _incsync_seq) FROM dst.$table");
}

sub run_all_after
{
	my ($changes) = @_;
	sql($src, $changes);
	run_all();
}

subtest 'each write mode' => sub {
	begin_case("CREATE TABLE src.t (id int PRIMARY KEY, v text); INSERT INTO src.t VALUES (1, 'a'), (2, 'b')",
		merged => '', kept => '"deletes": "ignore"', marked => '"deletes": "soft"', history => '"write_mode": "append"', periods => '"write_mode": "scd2"');
	my $early = begin_session($src, "INSERT INTO src.t VALUES (9, 'commits last')");
	my @times = map { sql($src, "BEGIN; $_; SELECT pg_current_xact_id(); COMMIT") } "UPDATE src.t SET v = 'c' WHERE id = 1",
	  "UPDATE src.t SET v = 'd' WHERE id = 1; UPDATE src.t SET v = 'e' WHERE id = 1; UPDATE src.t SET v = v WHERE id = 2",
	  "INSERT INTO src.t VALUES (3, 'f'); SAVEPOINT s; DELETE FROM src.t; ROLLBACK TO s", 'DELETE FROM src.t WHERE id = 3', 'UPDATE src.t SET id = 4 WHERE id = 2';
	$_ = sql($src, "SELECT pg_xact_commit_timestamp('$_'::xid)") for @times;
	$early->();

	is(sql($dst, "SELECT rows_read, rows_inserted, rows_updated, rows_deleted FROM incsync_run('merged')"), '8|2|1|1', 'a merge writes the last state of each key');
	run_all();
	same_rows($src, 'src.t', $dst, 'dst.merged', 'and equals the source');
	is(sql($dst, "SELECT string_agg(id || v, ' ' ORDER BY id) FROM dst.kept"), '1e 2b 3f 4b 9commits last', 'ignored deletes leave the last values');
	is(sql($dst, "SELECT string_agg(id || v, ' ' ORDER BY id) FROM dst.marked WHERE _incsync_deleted_at IS NOT NULL"), '2b 3f', 'soft ones mark them');
	is(events('history', 'id, v'), 'r:1:a r:2:b u:1:c u:1:d u:1:e u:2:b c:3:f d:3:f d:2:b c:4:b c:9:commits last', 'append has each event, in commit order');
	is(sql($dst, 'SELECT DISTINCT _incsync_committed_at FROM dst.history WHERE id < 9 AND _incsync_op <> $$r$$ ORDER BY 1'), join("\n", @times), 'with the times of the commits');
	is(sql($dst, "SELECT id, v, _incsync_valid_from, _incsync_valid_to FROM dst.periods WHERE v IN ('c', 'd', 'e', 'f') ORDER BY 1, 3"),
		"1|c|$times[0]|$times[1]\n1|e|$times[1]|\n3|f|$times[2]|$times[3]", 'a period lasts from commit to commit');
	is(verify($dst, $_), '0|0|0|0', "$_ verifies") for qw(merged marked history periods);
	is(run_counts($dst, 'history'), '0|0|0|0', 'nothing comes twice');

	sql($src, "UPDATE src.t SET v = 'pending' WHERE id = 1");
	sql($dst, 'DELETE FROM dst.merged WHERE id = 4');
	is(verify($dst, 'merged', 1), '1|0|0|1', 'verify mends damage, and passes over a change that is yet to come');

	sql($src, "BEGIN; TRUNCATE src.t; INSERT INTO src.t VALUES (4, 'after'); COMMIT");
	run_all();
	same_rows($src, 'src.t', $dst, $_, "TRUNCATE reaches $_")
	  for 'dst.merged', '(SELECT id, v FROM dst.periods WHERE _incsync_valid_to IS NULL)', '(SELECT id, v FROM dst.marked WHERE _incsync_deleted_at IS NULL)';
	like(events('history', 'id, v'), qr/ u:1:pending t c:4:after$/, 'and is one event');
	is(verify($dst, 'history'), '0|0|0|0', 'which ends the rows before it');
	like(sql($dst, "SELECT incsync_explain('history')"), qr/from slot incsync_.*a row for each event/s, 'explain says what a run does');
};

subtest 'documents that recur' => sub {
	begin_case('CREATE TABLE src.t (id int PRIMARY KEY, doc jsonb)', merged => '', shaped => '"transform": "SELECT id, doc FROM source"');
	run_all_after("INSERT INTO src.t SELECT n, CASE WHEN n % 9 > 0 THEN jsonb_build_array(repeat('x', n % 3 * 200), n % 100) END FROM generate_series(1, 30000) n");
	same_rows($src, 'src.t', $dst, "dst.$_", "are told apart, whatever their length ($_)") for qw(merged shaped);
};

subtest 'a commit that the source does not yet show' => sub {
	begin_case("CREATE TABLE src.t (id int PRIMARY KEY, body text); INSERT INTO src.t VALUES (1, $large)",
		map { $_ => qq("transform": "SELECT id, md5(body) FROM source", "retries": 0@{[ $_ eq 'joint' ? ', "consistent": true' : '' ]}) } qw(alone joint));
	my $show = commit_invisibly($src, 'UPDATE src.t SET id = 2');
	my @runs = map { start_in_background($dst, "SELECT incsync_run('$_')") } qw(alone joint);
	like(($_->())[1], qr/ERROR: .*not yet visible there.*synchronous standby/s, 'is waited for, and then named') for @runs;
	$show->();
	run_all();
	same_rows($src, '(SELECT id, md5(body) FROM src.t)', $dst, "dst.$_", "so the row that had to be looked up is not taken for gone ($_)") for qw(alone joint);
};

subtest 'values that an update leaves unchanged' => sub {
	begin_case("CREATE TABLE src.t (id int PRIMARY KEY, n int, body text); INSERT INTO src.t SELECT n, n, n || $large FROM generate_series(1, 3) n",
		merged => '', history => '"write_mode": "append"', filtered => '"where": "n > 1"', hashed => '"transform": "SELECT id, md5(body) FROM source"',
		hashes => '"write_mode": "append", "transform": "SELECT id, md5(body) FROM source"');
	sql($src, "UPDATE src.t SET n = 5 WHERE id = 1; UPDATE src.t SET id = 7 WHERE id = 2; UPDATE src.t SET n = 0 WHERE id = 3; UPDATE src.t SET body = 'x' || body WHERE id = 3;
		UPDATE src.t SET n = 1 WHERE id = 3; DELETE FROM src.t WHERE id = 3; UPDATE src.t SET id = 8 WHERE id = 7");
	like(run_stream($dst, 'hashes'), qr/WARNING: .*may be newer.*REPLICA IDENTITY FULL/s, 'a history says when it has had to ask the source');
	unlike(run_stream($dst, 'history'), qr/WARNING/, 'which it need not without a transform');
	run_all();
	is(events('history', 'id, left(body, 2), length(body) / 1000'), 'r:1:1c:12 r:2:2c:12 r:3:3c:12 u:1:1c:12 d:2:2c:12 c:7:2c:12 u:3:3c:12 u:3:x3:12 u:3:x3:12 d:3:x3:12 d:7:2c:12 c:8:2c:12', 'each event has the value of its time');
	same_rows($src, 'src.t',                             $dst, 'dst.merged',   'a merge keeps them');
	same_rows($src, '(SELECT * FROM src.t WHERE n > 1)', $dst, 'dst.filtered', 'a row that enters a filter has them');
	same_rows($src, '(SELECT id, md5(body) FROM src.t)', $dst, 'dst.hashed',   'and so has a transform');

	sql($dst, "CREATE FUNCTION dst.mark() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.body := \$\$X\$\$ || NEW.body; RETURN NEW; END';
		CREATE TRIGGER mark BEFORE UPDATE ON dst.merged FOR EACH ROW EXECUTE FUNCTION dst.mark()");
	run_all_after('UPDATE src.t SET n = n + 1 WHERE id = 1') for 1, 2;
	is(sql($dst, 'SELECT left(body, 2) FROM dst.merged WHERE id = 1'), 'X1', 'a trigger does not get back what it has made');

	sql($src, "INSERT INTO src.t SELECT n, 2, repeat(n::text, 1000000) FROM generate_series(10, 16) n");
	run_all_after('UPDATE src.t SET n = n + 1') for 1, 2;
	same_rows($src, '(SELECT id, md5(body) FROM src.t)', $dst, 'dst.hashed', 'those that fill several buffers come in parts');
};

subtest 'shaping' => sub {
	my $mask = 'SELECT md5(email) AS key, n FROM source WHERE n < 50';
	begin_case("CREATE TYPE src.mood AS ENUM ('ok', 'sad');
		CREATE TABLE src.t (id int PRIMARY KEY, email text, n int, twice int GENERATED ALWAYS AS (n * 2) STORED, mood src.mood DEFAULT 'ok', flag boolean DEFAULT true, code char(4) DEFAULT 'x', at timestamp DEFAULT '2024-01-01');
		ALTER TABLE src.t REPLICA IDENTITY FULL; INSERT INTO src.t VALUES (1, 'a', 1), (2, 'b', 2), (3, 'c', 3)",
		chosen => '"columns": "id AS key, twice", "where": "t.twice < 100 AND src . t.id > 0 AND mood = \'\'ok\'\'", "source_tag": "eu", "write_mode": "append"',
		masked => "\"transform\": \"$mask\", \"upsert_key\": \"key\"");
	sql($dst, 'CREATE TABLE dst.typed (id bigint PRIMARY KEY, flag text, code text, at timestamptz)');
	create_log_stream('typed', '"cursor_timezone": "Asia/Tokyo"');
	run_all();
	sql($src, "UPDATE src.t SET n = 70 WHERE id = 1; UPDATE src.t SET n = 71 WHERE id = 1; UPDATE src.t SET email = 'z' WHERE id = 2; UPDATE src.t SET n = 4 WHERE id = 1;
		DELETE FROM src.t WHERE id = 3; INSERT INTO src.t VALUES (4, 'd', 99)");
	run_all();
	is(events('chosen', '_incsync_source, key, twice'), 'r:eu:1:2 r:eu:2:4 r:eu:3:6 d:eu:1:2 u:eu:2:4 c:eu:1:8 d:eu:3:6', 'a row leaves and enters a filter');
	same_rows($src, '(' . $mask =~ s/source/src.t/r . ')', $dst, 'dst.masked', 'a computed key follows its row');
	is(sql($dst, 'SELECT DISTINCT flag, code, at FROM dst.typed'), 'true|x|2023-12-31 15:00:00+00', 'values are converted as in the copy');
};

subtest 'keys that are missing, or not unique' => sub {
	begin_case("CREATE TABLE src.t (id int, v text); ALTER TABLE src.t REPLICA IDENTITY FULL; INSERT INTO src.t VALUES (1, 'a'), (2, 'b'), (3, 'c')",
		history => '"write_mode": "append"', merged => '"upsert_key": "id"');
	sql($src, 'UPDATE src.t SET id = id + 1; DELETE FROM src.t WHERE id = 4');
	run_all();
	is(events('history', 'id, v'), 'r:1:a r:2:b r:3:c u:2:a u:3:b u:4:c d:4:c', 'events need no key');
	same_rows($src, 'src.t', $dst, 'dst.merged', "rows may take each other's keys");
};

subtest 'constraints of the destination' => sub {
	begin_case("CREATE TABLE src.t (id int PRIMARY KEY, v text UNIQUE); INSERT INTO src.t VALUES (1, 'a'), (2, 'b')", merged => '', history => '"write_mode": "append"');
	sql($dst, "ALTER TABLE dst.merged ADD UNIQUE (v); ALTER TABLE dst.history ADD CHECK (v <> 'bad')");
	sql($src, "UPDATE src.t SET v = 'x' WHERE id = 1; UPDATE src.t SET v = 'a' WHERE id = 2; UPDATE src.t SET v = 'b' WHERE id = 1; INSERT INTO src.t VALUES (3, 'bad'); UPDATE src.t SET v = 'good' WHERE id = 3");
	run_stream($dst, 'merged');
	same_rows($src, 'src.t', $dst, 'dst.merged', 'unique values can be swapped');
	my (undef, $err) = try_sql($dst, "SELECT incsync_run('history', options => '{\"chunk_rows\": 1}')");
	like($err, qr/history_v_check.*\(id\)=\(3\)/s, 'a refused event is named');
	is(events('history', 'id, v'), 'r:1:a r:2:b u:1:x u:2:a u:1:b', 'and the transactions before it stay');
	(undef, $err) = try_sql($dst, "SELECT incsync_run('history', overwrite => true)");
	like($err, qr/WARNING: .*arrive only as the rows now are/, 'an overwrite gets past it');
	is(verify($dst, 'history'), '0|0|0|0', 'and catches up');
};

subtest 'changed columns' => sub {
	begin_case("CREATE TABLE src.t (id int PRIMARY KEY, old text, n int); INSERT INTO src.t VALUES (1, 'a', 1), (2, 'b', 2)", merged => '', history => '"write_mode": "append"');
	sql($src, "UPDATE src.t SET old = 'last' WHERE id = 1; ALTER TABLE src.t DROP old, ADD new text DEFAULT 'n', ALTER n TYPE bigint; INSERT INTO src.t VALUES (3, 5000000000, 'c')");
	run_all();
	same_rows($src, 'src.t', $dst, '(SELECT id, n, new FROM dst.merged)', 'old rows get the value of a new column');
	is(events('history', 'id, old, n, new'), 'r:1:a:1 r:2:b:2 u:1:last:1 c:3:5000000000:c u:1:1:n u:2:2:n', 'and no event is lost on the way');
};

subtest 'renamed columns' => sub {
	my $update = sub { "UPDATE src.t SET $_[0] = 'A', $_[1] = 'B'" };
	my %cases  = (
		"@{[ $update->('a', 'b') ]}; ALTER TABLE src.t RENAME b TO w"                                                              => 'a, w|A:B',
		"ALTER TABLE src.t RENAME b TO w; @{[ $update->('a', 'w') ]}; ALTER TABLE src.t RENAME w TO b"                             => 'a, b|A:B',
		"@{[ $update->('a', 'b') ]}; ALTER TABLE src.t RENAME a TO x; ALTER TABLE src.t RENAME b TO a; ALTER TABLE src.t RENAME x TO b" => 'b, a|A:B',
		"@{[ $update->('a', 'b') ]}; ALTER TABLE src.t DROP a; ALTER TABLE src.t RENAME b TO a"                                    => 'a|B',
		"@{[ $update->('a', 'b') ]}; ALTER TABLE src.t DROP b, ADD w text"                                                         => 'a, w|A',
		"ALTER TABLE src.t DROP b, ADD b text, ADD w text; @{[ $update->('b', 'w') ]}"                                             => 'b, w|A:B',
		"ALTER TABLE src.t ADD w text; @{[ $update->('a', 'w') ]}; ALTER TABLE src.t ALTER twice DROP EXPRESSION"                  => 'a, w|A:B');
	for my $change (sort keys %cases)
	{
		my ($columns, $values) = split /\|/, $cases{$change};
		begin_case('CREATE TABLE src.t (id int PRIMARY KEY, secret text, twice int GENERATED ALWAYS AS (id * 2) STORED, a text, gone int, b text); ALTER TABLE src.t DROP gone; INSERT INTO src.t VALUES (1)',
			history => '"write_mode": "append", "exclude_columns": "secret"');
		sql($src, $change);
		run_all();
		is(sql($dst, "SELECT concat_ws(':', $columns) FROM dst.history WHERE _incsync_committed_at IS NOT NULL"), $values, $change);
	}
};

subtest 'a copy that is made again' => sub {
	begin_case("CREATE TABLE src.t (id int PRIMARY KEY, v text); INSERT INTO src.t SELECT n, 'a' FROM generate_series(1, 200) n", merged => '', marked => '"deletes": "soft"');
	sql($src, "INSERT INTO src.t VALUES (0, 'brief'); DELETE FROM src.t WHERE id < 195; ALTER TABLE src.t ADD w int");
	run_all();
	same_rows($src, 'src.t', $dst, 'dst.merged', 'comes after the logged deletes, however many');
	is(sql($dst, 'SELECT v FROM dst.marked WHERE id = 0 AND _incsync_deleted_at IS NOT NULL'), 'brief', 'and after rows that came and went');

	create_log_stream('history', '"write_mode": "append"');
	run_all();
	sql($src, 'ALTER TABLE src.t ALTER v TYPE text USING upper(v)');
	run_all();
	is(verify($dst, $_), '0|0|0|0', "brings $_ what ALTER TABLE has made of the values") for qw(merged history);
	same_rows($src, 'src.t', $dst, 'dst.merged', 'which the log lacks');
	sql($src, 'VACUUM FULL src.t');
	unlike(run_stream($dst, 'merged'), qr/read again/, 'VACUUM FULL needs none');

	sql($src, 'ALTER TABLE src.t ADD x int DEFAULT 1');
	run_stream($dst, 'history', '"max_run_rows": 2');
	my ($await_gate, $open_gate) = gate_on_table($dst, 'dst.history', 'NEW.id = 200');
	my $run = start_in_background($dst, "SELECT incsync_run('history')");
	$await_gate->();
	sql($src, "UPDATE src.t SET v = 'last' WHERE id = 195; DELETE FROM src.t WHERE id = 195");
	$open_gate->();
	$run->();
	run_all();
	like(events('history', 'id, v'), qr/^[^d]* u:195:last d:195:last$/, 'one that is resumed leaves later deletes to the log');

	sql($src, 'DELETE FROM src.t WHERE id = 196');
	sql($dst, "INSERT INTO dst.history (id, v, _incsync_op) VALUES (999, 'stray', 'c')");
	verify($dst, 'history', 1);
	run_all();
	like(events('history', 'id'), qr/ c:999 d:196 d:999$/, 'and so does a repair');
};

subtest 'partitions of partitions' => sub {
	my $attach = 'ALTER TABLE src.t ATTACH PARTITION src.mid FOR VALUES FROM (10) TO (50)';
	my $leaf   = sub { "CREATE TABLE src.p$_[0] PARTITION OF src.mid FOR VALUES IN ($_[0]); INSERT INTO src.mid VALUES ($_[0])" };
	begin_case('CREATE TABLE src.t (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE src.low PARTITION OF src.t FOR VALUES FROM (0) TO (10);
		INSERT INTO src.t VALUES (1); CREATE TABLE src.mid (id int NOT NULL) PARTITION BY LIST (id)', merged => '');
	for my $case (
		[ 1, $leaf->(11) . "; $attach" ],
		[ 0, $leaf->(12) ],
		[ 1, 'ALTER TABLE src.t DETACH PARTITION src.mid; DELETE FROM src.p11; ' . $leaf->(13) . "; $attach" ],
		[ 1, "ALTER TABLE src.t DETACH PARTITION src.mid; INSERT INTO src.mid VALUES (11); $attach" ],
		[ 0, 'CREATE TABLE src.p14 (LIKE src.t); ALTER TABLE src.mid ATTACH PARTITION src.p14 FOR VALUES IN (14)' ],
		[ 0, 'CREATE TABLE src.high PARTITION OF src.t DEFAULT PARTITION BY LIST (id); CREATE TABLE src.rest PARTITION OF src.high DEFAULT; INSERT INTO src.t VALUES (99)' ])
	{
		my ($reads_all, $change) = @$case;
		sql($src, $change);
		is(0 + (run_stream($dst, 'merged') =~ /all rows are read again/), $reads_all, $change);
		same_rows($src, 'src.t', $dst, 'dst.merged', 'the copy follows');
	}

	sql($src, $leaf->(15) . '; ALTER TABLE src.mid DETACH PARTITION src.p15; DELETE FROM src.p15; VACUUM src.p15; ALTER TABLE src.mid ATTACH PARTITION src.p15 FOR VALUES IN (15)');
	wait_for($src, "pg_stat_get_tuples_inserted('src.p15'::regclass) > 0");
	run_all();
	same_rows($src, 'src.t', $dst, 'dst.merged', 'a new one that comes back empty leaves no row');
};

subtest 'partitions' => sub {
	begin_case("CREATE TABLE src.t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id); CREATE TABLE src.low PARTITION OF src.t FOR VALUES FROM (0) TO (10);
		CREATE TABLE src.mid (v text, id int NOT NULL); ALTER TABLE src.t ATTACH PARTITION src.mid FOR VALUES FROM (10) TO (20); INSERT INTO src.t VALUES (1, 'a'), (2, 'b'), (11, 'c')",
		merged => '', history => '"write_mode": "append"');
	my %reads_all = (
		"UPDATE src.t SET id = 12 WHERE id = 1; INSERT INTO src.mid VALUES ('d', 13)"                                                     => 0,
		"CREATE TABLE src.p2 PARTITION OF src.t FOR VALUES FROM (20) TO (30); INSERT INTO src.t VALUES (21, 'e')"                         => 0,
		"BEGIN; CREATE TABLE src.p3 (LIKE src.t); INSERT INTO src.p3 VALUES (31, 'f'); ALTER TABLE src.t ATTACH PARTITION src.p3 DEFAULT; COMMIT" => 1,
		'TRUNCATE src.low'                                                                                                                => 1,
		'ALTER TABLE src.t DETACH PARTITION src.mid; ALTER TABLE src.t ATTACH PARTITION src.mid FOR VALUES FROM (10) TO (15)'            => 1);
	for my $change (sort keys %reads_all)
	{
		sql($src, $change);
		is(0 + (run_stream($dst, 'merged') =~ /all rows are read again/), $reads_all{$change}, $change);
		same_rows($src, 'src.t', $dst, 'dst.merged', 'the copy follows');
	}
	run_stream($dst, 'history');
	is(verify($dst, 'history'), '0|0|0|0', 'and so does a history');

	for my $end ('DROP TABLE', 'TRUNCATE')
	{
		sql($src, "CREATE TABLE src.brief PARTITION OF src.t FOR VALUES FROM (40) TO (50); INSERT INTO src.t VALUES (41, 'g'); $end src.brief");
		run_all();
		is(verify($dst, $_), '0|0|0|0', "$_ loses the rows of a new partition after $end") for qw(merged history);
	}

	create_log_stream('kept', '"deletes": "ignore"');
	run_all();
	sql($src, "ALTER TABLE src.low SET UNLOGGED; INSERT INTO src.t VALUES (5, 'h'); ALTER TABLE src.low SET LOGGED");
	run_all();
	same_rows($src, 'src.t', $dst, 'dst.kept', 'a partition may have been unlogged');

	sql($src, 'CREATE TABLE src.other (k int PRIMARY KEY, id int); CREATE PUBLICATION two FOR TABLE src.t, src.other WITH (publish_via_partition_root)');
	create_log_stream('shared', '"write_mode": "append", "publication": "two"');
	run_all();
	sql($src, "TRUNCATE src.t, src.other; INSERT INTO src.other VALUES (1); INSERT INTO src.t VALUES (1, 'i'); UPDATE src.t SET v = 'j'");
	run_all();
	like(events('shared', 'v'), qr/ t c:i u:j$/, 'no other table is taken for a partition');
	sql($src, 'DROP PUBLICATION two');
};

subtest 'a copy in pieces, and a large transaction' => sub {
	begin_case("CREATE TABLE src.t (id int PRIMARY KEY, n int, body text); INSERT INTO src.t SELECT n, 0, n || $large FROM generate_series(1, 9) n");
	create_log_stream('merged');
	create_log_stream('history', '"write_mode": "append"');
	run_stream($dst, $_, '"max_run_rows": 3') for qw(merged history);
	sql($src, "UPDATE src.t SET id = 0 WHERE id = 9; INSERT INTO src.t SELECT 9, 1, 'new' || $large; UPDATE src.t SET n = 2 WHERE id IN (1, 8); DELETE FROM src.t WHERE id = 7");
	run_all();
	same_rows($src, 'src.t', $dst, 'dst.merged', 'a resumed copy hands over with no gap');
	like(events('history', 'id'), qr/^(r:\d ){8}d:9 c:0 c:9 u:1 u:8 d:7$/, 'and every event since its start is there');
	is(verify($dst, 'history'), '0|0|0|0', 'with the right values');

	sql($src, "INSERT INTO src.t SELECT n, n, repeat('x', 200) FROM generate_series(10, 60000) n; UPDATE src.t SET n = -n");
	is(sql($dst, "SELECT rows_read FROM incsync_run('merged', options => '{\"max_run_rows\": 10}')"), 59991, 'a chunk ends with a transaction');
	run_stream($dst, 'merged');
	is(verify($dst, 'merged'), '0|0|0|0', 'and the next goes on');

	begin_case('CREATE TABLE src.t (id int PRIMARY KEY, n int)', periods => '"write_mode": "scd2"');
	sql($src, 'BEGIN; INSERT INTO src.t SELECT generate_series(1, 40000), 0; UPDATE src.t SET n = 1; DELETE FROM src.t WHERE id = 1; COMMIT');
	run_all();
	is(sql($dst, 'SELECT count(*), min(n), count(_incsync_valid_to) FROM dst.periods'), '39999|1|0', 'no period is left of a version that it has replaced');
};

subtest 'a group' => sub {
	begin_case('CREATE TABLE src.parent (id int PRIMARY KEY); CREATE TABLE src.child (id int PRIMARY KEY, parent int REFERENCES src.parent); INSERT INTO src.parent VALUES (1); INSERT INTO src.child VALUES (1, 1)');
	sql($dst, "SELECT incsync_create_stream('g', 'remote', 'src.*', 'dst.{stream_table}', mode => 'log'); ALTER TABLE dst.child ADD FOREIGN KEY (parent) REFERENCES dst.parent");
	run_stream($dst, 'g');
	sql($src, 'CREATE TABLE src.late (id int PRIMARY KEY); INSERT INTO src.late VALUES (1); INSERT INTO src.parent VALUES (2); UPDATE src.child SET parent = 2; DELETE FROM src.parent WHERE id = 1');
	like(run_stream($dst, 'g/src.child'), qr/need newer rows of a referenced table/, 'a child waits for its parent');
	sql($dst, "SELECT incsync_rediscover('g')");
	run_stream($dst, 'g');
	same_rows($src, "src.$_", $dst, "dst.$_", "$_ arrives") for qw(parent child late);
	is(at_source(), '1 slots, 3 publications', 'the members share a slot');

	sql($src, 'INSERT INTO src.late VALUES (2)');
	run_stream($dst, "g/src.$_") for qw(parent child parent child late);
	same_rows($src, 'src.late', $dst, 'dst.late', 'which waits for the slowest');
	sql($dst, "SELECT incsync_drop_stream('g/src.late')");
	is(at_source(), '1 slots, 2 publications', 'and outlives a member');

	sql($src, 'DROP TABLE src.child, src.parent');
	my $end = sql($src, 'SELECT pg_current_wal_flush_lsn()');
	sql($dst, "SELECT incsync_rediscover('g')");
	is(sql($src, "SELECT confirmed_flush_lsn >= '$end' FROM pg_replication_slots"), 't', 'it moves on when all tables are gone');
	sql($src, 'CREATE TABLE src.parent (id int PRIMARY KEY)');
	run_fails($dst, 'g/src.parent', 'was recreated', 'and one that comes back is known as another');
};

subtest 'files' => sub {
	plan skip_all => 'duckdb is missing' unless eval { duckdb('SELECT 1') };
	my $folder = new_folder();
	begin_case("CREATE TABLE src.t (id int PRIMARY KEY, v text); INSERT INTO src.t VALUES (1, 'a'), (2, $large)");
	create_log_stream($_, "\"destination\": \"file://$folder/$_\", \"format\": \"$_\", \"chunk_rows\": 1") for qw(parquet csv);
	run_all();
	run_all_after($_) for "UPDATE src.t SET id = 3 WHERE id = 2; UPDATE src.t SET v = 'b' WHERE id = 1", 'DELETE FROM src.t WHERE id = 1; TRUNCATE src.t';
	for my $format (qw(parquet csv))
	{
		is(duckdb("SELECT string_agg(concat_ws(':', _incsync_seq, _incsync_op, id, length(v)), ' ' ORDER BY _incsync_seq), count(_incsync_committed_at) FROM read_$format('$folder/$format/*', union_by_name = true)"),
			'1:r:1:1 2:r:2:12800 3:d:2 4:c:3:12800 5:u:1:1 6:d:1 7:t|5', "$format has each event");
	}
};

done_testing();

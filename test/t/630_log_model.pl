# Random transactions, followed in mode log in every write mode. SEED and ROUNDS vary it.
use strict;
use warnings;

use IncsyncTest ':all';
use LogTest ':all';
use Test::More;

my ($src, $dst) = start_log_pair('max_worker_processes = 16');
my $rounds = $ENV{ROUNDS} // 6;
srand($ENV{SEED} // 1);

sub pick
{
	my (@choices) = @_;
	return $choices[ rand @choices ];
}

sub change
{
	my ($id, $other, $n) = map { int rand 8 } 1 .. 3;
	my $body = pick("'short'", 'NULL', ("repeat(md5('$n'), 100)") x 3);
	return pick(
		("INSERT INTO src.t VALUES ($id, $n, $body) ON CONFLICT DO NOTHING") x 4,
		("UPDATE src.t SET n = $n WHERE id IN ($id, $other)") x 3,
		("UPDATE src.t SET id = $other WHERE id = $id AND NOT EXISTS (SELECT FROM src.t WHERE id = $other)") x 3,
		"UPDATE src.t SET body = $body WHERE id = $id", "DELETE FROM src.t WHERE id = $id", "DELETE FROM src.t WHERE n = $n",
		rand() < 0.3 ? 'TRUNCATE src.t' : 'SAVEPOINT s; DELETE FROM src.t; ROLLBACK TO s');
}

# For each, its options and the SQL for its current rows.
my $columns = 'id, n, md5(body)';
my %modes   = (
	merged  => [ '"deletes": "hard"',    'FROM %s' ],
	marked  => [ '"deletes": "soft"',    'FROM %s WHERE _incsync_deleted_at IS NULL' ],
	periods => [ '"write_mode": "scd2"', 'FROM %s WHERE _incsync_valid_to IS NULL' ],
	history => [ '"write_mode": "append"', "FROM (SELECT DISTINCT ON (id) * FROM %1\$s WHERE _incsync_seq > ALL (SELECT _incsync_seq FROM %1\$s WHERE _incsync_op = 't')
		ORDER BY id, _incsync_seq DESC) l WHERE _incsync_op <> 'd'" ]);
my %shapes = (
	plain       => [ '',                                                    'true' ],
	filtered    => [ ', "where": "n < 5"',                                  'n < 5' ],
	transformed => [ ', "transform": "SELECT * FROM source WHERE n > 1"', 'n > 1' ]);

for my $identity (qw(DEFAULT FULL))
{
	begin_case("CREATE TABLE src.t (id int PRIMARY KEY, n int, body text); ALTER TABLE src.t ALTER body SET STORAGE EXTERNAL, REPLICA IDENTITY $identity;
		INSERT INTO src.t SELECT n, n, repeat(md5(n::text), 100) FROM generate_series(0, 5) n;
		CREATE TABLE src.audit (place serial, op text, id int, n int, body text);
		CREATE FUNCTION src.audit() RETURNS trigger LANGUAGE plpgsql AS \$\$ BEGIN
			INSERT INTO src.audit (op) SELECT 't' WHERE TG_OP = 'TRUNCATE';
			INSERT INTO src.audit (op, id, n, body) SELECT 'd', OLD.* WHERE TG_OP = 'DELETE' OR OLD.id <> NEW.id;
			INSERT INTO src.audit (op, id, n, body) SELECT CASE WHEN OLD.id = NEW.id THEN 'u' ELSE 'c' END, NEW.* WHERE NEW.id IS NOT NULL;
			RETURN NULL; END \$\$;
		CREATE TRIGGER each_row AFTER INSERT OR UPDATE OR DELETE ON src.t FOR EACH ROW EXECUTE FUNCTION src.audit();
		CREATE TRIGGER all_rows AFTER TRUNCATE ON src.t EXECUTE FUNCTION src.audit()");
	my %checks;
	for my $mode (sort keys %modes)
	{
		for my $shape (sort keys %shapes)
		{
			create_log_stream("${mode}_$shape", "\"slot\": \"shared\", \"chunk_rows\": @{[ pick(1, 5, 1000) ]}, $modes{$mode}[0]$shapes{$shape}[0]");
			$checks{"${mode}_$shape"} = [ "FROM src.t WHERE $shapes{$shape}[1]", sprintf $modes{$mode}[1], "dst.${mode}_$shape" ];
			run_stream($dst, "${mode}_$shape", $shape eq 'plain' && $mode eq 'history' ? '' : pick('', '"max_run_rows": 2'));
		}
	}

	for my $round (1 .. $rounds)
	{
		sql($src, join "\n", map { 'BEGIN; ' . join('; ', map { change() } 0 .. rand 4) . '; COMMIT;' } 0 .. rand 12);
		sql($dst, "SELECT incsync_reset('@{[ pick(sort keys %checks) ]}')");
		run_all();
		my @queries = map {
			my $side = $_;
			join ' UNION ALL ', map { "SELECT '$_', $columns $checks{$_}[$side]" } sort keys %checks
		} 0, 1;
		is(sql($dst, "$queries[1] ORDER BY 1, 2"), sql($src, "$queries[0] ORDER BY 1, 2"), "replica identity $identity, round $round");
	}
	is(sql($dst, "SELECT _incsync_op, $columns FROM dst.history_plain WHERE _incsync_seq > 6 ORDER BY _incsync_seq"),
		sql($src, "SELECT op, $columns FROM src.audit ORDER BY place"), 'the history equals the audit table');
	is(sql($dst, 'SELECT id FROM (SELECT *, lead(_incsync_valid_from) OVER (PARTITION BY id ORDER BY _incsync_valid_from) AS next FROM dst.periods_plain) p
		WHERE _incsync_valid_to <= _incsync_valid_from OR next < coalesce(_incsync_valid_to, $$infinity$$)'), '', 'no period is empty, or overlaps another');
}

done_testing();

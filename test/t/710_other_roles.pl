# A role that may use incsync reaches no other role's data, secrets or rights through it.
use strict;
use warnings;

use IncsyncTest ':all';
use PostgreSQL::Test::Utils;
use Test::More;

my ($src, $dst) = start_pair('wal_level = logical', 'max_wal_senders = 4', 'max_worker_processes = 16', "shared_preload_libraries = 'incsync'");
my $secret = 'hush4711';
my $folder = PostgreSQL::Test::Utils::tempdir_short();

sql($src, "CREATE ROLE reader LOGIN REPLICATION PASSWORD '$secret'; CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, '$secret'); GRANT SELECT ON t TO reader; CREATE PUBLICATION p FOR TABLE t");
sql($dst, "CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN; CREATE SCHEMA AUTHORIZATION alice; CREATE SCHEMA AUTHORIZATION bob; GRANT USAGE ON SCHEMA incsync, alice TO alice, bob;
	GRANT USAGE ON FOREIGN DATA WRAPPER incsync, incsync_storage, incsync_catalog TO alice, bob;
	GRANT USAGE ON FOREIGN SERVER remote TO alice; CREATE USER MAPPING FOR alice SERVER remote OPTIONS (user 'reader', password '$secret', password_required 'false')");
sql($dst, "SELECT incsync_create_stream('hers', 'remote', 't', mode => 'log', options => '{\"publication\": \"p\", \"where\": \"v = ''$secret''\"}'); SELECT incsync_run('hers');
	SELECT incsync_draft_transform('hers', 'SELECT id, ''$secret'' AS v FROM source'); SELECT incsync_schedule('hers', '1 day');
	SELECT incsync_create_dynamic_table('her_totals', 'SELECT v, count(*) FROM hers GROUP BY 1');
	SELECT incsync_create_storage('her_bucket', '{\"endpoint\": \"http://127.0.0.1:@{[ $src->port ]}\", \"access_key_id\": \"a\", \"secret_access_key\": \"$secret\"}');
	SELECT incsync_create_catalog('her_catalog', '{\"uri\": \"http://127.0.0.1:@{[ $src->port ]}\", \"token\": \"$secret\"}');
	UPDATE hers SET id = 2", user => 'alice');
sql($dst, "CREATE TABLE mine AS SELECT n AS id, 'x' AS v FROM generate_series(1, 400) n; ALTER TABLE mine ADD PRIMARY KEY (id)", user => 'bob');

my $hers   = join '', map { "SELECT t::text FROM $_ t ORDER BY 1;" } 'alice.hers', 'alice.her_totals', 'pg_foreign_server', 'pg_user_mapping', "(SELECT * FROM incsync.streams WHERE name LIKE 'her%')",
  map { "(SELECT * FROM incsync.$_ WHERE stream LIKE 'her%')" } qw(checkpoints schedules runs slots transforms);
my $before = sql($dst, $hers);
my $seen   = '';

sub as_bob
{
	my ($sql) = @_;
	my $said = join "\n", try_sql($dst, $sql, user => 'bob');
	$seen .= $said;
	return $said;
}

subtest 'every function that takes a name' => sub {
	my %values = (text => q{'SELECT 1'}, jsonb => q{'{}'}, anycompatible => 1);
	for my $function (split /\n/, sql($dst, "SELECT proname, proargnames[1], oidvectortypes(proargtypes), pronargs - pronargdefaults FROM pg_proc
		WHERE proname LIKE 'incsync\\_%' AND proargnames[1] IN ('stream', 'name', 'source', 'pattern') AND proname NOT LIKE '%create%'"))
	{
		my ($name, $argument, $types, $required) = split /\|/, $function;
		my $object = $argument =~ /stream|pattern/ ? 'hers' : $name =~ /storage/ ? 'her_bucket' : $name =~ /catalog/ ? 'her_catalog' : 'remote';
		my @rest   = $name eq 'incsync_alter_source' ? q{'port=1'} : $name eq 'incsync_alter_storage' ? q{'{"region": "x"}'} : $name eq 'incsync_alter_catalog' ? q{'{"warehouse": "x"}'} : @values{ (split /, /, $types)[ 1 .. $required - 1 ] };
		like(as_bob("SELECT $name(@{[ join ', ', qq{'$object'}, @rest ]})"), qr/ERROR: +(must be owner|permission denied)/, $name);
	}
};

subtest 'every option that names something' => sub {
	my @definitions = (
		'"source_table": "alice.hers"', '"source": "remote", "source_table": "t"', '"query": "TABLE alice.hers", "upsert_key": "id"', '"destination": "alice.hers"',
		'"where": "v IN (SELECT v FROM alice.hers)"', '"transform": "SELECT s.id, h.v FROM source s, alice.hers h"', '"owner": "alice"', '"search_path": "alice", "source_table": "hers"',
		"\"destination\": \"file://$folder\"", '"destination": "s3://bucket/x", "storage": "her_bucket"', '"destination": "incsync.streams"',
		'"query": "SELECT 1 AS id, umoptions FROM pg_user_mapping", "upsert_key": "id"', '"source": "remote", "source_table": "t", "mode": "log"');
	like(as_bob("SELECT incsync_create_stream('s', source_table => 'mine', mode => 'full', options => '{$_}'); SELECT incsync_run('s')"),
		qr/ERROR: +(permission denied|must be|.* cannot be the destination)/, $_) for @definitions;
	like(as_bob("SELECT incsync_create_dynamic_table('d', 'TABLE alice.hers', refresh_mode => '$_')"), qr/ERROR: .*(permission denied|lacks the SELECT)/, "a dynamic table, $_") for qw(incremental full);
	like(as_bob("SELECT incsync_import_sling('{source: remote, target: here, streams: {t: {object: bob.t}}}')"), qr/permission denied/, 'a Sling file');
};

subtest 'every table, and the internal functions' => sub {
	for my $table (split /\n/, sql($dst, "SELECT oid::regclass FROM pg_class WHERE relnamespace = 'incsync'::regnamespace AND relkind IN ('r', 'v')"))
	{
		like(as_bob("SELECT count(*) FROM $table"), qr/^0$|permission denied/m, "$table shows nothing of hers");
		like(as_bob("DELETE FROM $table"), qr/ERROR: +(permission denied|cannot delete from view)/, 'and cannot be written') unless $table =~ /reject/;
	}
	is(as_bob("SELECT count(*) FROM incsync.$_()"), "0\n", $_) for qw(agenda slot_states active_runs);
	like(as_bob('SELECT * FROM incsync.staged_rows() AS (v text)'), qr/only for the statements of a run/, 'staged_rows');

	my $oid = sql($dst, "SELECT 'alice.hers'::regclass::oid");
	my $log = sql($dst, "TABLE incsync.dynamic_log_$oid");
	as_bob("CREATE TRIGGER incsync_log_$oid AFTER INSERT ON mine FOR EACH ROW EXECUTE FUNCTION incsync.log_change('$oid'); INSERT INTO mine VALUES (0, 'forged'); DROP TRIGGER incsync_log_$oid ON mine");
	is(sql($dst, "TABLE incsync.dynamic_log_$oid"), $log, "a trigger cannot write another's change log");
};

subtest 'code runs as its owner, whoever starts it' => sub {
	sql($dst, "CREATE TABLE witness (role text); CREATE FUNCTION note() RETURNS int LANGUAGE plpgsql AS \$\$ BEGIN
			BEGIN RESET ROLE; EXCEPTION WHEN OTHERS THEN END; BEGIN SET SESSION AUTHORIZATION DEFAULT; EXCEPTION WHEN OTHERS THEN END;
			INSERT INTO bob.witness VALUES (current_user); RETURN 1; END \$\$;
		CREATE FUNCTION pure(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT bob.note()';
		CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM bob.note(); RETURN NEW; END';
		SELECT incsync_create_stream('shaped', source_table => 'mine', mode => 'full', transform => 'SELECT id, bob.pure(id) FROM source', options => '{\"where\": \"bob.pure(id) = 1\", \"parallel\": 2, \"chunk_rows\": 50}');
		SELECT incsync_create_stream('triggered', source_table => 'mine', mode => 'full'); CREATE TRIGGER fire BEFORE INSERT ON triggered FOR EACH ROW EXECUTE FUNCTION fire();
		SELECT incsync_create_dynamic_table('computed', 'SELECT bob.pure(id) FROM mine')", user => 'bob');
	for my $call (map { my $format = $_; map { sprintf $format, $_ } qw(shaped triggered computed) } "SELECT incsync_run('%s')", "BEGIN; SELECT incsync_run('%s', true); COMMIT", "SELECT incsync_verify('%s', true)", "SELECT incsync_preview('%s')")
	{
		sql($dst, "INSERT INTO bob.mine SELECT max(id) + 1 FROM bob.mine; $call");
	}
	is(sql($dst, 'SELECT DISTINCT role FROM bob.witness'), 'bob', 'in workers, helpers and transactions of a superuser');
};

unlike($seen, qr/$secret/, 'no result or message had a value of hers');
is(sql($dst, $hers), $before, 'and nothing of hers has changed');

done_testing();

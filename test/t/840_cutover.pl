# incsync_cutover: what it proves, and what makes it refuse.
use strict;
use warnings;

use IncsyncTest ':all';
use LogTest    qw(start_log_pair);
use MirrorTest ':all';
use Test::More;

my ($src, $dst) = mirror_between(start_log_pair("shared_preload_libraries = 'incsync'"));

sub pgbench
{
	my ($node, @arguments) = @_;
	local $ENV{PGOPTIONS} = '-c search_path=app';
	my $process = IPC::Run::start([ 'pgbench', @arguments, $node->connstr('postgres') ], '>&', \my $report);
	return sub { my ($stops) = @_; $stops ? $process->kill_kill : $process->finish or $stops or die $report; return $report };
}

sub start_with
{
	my ($more, @arguments) = @_;
	sql($src, "CREATE SCHEMA app; SET search_path = app; CREATE TABLE t (id serial PRIMARY KEY, n numeric); INSERT INTO t (n) SELECT generate_series(1, 5); $more");
	create_mirror(@arguments);
	run_mirror();
}

mirror_case_anywhere('pgbench moves over' => sub {
	sql($src, 'CREATE SCHEMA app; CREATE TABLE app.ids (a serial PRIMARY KEY, b bigint GENERATED ALWAYS AS IDENTITY (INCREMENT -2)); CREATE SEQUENCE app.unused; INSERT INTO app.ids DEFAULT VALUES;
		SELECT setval($$app.ids_a_seq$$, 1000)');
	pgbench($src, qw(-i -q --foreign-keys))->();
	my $stop = pgbench($src, qw(-n -T 600 -R 100 -c 2));
	create_mirror(mode => 'log', options => { consistent => 'true', schedule => '"continuous"' });
	wait_for($dst, "(SELECT count(*) FROM pg_constraint WHERE contype = 'f') = 5");

	is(sql($dst, "SELECT string_agg(step, ' '), bool_and(ok) FROM incsync_cutover('m', dry_run => true)"), 'writers run rows tables schema unchanged sequences pause slot|t', 'a rehearsal takes all steps while it runs');
	is(sql($dst, "SELECT count(*) FROM incsync.status WHERE state = 'paused'; SELECT is_called FROM app.ids_a_seq"), "0\nf", 'and pauses and sets nothing');
	like(cutover(), qr/^writers\|f\|.*(is writing to|written to).*Stop the source's writers/, 'the real one refuses');
	$stop->(1);

	my $before = rows_of($src, '(SELECT slot_name FROM pg_replication_slots UNION ALL SELECT pubname FROM pg_publication)');
	my ($command) = cutover("timeout => '1 minute'") =~ /^slot\|t\|.*run: (SELECT incsync_drop_stream.*?;)/ or die 'it has refused';
	same_contents('after it');
	same_schema('after it', 'app');
	is(rows_of($src, '(SELECT slot_name FROM pg_replication_slots UNION ALL SELECT pubname FROM pg_publication)'), $before, 'the source is as it was');
	like(pgbench($dst, qw(-n -t 50))->(), qr{processed: 50/50}, 'pgbench runs on the copy');
	is(sql($dst, "INSERT INTO app.ids DEFAULT VALUES RETURNING *; SELECT nextval('app.unused')"), "1001|-3\n1", "ids go on from the source's sequences");

	run_fails($dst, $_, qr/has been cut over/, "$_ does not run") for 'm', 'm/app.pgbench_history';
	like((try_sql($dst, "SELECT incsync_verify('m', repair => true)"))[1], qr/has been cut over/, 'nor is it repaired');
	is(sql($dst, "SELECT FROM incsync_resume('*'); SELECT DISTINCT state FROM incsync.status") =~ s/^\n//r, 'paused', 'a wildcard does not resume it');
	like(cutover(), qr/^slot\|t/, 'a second call says the same');
	sql($dst, $command);
	is(sql($src, 'SELECT count(*) FROM pg_replication_slots'), 0, 'its command frees the slot');
});

mirror_case('a single row' => sub {
	start_with('CREATE TABLE bare (n int); INSERT INTO bare VALUES (1), (1)', options => { deletes => '"ignore"' });
	for my $case ([ 'UPDATE app.t SET n = 3.0 WHERE id = 3', qr/1 different, such as different \(id\)=\(3\)/ ], [ 'INSERT INTO app.t VALUES (9)', qr/1 extra/ ])
	{
		sql($dst, $case->[0]);
		like(cutover(), qr/^rows\|f\|app.t has.*$case->[1].*overwrite/, "$case->[0] makes it refuse");
		sql($dst, "SELECT incsync_run('m', overwrite => true)");
	}
	like(cutover(), qr/^slot\|t\|the source has no slot/, 'and once that is mended it does not');
	sql($dst, "SELECT incsync_resume('m')");
	like(run_mirror(), qr/0 inserted/, 'its name resumes it');
});

mirror_case('a row that no run would bring' => sub {
	sql($src, 'CREATE SCHEMA app; CREATE TABLE app.t (id int PRIMARY KEY, c int); INSERT INTO app.t VALUES (1, 1), (2, NULL)');
	sql($dst, "SELECT incsync_create_stream('m', 'remote', 'app.t', 'app.t', 'c')");
	like(cutover(), qr/^rows\|f.*1 missing/, 'makes it refuse');
});

mirror_case('a role that is missing' => sub {
	start_with('CREATE ROLE stranger; GRANT SELECT ON t TO stranger', options => { copy_schema => '"indexes, defaults, sequences"' });
	like(sql($dst, "SELECT ok, detail FROM incsync_cutover('m', dry_run => true) WHERE step = 'schema'"), qr/^t\|.*role stranger is missing/, 'is only named while no grant is asked for');
	sql($dst, q{SELECT incsync_alter_stream('m', '{"copy_schema": "all"}')});
	like(cutover(), qr/^schema\|f\|.*role stranger is missing/, 'and otherwise makes it refuse');
});

mirror_case('a role that only a policy needs' => sub {
	start_with('CREATE ROLE outsider; GRANT SELECT ON t TO outsider; CREATE TABLE bare (n int); CREATE POLICY p ON bare TO outsider USING (true)',
		options => { copy_schema => '"indexes, defaults, sequences, policies"', exclude_tables => '"bare"' });
	like(sql($dst, "SELECT ok, detail FROM incsync_cutover('m', dry_run => true) WHERE step = 'schema'"), qr/^t\|/, 'stops nothing while its table is excluded');
	sql($src, 'CREATE POLICY p ON app.t TO outsider USING (true)');
	sql($dst, q{SELECT incsync_alter_stream('m', '{"copy_schema": "indexes"}')});
	is(sql($dst, "SELECT detail FROM incsync_schema_diff('m') WHERE kind = 'policy' AND object ~ 'app.t'"), 'option copy_schema lacks policies', 'nor hides why a policy is not copied');
});

mirror_case('a schema that the owner may use, but does not own' => sub {
	sql($_, 'CREATE ROLE lodger LOGIN') for $src, $dst;
	sql($dst, 'CREATE SCHEMA app; GRANT USAGE, CREATE ON SCHEMA app TO lodger; GRANT USAGE ON SCHEMA incsync TO lodger; GRANT USAGE ON FOREIGN SERVER remote TO lodger;
		CREATE USER MAPPING FOR lodger SERVER remote OPTIONS (password_required $$false$$, user $$' . sql($src, 'SELECT current_user') . '$$)');
	start_with('GRANT USAGE ON SCHEMA app TO pg_monitor', options => { owner => '"lodger"' });
	like(sql($dst, "SELECT detail FROM incsync_schema_diff('m') WHERE kind = 'grant' AND change = 'missing'"), qr/^only the owner of schema app can grant it$/, 'lacks its grants, and the diff says why');
});

mirror_case('a table that is left out' => sub {
	start_with('CREATE TABLE bare (n int); CREATE TABLE public.elsewhere ()', options => { copy_schema => undef });
	like(cutover(), qr/^tables\|f\|app.bare is left out: it has no primary key/, 'makes it refuse');
	sql($dst, q{SELECT incsync_alter_stream('m', '{"exclude_tables": "bare"}')});
	like(cutover(), qr/^schema\|f\|.*default app.t.id is missing/, 'as does a missing default');
	sql($dst, "SELECT statement FROM incsync_schema_diff('m') WHERE change = 'missing' \\gexec");
	like(sql($dst, "SELECT detail FROM incsync_cutover('m') WHERE step = 'tables'"), qr/not meant to copy these: app.bare; public.elsewhere/, 'one that is excluded is only named');
	is(sql($dst, 'INSERT INTO app.t DEFAULT VALUES RETURNING id'), 6, 'a sequence that the user has made is set too');
	sql($src, 'DROP TABLE elsewhere');
});

mirror_case('code that is not trusted' => sub {
	start_with("CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT 1'");
	like(cutover(), qr/^schema\|f\|function app.f\(\) is not copied/, 'makes it refuse');
	sql($dst, "SELECT statement FROM incsync_schema_diff('m') \\gexec");
	like(cutover(), qr/^slot\|t/, 'until the user has made it');
});

mirror_case('writers' => sub {
	start_with('CREATE RULE kept AS ON UPDATE TO t DO INSTEAD NOTHING', options => { trust_source => 'true' });
	my $finish = begin_session($src, 'INSERT INTO app.t DEFAULT VALUES');
	like(cutover(), qr/^writers\|f\|process \d+ of role .* is writing to app.t/, 'an open transaction makes it refuse');
	my $result = start_in_background($dst, "SELECT step, ok, detail FROM incsync_cutover('m', timeout => '10 min') WHERE NOT ok");
	my ($reached, $open) = gate_on_table($dst, 'app.t', 'true');
	$finish->();
	$reached->();
	sql($src, "SELECT nextval('app.t_id_seq'); INSERT INTO app.t VALUES (100); DELETE FROM app.t WHERE id = 1");
	$open->();
	like(($result->())[0], qr/^(rows|unchanged)\|f/, 'it waits for that, and refuses for a write during its run');
	sql($dst, 'DROP TRIGGER gate ON app.t');
	is(differences(), 'not copied rule kept on app.t', 'a rule has waited');
	like(cutover(), qr/^slot\|t/, 'it can be called again');
	same_schema('with the rule', 'app');
});

mirror_case('what cannot be cut over' => sub {
	start_with('', options => { deletes => '"soft"' });
	like((try_sql($dst, "SELECT incsync_cutover('m')"))[1], qr/cannot be cut over\n.*keeps the rows that the source has deleted/, 'soft deletes');
	like((try_sql($dst, "SELECT incsync_cutover('m/app.t')"))[1], qr/Cut over the group/, 'a member');
	like((try_sql($dst, "SELECT incsync_cutover('m', timeout => 'soon')"))[1], qr/timeout/, 'a timeout that is none');
	like((try_sql($dst, "GRANT USAGE ON SCHEMA incsync TO reader; SET ROLE reader; SELECT incsync_$_('m')"))[1], qr/must be owner|permission denied|does not exist/, "$_ is the owner's") for qw(cutover schema_diff);
});

mirror_case('what no run brings' => sub {
	start_with('ALTER TABLE t ADD gone int, ADD picture oid');
	sql($src, 'ALTER TABLE app.t DROP gone');
	like(cutover(), qr/^schema\|f\|column app.t.gone is extra/, 'a column that the source has dropped is in the way');
	sql($dst, 'ALTER TABLE app.t DROP gone');

	sql($src, "UPDATE app.t SET picture = lo_from_bytea(4242, 'x') WHERE id = 1; CREATE CAST (app.t AS text) WITH INOUT; ALTER DATABASE postgres SET work_mem = '5MB'");
	like(cutover(), qr/^tables\|f\|the source has 1 large objects/, 'and so are large objects');
	IPC::Run::run([ qw(pg_dump --data-only --blobs --exclude-table=*.*), $src->connstr('postgres') ], '>', \my $dump) or die 'pg_dump failed';
	sql($dst, $dump);
	like(sql($dst, "SELECT detail FROM incsync_cutover('m', timeout => 0) WHERE step = 'tables' AND ok"), qr/cast from app.t to text; the database's setting work_mem/,
		'until they are here; the rest is named');
	sql($src, 'SELECT lo_unlink(4242); ALTER DATABASE postgres RESET work_mem');
});

done_testing();

# A worker stays for the next run, with its connection, and nobody can tell but by the time that it saves.
use strict;
use warnings;

use IncsyncTest ':all';
use Test::More;

my ($src, $dst) = start_pair('log_connections = on');

sql($src, "CREATE SCHEMA src; CREATE TABLE src.t (id int PRIMARY KEY, c int); INSERT INTO src.t VALUES (0, 0);
	CREATE ROLE reader LOGIN PASSWORD 'first'; GRANT USAGE ON SCHEMA src TO reader; GRANT SELECT ON src.t TO reader");
unlink $src->data_dir . '/pg_hba.conf';
$src->append_conf('pg_hba.conf', "local all reader scram-sha-256\nlocal all all trust");
$src->reload;

sub use_password
{
	my ($password) = @_;
	sql($dst, "SELECT incsync_alter_source('remote', \$\$@{[ $src->connstr('postgres') ]} user=reader password=$password\$\$)");
}

use_password('first');
sql($dst, "CREATE SCHEMA dst; CREATE ROLE keeper LOGIN; GRANT ALL ON SCHEMA dst TO keeper; GRANT USAGE ON SCHEMA incsync TO keeper; GRANT USAGE ON FOREIGN SERVER remote TO keeper;
	CREATE TABLE seen (id int, pid int, who name, memory text, leftover text); GRANT ALL ON seen TO keeper");
create_stream($dst, "'remote'", 't', q{options => '{"retries": 0}'});
sql($dst, q{CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
		INSERT INTO public.seen VALUES (NEW.id, pg_backend_pid(), session_user, current_setting('work_mem'), current_setting('my.leftover', true));
		PERFORM set_config('my.leftover', 'left', false), pg_advisory_lock(7);
		RETURN NEW;
	END$$; CREATE TRIGGER look AFTER INSERT ON dst.t FOR EACH ROW EXECUTE FUNCTION look()});

my $last_id = 0;

# Runs twice in one session, with the statements in between. Returns what the second worker saw, and the messages.
sub second_run
{
	my ($at_destination, $at_source) = @_;
	my $add = sub { "\\! psql -XqAt \"@{[ $src->connstr('postgres') ]}\" -c \"INSERT INTO src.t VALUES (@{[ ++$last_id ]}, $last_id)\" -c \"$_[0]\"\n" };
	my (undef, $err) = try_sql($dst, $add->('') . "SELECT incsync_run('t');\n" . $add->($at_source // '') . "$at_destination;\nSELECT incsync_run('t');");
	return (sql($dst, "SELECT a.pid = b.pid, b.who = session_user, b.memory, b.leftover FROM seen a, seen b WHERE a.id = $last_id - 1 AND b.id = $last_id"), $err);
}

sub logins
{
	return scalar(() = PostgreSQL::Test::Utils::slurp_file($src->logfile) =~ /connection authorized: user=reader/g);
}

run_stream($dst, 't');
my $logins = logins();
is((second_run(''))[0], 't|t|4MB|', 'the next run has the same worker, without what the last one has set');
is(logins(), $logins, 'and the same connection');
is(sql($dst, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"), 0, 'an idle worker has no lock');
wait_for($dst, "NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'incsync worker' AND backend_xmin IS NOT NULL)");
wait_for($src, "NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'incsync')");
pass('it goes by itself');

is((second_run("ALTER ROLE CURRENT_USER SET work_mem = '5MB'"))[0], 'f|t|5MB|', "a role's new setting counts at once");
sql($dst, 'ALTER ROLE CURRENT_USER RESET work_mem');
is((second_run("ALTER SYSTEM SET work_mem = '6MB'; SELECT pg_reload_conf(), pg_sleep(0.2)"))[0], 'f|t|6MB|', "and so does the server's");

like((second_run('', 'REVOKE SELECT ON src.t FROM reader'))[1], qr/ERROR: .*permission denied/s, 'a right that the source has taken away');
sql($src, 'GRANT SELECT ON src.t TO reader');
like((second_run('', 'ALTER ROLE reader NOLOGIN'))[1], qr/ERROR: .*not permitted to log in/s, 'a login that it has');
sql($src, 'ALTER ROLE reader LOGIN');

# It shows in the source's statistics.
like((second_run('', "ALTER ROLE reader PASSWORD 'second'; SELECT FROM pg_stat_force_next_flush()"))[1], qr/ERROR: .*password authentication failed/s, 'a password that it has changed');
use_password('second');
like((second_run("ALTER USER MAPPING FOR CURRENT_USER SERVER remote OPTIONS (SET password 'wrong')"))[1], qr/ERROR: .*password authentication failed/s, 'one that was changed here');
use_password('second');
is((second_run('', "SELECT FROM (SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'reader') p"))[0], 't|t|6MB|', 'a connection that is gone costs no retry');

sql($dst, "CREATE USER MAPPING FOR keeper SERVER remote OPTIONS (user 'reader', password 'second'); ALTER TABLE dst.t OWNER TO keeper");
is((second_run(q{SELECT incsync_alter_stream('t', '{"owner": "keeper"}')}))[0], 'f|f|6MB|', 'a new owner gets a worker of its own');
like((second_run('REVOKE USAGE ON FOREIGN SERVER remote FROM keeper'))[1], qr/ERROR: .*permission denied/s, 'which loses its connection with its right');

sql($_, 'CREATE DATABASE passing') for $src, $dst;
sql($src, 'CREATE TABLE t (id int PRIMARY KEY)', database => 'passing');
sql($dst, "CREATE EXTENSION incsync; SELECT incsync_create_source('s', \$\$@{[ $src->connstr('passing') ]}\$\$);
	SELECT incsync_create_stream('t', 's', 't', cursor_column => 'id'); SELECT incsync_run('t')", database => 'passing');
is((try_sql($src, 'DROP DATABASE passing'))[1], '', "a source's database can be dropped right after a run");
is((try_sql($dst, 'DROP DATABASE passing'))[1], '', "and so can the stream's");

done_testing();

# A stream has its owner's rights and no more, and no password gets out.
use strict;
use warnings;

use IncsyncTest ':all';
use PostgreSQL::Test::Utils;
use Test::More;

my ($src, $dst) = start_pair();
my $secret  = 's3cr3t-w0rd';
my $address = "host=@{[ $src->host ]} port=@{[ $src->port ]} dbname=postgres";

sql($src, "CREATE ROLE reader LOGIN PASSWORD '$secret'; CREATE ROLE trusted LOGIN;
	CREATE TABLE t (id int PRIMARY KEY, c int); INSERT INTO t VALUES (1, 1), (2, 2); GRANT SELECT ON t TO PUBLIC");
unlink $src->data_dir . '/pg_hba.conf';
$src->append_conf('pg_hba.conf', "local all reader scram-sha-256\nlocal all all trust");
$src->reload;
sql($dst, 'CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN; CREATE SCHEMA AUTHORIZATION alice; CREATE SCHEMA AUTHORIZATION bob;
	GRANT USAGE ON SCHEMA incsync TO alice, bob');

my $all_messages = '';

sub fails_for
{
	my ($user, $sql, $pattern, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my (undef, $err) = try_sql($dst, $sql, user => $user);
	$all_messages .= $err;
	like($err, qr/ERROR: .*$pattern/s, $name);
}

my $create = "SELECT incsync_create_source('shop', '$address user=reader password=$secret')";
fails_for('alice', $create, qr/GRANT USAGE ON FOREIGN DATA WRAPPER incsync TO alice/, 'creating a source takes a grant');
sql($dst, 'GRANT USAGE ON FOREIGN DATA WRAPPER incsync TO alice');
sql($dst, "$create; SELECT incsync_create_stream('t', 'shop', 't', cursor_column => 'c'); SELECT incsync_run('t')", user => 'alice');
same_rows($src, 't', $dst, 'alice.t', 'with it, an ordinary role can sync');
is(sql($dst, "SELECT relowner::regrole FROM pg_class WHERE oid = 'alice.t'::regclass"), 'alice', 'into a table that it owns');

subtest "the server's own identity" => sub {
	sql($dst, "SELECT incsync_create_source('open', '$address user=trusted')", user => 'alice');
	fails_for('alice', "SELECT incsync_discover('open')", qr/password is required/, 'a password must be given');
	sql($dst, "SELECT incsync_alter_source('open', 'password=$secret')", user => 'alice');
	fails_for('alice', "SELECT incsync_discover('open')", qr/does not ask for one/, 'and used');
	fails_for('alice', "SELECT incsync_alter_source('open', '$_=x')", qr/only a superuser may set option "$_"/, "$_ is refused")
	  for qw(passfile service sslkey sslcert sslrootcert sslcrl);
	fails_for('alice', "ALTER USER MAPPING FOR alice SERVER open OPTIONS (password_required 'false')", qr/only a superuser/, 'so is waiving the rule');
	fails_for('alice', "ALTER SERVER open OPTIONS (password 'x')", qr/belongs to the user mapping/, 'and a password where all can read it');
	sql($dst, "ALTER USER MAPPING FOR alice SERVER open OPTIONS (password_required 'false')");
	is(sql($dst, "SELECT table_name FROM incsync_discover('open')", user => 'alice'), 'public.t', 'a superuser may waive it');
};

subtest "another role's source" => sub {
	my $stream = "SELECT incsync_create_stream('b', 'shop', 't', cursor_column => 'c')";
	fails_for('bob', $stream, qr/GRANT USAGE ON FOREIGN SERVER shop TO bob/, 'needs USAGE');
	fails_for('bob', "SELECT incsync_alter_source('shop', 'port=1')", qr/must be owner/, 'cannot be repointed');
	fails_for('bob', "SELECT incsync_drop_source('shop', cascade => true)", qr/must be owner/, 'or dropped');
	sql($dst, 'GRANT USAGE ON FOREIGN SERVER shop TO bob');
	fails_for('bob', $stream, qr/no user mapping.*for_role/s, "does not lend its owner's password");
	fails_for('bob', "SELECT incsync_alter_source('shop', 'password=x', 'alice')", qr/must be owner/, 'nor let it be changed');
	sql($dst, "SELECT incsync_alter_source('shop', 'user=reader password=$secret', for_role => 'bob')");
	sql($dst, "$stream; SELECT incsync_run('b')", user => 'bob');
	sql($dst, 'REVOKE USAGE ON FOREIGN SERVER shop FROM bob');
	run_fails($dst, 'b', qr/permission denied for source/, 'USAGE is checked at each run, even one that a superuser starts');
};

subtest 'altering a source' => sub {
	sql($dst, "SELECT incsync_alter_source('shop', 'password=wrong-$secret')", user => 'alice');
	fails_for('alice', "SELECT incsync_run('t')", qr/could not connect.*password authentication failed/s, 'merges the given keys');
	like(sql($dst, "SELECT detail FROM incsync_validate('t') WHERE NOT ok"), qr/password authentication failed/, 'validate names the fault');
	my $socket = $src->host =~ s{/}{%2F}gr;
	sql($dst, "SELECT incsync_alter_source('shop', ' postgresql://reader:$secret\@$socket:@{[ $src->port ]}/postgres ')", user => 'alice');
	is(run_counts($dst, 't'), '1|0|0|1', 'takes a URI, and keeps checkpoints');
};

subtest 'row security at the source' => sub {
	sql($src, 'ALTER TABLE t ENABLE ROW LEVEL SECURITY; INSERT INTO t VALUES (3, 3), (4, 4)');
	run_fails($dst, 't', qr/row-level security.*row_security/s, 'is an error, not an empty read');
	sql($src, 'CREATE POLICY even ON t USING (id % 2 = 0)');
	sql($dst, q{SELECT incsync_alter_stream('t', '{"row_security": true}')});
	is(run_counts($dst, 't'), '2|1|0|1', 'unless the stream accepts it');
};

for my $conninfo ("postgresql://u:a\@$secret\@h/d", "postgresql://u:$secret/x\@h/d", "postgresql://u:1/$secret\@h/d",
	"postgresql://u:%zz$secret\@h/d", "postgresql://u:$secret\@[h/d", "host=h password=a $secret", "host=h password='$secret", "mysql://u:$secret\@h/d", "host=h;user=u;password=$secret", "host=h dbname=d;Password=$secret")
{
	fails_for('alice', "SELECT incsync_create_source('bad', \$\$$conninfo\$\$)", qr/invalid connection string/, 'a malformed connection string is refused');
}
fails_for('alice', $create, qr/already exists/, 'so is a name in use');
fails_for('alice', "DO \$\$BEGIN PERFORM incsync_create_source('password=$secret', 'shop'); END\$\$", qr/invalid source name/, 'and swapped arguments');

unlike($all_messages, qr/$secret/, 'no message has the password');
unlike(slurp_file($dst->logfile), qr/$secret/, 'nor has the log');
unlike(sql($dst, 'TABLE incsync.streams; TABLE incsync.runs; TABLE incsync.status; TABLE incsync.checkpoints; TABLE pg_foreign_server'),
	qr/$secret/, 'nor a table or view');

done_testing();

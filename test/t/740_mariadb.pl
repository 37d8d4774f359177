# MariaDB as a source, through mysql_fdw.
use strict;
use warnings;

use IncsyncTest ':all';
use IPC::Run qw(run start);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep);

plan skip_all => 'SKIPPED: mysql_fdw cannot load its library under the sanitizers' if $ENV{SANITIZE};

my $node = start_node('destination');
local $ENV{PATH} = "$ENV{PATH}:/usr/sbin";
plan skip_all => 'SKIPPED: MariaDB or mysql_fdw is not installed' unless has_extension($node, 'mysql_fdw') && grep { -x "$_/mariadbd" } split /:/, $ENV{PATH};

my $folder  = PostgreSQL::Test::Utils::tempdir_short();
my $port    = PostgreSQL::Test::Cluster::get_free_port();
my @options = ('--no-defaults', "--datadir=$folder/data", '--innodb-log-file-size=4M', '--skip-name-resolve');
my $output;
run([ 'mariadb-install-db', @options, qw(--auth-root-authentication-method=normal --skip-test-db) ], '>&', \$output) or die $output;
my $server = start([ 'mariadbd', @options, "--socket=$folder/socket", '--bind-address=127.0.0.1', "--port=$port", '--general-log', "--general-log-file=$folder/queries" ], '>&', "$folder/log");
END { local $? = $?; $server->kill_kill if $server }    ## no critic (RequireInitializationForLocalVars)

sub mariadb
{
	my ($sql) = @_;
	my ($out, $err);
	run([ qw(mariadb --no-defaults -u root -N --default-character-set=utf8mb4), "--socket=$folder/socket", '-e', $sql ], '>', \$out, '2>', \$err) or die "$sql\n$err";
	chomp $out;
	return $out =~ s/\t/|/gr;
}

for (1 .. 1200) { last if eval { mariadb('SELECT 1') }; sleep 0.05 }
my $password = join '', map { sprintf '%x', rand 2**32 } 1, 2;
mariadb("CREATE DATABASE shop CHARACTER SET utf8mb4; USE shop; CREATE USER reader\@'127.0.0.1' IDENTIFIED BY '$password'; GRANT SELECT ON shop.* TO reader\@'127.0.0.1';
	CREATE TABLE orders (id bigint PRIMARY KEY, note varchar(20), amount decimal(10, 2), updated_at datetime(6) NOT NULL, KEY (updated_at));
	INSERT INTO orders SELECT seq, concat('é', seq), seq / 4, timestamp '2024-01-01 00:00:00.123456' + INTERVAL seq DIV 3 MINUTE FROM seq_1_to_500");
sql($node, "CREATE EXTENSION incsync; CREATE EXTENSION mysql_fdw; CREATE SERVER maria FOREIGN DATA WRAPPER mysql_fdw OPTIONS (host '127.0.0.1', port '$port', character_set 'utf8mb4');
	CREATE USER MAPPING FOR CURRENT_USER SERVER maria OPTIONS (username 'reader', password '$password');
	CREATE FOREIGN TABLE maria_orders (id bigint, note text, amount numeric(10, 2), updated_at timestamp) SERVER maria OPTIONS (dbname 'shop', table_name 'orders');
	SELECT incsync_create_stream('orders', source_table => 'maria_orders', cursor_column => 'updated_at', upsert_key => 'id', lookback => '1 minute', options => '{\"chunk_rows\": 200}')");

sub equals_source
{
	my ($name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is(sql($node, "SELECT id, note, amount, to_char(updated_at, 'YYYY-MM-DD HH24:MI:SS.US') FROM orders ORDER BY 1"), mariadb('SELECT * FROM shop.orders ORDER BY 1'), $name);
}

is(run_counts($node, 'orders'), '500|500|0|0', 'the first copy');
equals_source('has every row');

mariadb("USE shop; UPDATE orders SET note = 'paid', updated_at = '2024-02-01' WHERE id = 7; INSERT INTO orders VALUES (501, 'new', 1, '2024-02-01 00:00:00.000001')");
my $offset = -s "$folder/queries";
is(run_counts($node, 'orders'), '8|1|1|6', 'a later run reads the changes and its lookback');
equals_source('and writes them');
my @reads = grep { /Execute.*`note`/ } split /\n/, slurp_file("$folder/queries", $offset);
ok(@reads && !grep({ !/WHERE.*`updated_at` (>=|=) '2024/ } @reads), 'MariaDB gets the range of the cursor') or diag explain \@reads;

mariadb('DELETE FROM shop.orders WHERE id = 9');
run_stream($node, 'orders', '"deletes": "hard"');
equals_source('deletes are found');
is(sql($node, 'SELECT gapless FROM incsync.status'), 'f', 'and no guarantee is claimed');

done_testing();

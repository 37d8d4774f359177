# The examples of the manual run as they stand, and end with the output that it shows.
# Its links, messages and names are real. PAGES='log push' runs the examples of only those.
#
# Each page has a new database with the extension, and its own copies of the source db1/shop and of the
# server dw/dw. An example that begins with "-- At the source" or "-- At the destination server" runs there.
use strict;
use warnings;

use File::Basename qw(basename dirname);
use IncsyncTest ':all';
use PostgreSQL::Test::Utils;
use Test::More;

my $node   = start_node('docs', "listen_addresses = '127.0.0.1'", 'wal_level = logical', 'max_wal_senders = 10', 'max_replication_slots = 20', 'max_worker_processes = 16');
my $folder = PostgreSQL::Test::Utils::tempdir_short();
my $host   = '127.0.0.1:' . $node->port;
my @pages  = ('README.md', 'CHANGELOG.md', glob 'docs/*.md');

sql($node, "CREATE ROLE reader LOGIN SUPERUSER; CREATE ROLE alice; CREATE ROLE shop_app LOGIN; CREATE ROLE loader LOGIN; CREATE DATABASE dw; \\c dw
	CREATE SCHEMA app; GRANT USAGE, CREATE ON SCHEMA app TO loader; CREATE DATABASE shop; \\c shop
	CREATE TABLE orders (id int PRIMARY KEY, updated_at timestamptz NOT NULL DEFAULT now()); INSERT INTO orders VALUES (1), (2);
	CREATE SCHEMA app; CREATE TABLE app.orders (LIKE orders INCLUDING ALL);
	CREATE SCHEMA sales; SET search_path = sales; CREATE TYPE state AS ENUM ('new', 'paid'); CREATE TABLE customers (id int PRIMARY KEY); INSERT INTO customers VALUES (1);
	CREATE TABLE invoices (id serial PRIMARY KEY, customer int REFERENCES customers, amount int, state state DEFAULT 'new');
	INSERT INTO invoices (customer, amount, state) VALUES (1, 10, 'paid'), (1, 20, 'paid'), (1, 5, 'new');
	CREATE VIEW by_state AS SELECT state, sum(amount) AS total FROM invoices GROUP BY state; CREATE FUNCTION discount(bigint) RETURNS bigint RETURN \$1 / 10");

# Returns how many of them show their output.
sub run_examples
{
	my ($page) = @_;
	my $name = lc basename($page, '.md');
	my $text = slurp_file($page) =~ s{file:///srv}{file://$folder/$name}gr =~ s{\@(?:db1|dw|%s)/(shop|dw)\b}{\@$host/$1_$name}gr =~ s{\@(db1|dw|%s)/}{\@$host/}gr
	  =~ s{host=db1,db2}{host=127.0.0.1,127.0.0.1}gr;
	my %places = ('At the source' => "shop_$name", 'At the destination server' => "dw_$name");
	my $count  = 0;
	sql($node, join '', qq{CREATE DATABASE "$name";}, map { "CREATE DATABASE ${_}_$name TEMPLATE $_;" } grep { $text =~ /${_}_$name/ } qw(shop dw));
	sql($node, 'CREATE EXTENSION incsync', database => $name) if $text !~ /^CREATE EXTENSION incsync;/m;
	while ($text =~ /^```sql\n(.*?)^```\n(?:```text\n(.*?)^```\n)?/msg)
	{
		my ($example, $shown) = ($1, $2);
		my $database = $places{ ($example =~ /\A-- (At the (?:source|destination server))/)[0] // '' } // $name;
		my $output = sql($node, "\\pset format aligned\n\\pset tuples_only off\n\\pset footer off\n$example", database => $database);
		next unless defined $shown;
		my $final = (split /\n\n/, $output)[-1] =~ s/ *$//mgr =~ s/\n*\z/\n/r;
		is($final, $shown, "$page: " . (split /\n/, $example)[-1]);
		$count++;
	}
	return $count;
}

my %guides = map { $_ => 1 } (slurp_file('README.md') =~ /^### Guides\n(.*?)^###/ms)[0] =~ m{\((docs/\w+\.md)\)}g;
for my $page (grep { !$ENV{PAGES} || " $ENV{PAGES} " =~ / @{[ basename($_, '.md') ]} / } @pages)
{
	my $shown = slurp_file($page) =~ /^```sql/m ? run_examples($page) : 0;
	ok($shown, "the guide $page has an example with its output") if $guides{$page};
}
is(join(' ', grep { slurp_file('README.md') !~ /\(\Q$_\E\)/ } @pages[ 1 .. $#pages ]), '', 'the README lists each page');

sub has_target
{
	my ($page, $link) = @_;
	my ($file, $anchor) = split /#/, $link;
	my $path = $file ? dirname($page) . "/$file" : $page;
	return -e $path && (!$anchor || grep { lc(s/[^\w -]//gr) =~ tr/ /-/r eq $anchor } slurp_file($path) =~ /^#+ (.*)/mg);
}

for my $page (@pages)
{
	is(join(' ', grep { !/^https:/ && !has_target($page, $_) } slurp_file($page) =~ /\]\(([^)]+)\)/g), '', "$page has no broken link");
}

my $library  = slurp_file(sql($node, "SELECT setting || '/incsync.so' FROM pg_config WHERE name = 'PKGLIBDIR'"));
my $major    = sql($node, "SELECT current_setting('server_version_num')::int / 10000");
my @rows     = grep { !/\| Before PostgreSQL (\d+)/ || $major < $1 } split /\n/, slurp_file('docs/troubleshooting.md');
my @messages = map { /`([^`]+)`/g } map { /^\| (`[^|]+)\|/ } @rows;
ok(scalar @messages, 'troubleshooting quotes messages');
is(join('; ', grep { index($library, $_) < 0 } @messages), '', 'each message under troubleshooting is one');

sql($node, 'CREATE EXTENSION incsync');
my $reference = slurp_file('docs/reference.md');
my @names     = split /\n/, sql($node, "SELECT proname FROM pg_proc WHERE proname LIKE 'incsync\\_%'
	UNION SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 'incsync'::regnamespace AND relkind IN ('r', 'v') AND has_table_privilege('alice', oid, 'SELECT')");
is(join(' ', grep { $reference !~ /`\Q$_\E\b/ } @names), '', 'the reference has each function, table and view');

done_testing();

# Syncs the Pagila sample database. PAGILA is the path of a gzipped SQL dump of its tables.
# PAGILA_CODE may be that of its views, functions and triggers, as plain SQL.
# SOURCE_BINDIR, SEED and ROUNDS are as in 810_mirror_model.pl.
use strict;
use warnings;

use IncsyncTest ':all';
use LogTest    qw(start_log_pair);
use Migrations qw(follow_random_migrations);
use MirrorTest ':all';
use Test::More;

use_programs('source', $ENV{SOURCE_BINDIR});
my ($src, $dst) = start_log_pair();
$dst->append_conf('postgresql.conf', "shared_preload_libraries = 'incsync'");
$dst->restart;

sub load_tables
{
	IPC::Run::run([ 'gzip', '-dc', $ENV{PAGILA} ], '|', [ qw(psql -Xq -v ON_ERROR_STOP=1 -d), $src->connstr('postgres') ], '>', \my $output)
	  or die "could not load $ENV{PAGILA}";
}

sub load_code
{
	sql($src, PostgreSQL::Test::Utils::slurp_file($ENV{PAGILA_CODE})) if $ENV{PAGILA_CODE};
	sql($src, q{SELECT format('REFRESH MATERIALIZED VIEW %s', oid::regclass) FROM pg_class WHERE relkind = 'm' \gexec});
}

load_tables();
my %cursors = map { split /\|/ } split /\n/,
  sql($dst, "SELECT table_name, coalesce(suggested_cursor, 'payment_date') FROM incsync_discover('remote')");
is(scalar keys %cursors, 15, 'discover lists the tables, and no partition');

sub sync_and_compare
{
	my ($label) = @_;
	for my $table (sort keys %cursors)
	{
		run_stream($dst, $table);
		same_rows($src, $table, $dst, $table, "$table $label");
	}
}

sql($dst, "SELECT incsync_create_stream('$_', 'remote', '$_', cursor_column => '$cursors{$_}', options => '{\"chunk_rows\": 5000}')")
  for keys %cursors;
sync_and_compare('after the first copy');

sql($src, "UPDATE $_ SET last_update = now() WHERE (ctid::text::point)[1]::int % 3 = 1")
  for grep { $cursors{$_} eq 'last_update' } keys %cursors;
sql($src, "UPDATE film SET rating = 'NC-17', release_year = 1999, special_features = '{Zoë,NULL}', fulltext = 'new words', last_update = now() WHERE film_id < 20;
	UPDATE staff SET picture = '\\x00ff', last_update = now(); INSERT INTO actor (first_name, last_name) VALUES ('Zoë', 'O''Neil');
	INSERT INTO payment (customer_id, staff_id, rental_id, amount, payment_date)
	SELECT customer_id, staff_id, rental_id, 9.99, '2022-07-31 23:00+00' FROM rental LIMIT 50");
sync_and_compare('after changes');
is(sql($dst, 'SELECT count(DISTINCT stream) FROM incsync.runs WHERE cursor_from IS NOT NULL AND rows_inserted + rows_updated > 0'),
	15, 'every table had changes to merge');

# Into a copy of its schema, foreign keys and all, on a schedule.
sql($dst, 'SELECT incsync_drop_stream(name) FROM incsync.streams; CREATE DATABASE mirror');
IPC::Run::run([ qw(pg_dump --schema-only), $src->connstr('postgres') ], '|', [ qw(psql -Xq -v ON_ERROR_STOP=1 -d), $dst->connstr('mirror') ], '>', \my $ignored)
  or die 'could not copy the schema';
sql($dst, "CREATE EXTENSION incsync; SELECT incsync_create_source('remote', \$\$@{[ $src->connstr('postgres') ]}\$\$)", database => 'mirror');

for my $schema (qw(public created))
{
	sql($dst, qq{SELECT incsync_create_stream('$schema', 'remote', 'public.*', '$schema.{stream_table}', 'last_update', schedule => '1s',
		options => '{"deletes": "hard", "sync_sequences": true}')}, database => 'mirror');
}

sub mirrors_become_equal
{
	my ($label) = @_;
	for my $table (map { s/^public\.//r } sort keys %cursors)
	{
		my $fingerprint = 'SELECT md5(string_agg(t::text, chr(10) ORDER BY t::text COLLATE "C")) FROM';
		my $expected    = sql($src, "$fingerprint $table t");
		ok($dst->poll_query_until('mirror', "$fingerprint $_.$table t", $expected), "$_.$table $label") for qw(public created);
	}
}

mirrors_become_equal('by one wildcard statement');
$_->stop for $src, $dst;
$_->start for $dst, $src;
sql($src, "DELETE FROM payment WHERE customer_id < 5 OR rental_id IN (SELECT rental_id FROM rental WHERE customer_id < 5);
	DELETE FROM rental WHERE customer_id < 5; DELETE FROM customer WHERE customer_id < 5;
	WITH a AS (INSERT INTO country (country) VALUES ('Atlantis') RETURNING country_id) INSERT INTO city (city, country_id) SELECT 'Poseidonia', country_id FROM a;
	UPDATE payment SET amount = amount + 1 WHERE customer_id = 9; UPDATE actor SET last_name = 'X', last_update = now() WHERE actor_id < 9");
mirrors_become_equal('after a restart of both servers');
is(sql($dst, "SELECT count(*) > 30, (SELECT last_value FROM country_country_id_seq) FROM pg_constraint WHERE contype = 'f'", database => 'mirror'),
	't|' . sql($src, 'SELECT max(country_id) FROM country'), 'with its foreign keys in force, and its sequences advanced');

sql($dst, 'DROP DATABASE mirror WITH (FORCE)');
mirror_between($src, $dst);
load_code();
sql($dst, q{SELECT format('DROP TABLE %s', oid::regclass) FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' \gexec});
create_mirror(from => 'public.*', to => 'public.{stream_table}', options => { trust_source => 'true' });
run_mirror();
same_schema('with copy_schema', 'public');
same_contents('with copy_schema', 'public');
like(cutover(), qr/^slot\|t/, 'and it can be cut over');

my $seed = $ENV{SEED} // 17;
for my $mode (qw(xmin log))
{
	mirror_case("random migrations ($mode, seed $seed)" => sub {
		srand $seed++;
		sql($src, 'DROP SCHEMA public CASCADE; CREATE SCHEMA public');
		load_tables();
		load_code();
		sql($src, "ALTER SCHEMA public RENAME TO app; CREATE SCHEMA public;
			CREATE TYPE app.mood AS ENUM ('sad', 'ok'); CREATE DOMAIN app.positive AS int CHECK (VALUE > 0)");
		create_mirror(mode => $mode, options => { trust_source => 'true', consistent => $mode eq 'log' ? 'true' : 'false' });
		follow_random_migrations($src, $dst);
	});
}

done_testing();

# Syncs the Pagila sample database. PAGILA is the path of a gzipped SQL dump of it.
use strict;
use warnings;

use IncsyncTest ':all';
use Test::More;

my ($src, $dst) = start_pair();
IPC::Run::run([ 'gzip', '-dc', $ENV{PAGILA} ], '|', [ qw(psql -Xq -v ON_ERROR_STOP=1 -d), $src->connstr('postgres') ], '>', \my $ignored)
  or die "could not load $ENV{PAGILA}";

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

done_testing();

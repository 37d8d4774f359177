# Seeded migrations of the schema app, as applications make them. Many are picked that do not fit, and fail.
package Migrations;

use strict;
use warnings;

use Exporter 'import';
use IncsyncTest qw(sql try_sql);
use MirrorTest  qw(differences run_mirror same_contents same_schema);
use Test::More;

our @EXPORT_OK = qw(follow_random_migrations);

my $number = 0;
my $node;

sub pick { my (@choices) = @_; return $choices[ rand @choices ] }
sub fresh { my ($stem) = @_; return $stem . ++$number }

# One row of a query, as a list.
sub any_of
{
	my ($query) = @_;
	return split /\|/, pick(split /\n/, sql($node, "SELECT * FROM ($query) q ORDER BY q::text COLLATE \"C\"")) // 'none|none|none';
}

my $in_app = "relnamespace = 'app'::regnamespace";
my $tables = "SELECT oid FROM pg_class WHERE $in_app AND relkind IN ('r', 'p') AND NOT relispartition";

sub table { return any_of("SELECT oid::regclass FROM ($tables) t") }
sub relation { my ($kinds) = @_; return any_of("SELECT oid::regclass FROM pg_class WHERE $in_app AND relkind = ANY ('{$kinds}')") }
sub enum { return any_of("SELECT enumtypid::regtype, quote_literal(enumlabel) FROM pg_enum JOIN pg_type t ON t.oid = enumtypid WHERE typnamespace = 'app'::regnamespace") }
sub constraint { return any_of("SELECT conrelid::regclass, quote_ident(conname) FROM pg_constraint WHERE conrelid IN ($tables) AND contype IN ('c', 'f', 'u', 'x')") }

sub column
{
	my ($condition) = @_;
	return any_of("SELECT attrelid::regclass, quote_ident(attname) FROM pg_attribute WHERE attrelid IN ($tables) AND attnum > 0 AND NOT attisdropped AND @{[ $condition // 'true' ]}");
}

sub added_column { my ($type) = @_; return column("attname ~ '^c[0-9]' AND attgenerated = ''" . ($type ? " AND atttypid = '$type'::regtype" : '')) }

sub replace_enum
{
	my ($name, $old) = (fresh('e'), fresh('old'));
	my ($table, $column, $type, $bare) = any_of("SELECT attrelid::regclass, attname, atttypid::regtype, typname FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
		WHERE attrelid IN ($tables) AND typtype = 'e' AND typname ~ '^e[0-9]'");
	return "ALTER TYPE $type RENAME TO $old; CREATE TYPE $type AS ENUM ('$name', 'b'); ALTER TABLE $table ALTER $column DROP DEFAULT,
		ALTER $column TYPE $type USING CASE $column WHEN 'b' THEN 'b' ELSE '$name' END::$type; DROP TYPE app.$old";
}

my @migrations = (
	sub { my $t = fresh('t'); "CREATE TABLE app.$t (id serial PRIMARY KEY, @{[ fresh('c') ]} int, @{[ fresh('c') ]} varchar(10) DEFAULT 'v'); INSERT INTO app.$t SELECT i, i FROM generate_series(1, 5) i" },
	sub { my $t = fresh('t'); "CREATE TABLE app.$t (id int NOT NULL, @{[ fresh('c') ]} int); INSERT INTO app.$t SELECT i, i % 2 FROM generate_series(1, 4) i" },
	sub { sprintf 'ALTER TABLE %s ADD PRIMARY KEY (id)', table() },
	sub { sprintf 'ALTER TABLE %s ADD %s %s', table(), fresh('c'), pick('int', 'int NOT NULL DEFAULT 7', 'text', "app.mood DEFAULT 'ok'", 'numeric(6, 2) DEFAULT 1.25', 'app.positive', 'bigserial') },
	sub { my $e = fresh('e'); sprintf "CREATE TYPE app.$e AS ENUM ('a', 'b'); ALTER TABLE %s ADD %s app.$e NOT NULL DEFAULT '%s'", table(), fresh('c'), pick(qw(a b)) },
	sub { my ($t, $c) = added_column('int'); "ALTER TABLE $t ADD @{[ fresh('c') ]} bigint GENERATED ALWAYS AS ($c + 1) STORED" },
	sub { sprintf 'ALTER TABLE %s DROP %s CASCADE', column("attname ~ '^c[0-9]'") },
	sub { sprintf 'ALTER TABLE %s RENAME %s TO %s', column("attname NOT IN ('note', 'changed_at', 'id')"), fresh('c') },
	sub { sprintf 'ALTER TABLE %s RENAME TO %s', any_of("SELECT oid::regclass FROM pg_class WHERE $in_app AND relkind IN ('r', 'p') AND relname <> 'audit'"), fresh('t') },
	sub { my ($t, $u) = map { any_of("SELECT relname FROM pg_class WHERE oid IN ($tables) AND relname ~ '^t[0-9]'") } 1, 2; "ALTER TABLE app.$t RENAME TO swap; ALTER TABLE app.$u RENAME TO $t; ALTER TABLE app.swap RENAME TO $u" },
	sub { sprintf 'DROP TABLE app.%s CASCADE', any_of("SELECT relname FROM pg_class WHERE $in_app AND relkind = 'r' AND relname ~ '^t[0-9]' AND NOT relispartition AND NOT relhassubclass") },
	sub { my ($t, $c) = added_column(); my $type = pick(qw(bigint text int varchar(30))); "ALTER TABLE $t ALTER $c DROP DEFAULT, ALTER $c TYPE $type USING length(${c}::text)" },
	sub { my ($t, $c) = added_column('int'); my $v = fresh('v'); "DROP VIEW IF EXISTS app.over; ALTER TABLE $t ALTER $c TYPE bigint; CREATE VIEW app.over AS SELECT $c FROM $t" },
	sub { my ($t, $c) = added_column(); "ALTER TABLE $t ALTER $c " . pick('SET NOT NULL', 'DROP NOT NULL', 'DROP DEFAULT', "SET DEFAULT '3'", 'SET STATISTICS 7') },
	sub { my ($t, $c) = added_column(); "ALTER TABLE $t ALTER $c DROP NOT NULL; UPDATE $t SET $c = NULL" },
	sub { my ($t, $c) = added_column('int'); "UPDATE $t SET $c = coalesce($c, 0) + 1; ALTER TABLE $t ADD CHECK ($c > 0)" },
	sub { sprintf 'CREATE %s INDEX ON %s (%s)', pick('', 'UNIQUE'), column() },
	sub { sprintf 'ALTER TABLE %s ADD UNIQUE (%s)', column() },
	sub { sprintf 'DROP INDEX %s', any_of("SELECT indexrelid::regclass FROM pg_index WHERE indrelid IN ($tables) AND NOT indisreplident") },
	sub { sprintf 'ALTER INDEX %s RENAME TO %s', relation('i,I'), fresh('i') },
	sub { sprintf 'ALTER TABLE %s DROP CONSTRAINT %s CASCADE', constraint() },
	sub { sprintf 'ALTER TABLE %s RENAME CONSTRAINT %s TO %s', constraint(), fresh('k') },
	sub { my ($t, $c) = added_column('int'); "ALTER TABLE $t ADD FOREIGN KEY ($c) REFERENCES @{[ table() ]}" },
	sub { my ($type, $label) = enum(); "ALTER TYPE $type ADD VALUE '@{[ fresh('l') ]}' @{[ pick(qw(BEFORE AFTER)) ]} $label" },
	sub { my ($type, $label) = enum(); $label =~ /^'l/ ? "ALTER TYPE $type RENAME VALUE $label TO '@{[ fresh('l') ]}'" : 'unfit' },
	sub { sprintf 'ALTER TYPE app.%s RENAME TO %s', any_of("SELECT typname FROM pg_type WHERE typtype = 'e' AND typname ~ '^e[0-9]'"), fresh('e') },
	\&replace_enum,
	sub { my ($t, $c) = column(); "CREATE VIEW app.@{[ fresh('v') ]} AS SELECT ${c}::text AS a FROM $t" },
	sub { my ($t, $c) = column(); sprintf "CREATE OR REPLACE VIEW %s AS SELECT ${c}::text AS a FROM $t", any_of("SELECT oid::regclass FROM pg_class WHERE $in_app AND relname ~ '^v[0-9]'") },
	sub { sprintf 'CREATE %s VIEW app.%s AS TABLE %s', pick('', 'MATERIALIZED'), fresh('w'), relation('v') },
	sub { sprintf 'DROP VIEW %s CASCADE', relation('v') },
	sub { sprintf 'ALTER TABLE %s RENAME TO %s', relation('v,m'), fresh('w') },
	sub { sprintf "COMMENT ON COLUMN %s.%s IS %s", column(), pick('NULL', "'@{[ fresh('text ') ]}'") },
	sub { sprintf pick('GRANT INSERT ON %s TO reader', 'REVOKE ALL ON %s FROM reader CASCADE'), relation('r,v') },
	sub { sprintf 'ALTER SEQUENCE %s INCREMENT %d', relation('S'), 1 + rand 3 },
	sub { "CREATE OR REPLACE FUNCTION app.answer() RETURNS int LANGUAGE sql AS 'SELECT @{[ fresh('') ]}'" },
	sub { "DROP FUNCTION app.answer CASCADE; CREATE FUNCTION app.answer() RETURNS @{[ pick(qw(int bigint)) ]} LANGUAGE sql AS 'SELECT 1'; CREATE VIEW app.answers AS SELECT app.answer()" },
	sub { my $year = 2027 + int rand 3; sprintf "CREATE TABLE app.%s PARTITION OF %s FOR VALUES FROM ('$year-01-01') TO ('$year-12-31')", fresh('p'),
		any_of("SELECT partrelid::regclass FROM pg_partitioned_table WHERE partstrat = 'r'") },
	sub { my ($t, $c) = added_column('int'); "DELETE FROM $t WHERE $c % 2 = 0" },
	sub { sprintf 'INSERT INTO %s DEFAULT VALUES', table() },
);

# Returns the statements that have worked.
sub migrate_at_random
{
	($node, my $count) = @_;
	my @done;
	while (@done < $count)
	{
		my $migration = pick(@migrations)->();
		push @done, $migration unless (try_sql($node, "BEGIN; $migration; COMMIT"))[1] =~ /ERROR/;
	}
	sql($node, q{SELECT format('REFRESH MATERIALIZED VIEW %s', oid::regclass) FROM pg_class WHERE relkind = 'm' AND relispopulated ORDER BY oid \gexec});
	return @done;
}

# The tables and columns that a mirror only reports. A stream that pushes knows its table by name alone.
sub drop_what_was_dropped
{
	my ($destination) = @_;
	sql($destination, q{SELECT rtrim(statement, ';') || ' CASCADE' FROM incsync_schema_diff('m') WHERE change = 'extra' AND kind IN ('table', 'column') AND detail ~ 'dropped' \gexec
		SELECT incsync_drop_stream(name), incsync_alter_stream('m', '{"exclude_tables": null}') FROM incsync.streams
		WHERE group_id IS NOT NULL AND NOT EXISTS (SELECT FROM pg_class WHERE oid = coalesce(nullif(destination_table::oid, 0), to_regclass(destination)::oid))});
}

# For a mirror of app that has not run yet. ROUNDS is how often the source migrates.
sub follow_random_migrations
{
	my ($source, $destination) = @_;
	run_mirror();
	same_schema('at first');
	same_contents('at first');
	for my $round (1 .. $ENV{ROUNDS} // 4)
	{
		my @done = migrate_at_random($source, 8);
		note join "\n", @done;
		my $messages = run_mirror();
		drop_what_was_dropped($destination);
		run_mirror();
		next if same_schema("round $round") && same_contents("round $round") && is(differences(), '', "round $round: no difference is listed");
		diag join "\n", @done, grep { !/ read, / } split /\n/, $messages;
		last;
	}
}

1;

# Option mask: a marker in the masked columns must reach nothing at the destination.
use strict;
use warnings;

use Digest::SHA qw(hmac_sha256_hex);
use File::Find  qw(find);
use IncsyncTest qw(sql try_sql run_stream verify);
use ModeTest    qw(:all);
use PostgreSQL::Test::Utils;
use Test::More;

my ($source, $destination) = start_mode_pair('max_worker_processes = 12');
my $folder = PostgreSQL::Test::Utils::tempdir;
my $marker = 'S3CRET';
my $mask   = '"mask": {"ssn": "null", "*EMAIL": "hash", "people.note": {"constant": "hidden"}}';

# What it is computed from is no marker, so that the statements of the test leave none in the log.
my $planted = "reverse('@{[ scalar reverse $marker ]}')";

# Everything that the calls have printed.
my $said = '';

sub call
{
	my (@arguments) = @_;
	my ($out, $err) = try_sql($destination, @arguments);
	$said .= "$out\n$err\n";
	return "$out\n$err";
}

sub dump_of
{
	my (@arguments) = @_;
	my ($out, $err) = run_command([ 'pg_dump', '-d', $destination->connstr('postgres'), @arguments ]);
	die $err if $err =~ /error/;
	return $out;
}

sub is_hidden
{
	my ($name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my %places = (dump => dump_of(), log => slurp_file($destination->logfile), messages => $said);
	find(sub { $places{$File::Find::name} = slurp_file($_) if -f }, $folder);
	my $hex = unpack 'H*', $marker;
	is(join(' ', map { "$_: " . ($places{$_} =~ /(.{0,99}(?:$marker|$hex).{0,99})/)[0] } grep { $places{$_} =~ /$marker|$hex/ } sort keys %places), '', "the marker is nowhere $name");
}

sub hash_of
{
	my ($text) = @_;
	return hmac_sha256_hex($text, sql($destination, 'SELECT secret FROM incsync.secrets WHERE stream IS NULL'));
}

sub make_people
{
	sql($source, <<~"SQL");
		CREATE TABLE src.people (email text PRIMARY KEY, ssn text NOT NULL, note text, age int, c bigint); @{[ stamp('src.people') ]}
		ALTER TABLE src.people ALTER note SET STORAGE EXTERNAL;
		INSERT INTO src.people SELECT $planted || n, $planted, CASE n WHEN 1 THEN repeat($planted, 2000) END, n FROM generate_series(1, 300) n;
		SQL
}

with_modes('a table, on every path', sub {
	my ($mode) = @_;
	make_people();
	$said .= add_stream('people', qq($mask, "deletes": "hard", "chunk_rows": 50, "parallel": 2));
	sql($destination, 'ALTER TABLE dst.people ADD CONSTRAINT young CHECK (age <> 200)');
	like(call("SELECT incsync_run('people')"), qr/violates check constraint/, 'a row fails in the middle of a pass');
	like(call("SELECT incsync_explain('people'); SELECT incsync_preview('people'); TABLE incsync.status; SELECT incsync_validate('people')"), qr/Mask: email \(hash\), ssn \(null\), note \(constant\)/, 'the plan has the masks');
	is_hidden('in an unfinished pass');

	call(qq(SELECT incsync_alter_stream('people', '{"on_error": "quarantine"}'); SELECT incsync_run('people')));
	is(sql($destination, "SELECT key->>'email', data->>'note' FROM incsync.rejected"), hash_of("${marker}200") . '|hidden', 'a rejected row is masked');
	sql($source, "UPDATE src.people SET age = 1001 WHERE age = 1; DELETE FROM src.people WHERE age = 2; UPDATE src.people SET email = email || 'x' WHERE age = 3; ALTER TABLE src.people ADD work_email text DEFAULT $planted");
	call("SELECT incsync_run('people'); SELECT incsync_verify('people')");
	is_hidden('with a rejected row');
	call("ALTER TABLE dst.people DROP CONSTRAINT young; SELECT incsync_retry('people')");
	is(sql($destination, 'SELECT email, ssn IS NULL, note, work_email FROM dst.people WHERE age = 1001'), hash_of("${marker}1") . '|t|hidden|' . hash_of($marker), 'each rule applies, also to a new column');
	is(verify($destination, 'people'), '0|0|0|0', 'and the copy counts as equal');

	sql($source, 'ALTER TABLE src.people RENAME ssn TO social');
	like(call("SELECT incsync_run('people')"), qr/"social" has the place of masked column "ssn"/, 'a rename stops the stream');
	is_hidden('in the end');
});

with_modes_here('histories and files', 'cursor', 'log', sub {
	my ($mode) = @_;
	my $how = $mode eq 'log' ? "mode => 'log'" : "cursor_column => 'c'";
	make_people();
	my %streams = (periods => [ 'dst.periods', '"write_mode": "scd2"' ], versions => [ 'dst.versions', '"write_mode": "append"' ], csv => [ "file://$folder/$mode/csv", '"format": "csv"' ],
		parquet => [ "file://$folder/$mode/parquet", '"compression": "none"' ], shaped => [ 'dst.shaped', '"transform": "SELECT email, age, concat(email, ssn, note) AS all_of FROM source"' ]);
	call("SELECT incsync_create_stream('$_', 'remote', 'src.people', '$streams{$_}[0]', $how, options => '{$mask, $streams{$_}[1]}')") for sort keys %streams;
	$said .= run_together();
	sql($source, 'UPDATE src.people SET age = 1001 WHERE age = 1; DELETE FROM src.people WHERE age = 2');
	$said .= run_together();
	is(sql($destination, 'SELECT all_of FROM dst.shaped WHERE age = 1001'), hash_of("${marker}1") . 'hidden', 'a transform gets the masked values');
	like(slurp_file((glob "$folder/$mode/csv/*")[0]), qr/@{[ hash_of("${marker}5") ]},,hidden,5/, 'and so do files');
	is_hidden('in them');
});

with_modes_here('errors of the source', 'cursor', sub {
	make_people();
	call(qq(SELECT incsync_create_stream('w', 'remote', 'src.people', 'dst.w', 'c', options => '{$mask, "where": "ssn::int > 0"}')));
	like(call("SELECT incsync_run('w')"), qr/failed on a row, with SQLSTATE 22P02/, 'keep their code');
	sql($destination, "CREATE TABLE src.people AS SELECT n AS id, $planted AS ssn, n AS c FROM generate_series(1, 3) n");
	call(qq(SELECT incsync_create_stream('l', NULL, 'src.people', 'dst.l', 'c', 'id', options => '{$mask, "where": "ssn::int > 0"}')));
	like(call("SELECT incsync_run('l')"), qr/SQLSTATE 22P02/, 'also in this database');
	sql($destination, 'DROP TABLE src.people');
	is_hidden('after them');
});

with_modes('a mirror that gets a mask', 'xmin', 'log', sub {
	sql($source, <<~'SQL');
		CREATE TABLE src.people (id serial PRIMARY KEY, mail varchar(20) NOT NULL UNIQUE CHECK (mail LIKE '%@%'), phone text NOT NULL, gone bool);
		CREATE TABLE src.orders (number int PRIMARY KEY, person_id bigint REFERENCES src.people);
		INSERT INTO src.people SELECT n, n || '@x', 'p', n = 3 FROM generate_series(1, 3) n; INSERT INTO src.orders VALUES (1, 1), (2, 2);
		SQL
	add_group('"copy_schema": "all", "deletes": "ignore"');
	run_stream($destination, 'g');
	sql($source, 'DELETE FROM src.people WHERE gone');
	my $change = q(SELECT incsync_alter_stream('g', '{"mask": {"id": "hash", "*_id": "hash", "mail": "hash", "phone": null}}'));
	my $rows   = 'SELECT count(*), count(phone), count(*) FILTER (WHERE length(mail) = 64), count(number) FROM dst.people LEFT JOIN dst.orders ON person_id = id';
	sql($destination, $change);
	is(sql($destination, $rows), '3|0|3|2', 'its rows are masked at once, even one that the source has deleted');
	unlike(run_stream($destination, 'g'), qr/WARNING/, 'the next run has no complaint');
	is(sql($destination, $rows), '3|0|3|2', 'and finds them by their new keys');
	is(sql($destination, "SELECT string_agg(contype::text, '' ORDER BY contype) FROM pg_constraint WHERE connamespace = 'dst'::regnamespace AND contype <> 'n' AND conname !~ 'incsync'"), 'fppu', 'with the constraints that still hold');

	sql($destination, q(SELECT incsync_alter_stream('g', '{"mask": null}')));
	run_stream($destination, 'g') for 1, 2;
	is_synced('people orders', 'without the mask again');
});

with_modes('a mask that comes in the middle of a pass', 'cursor', 'xmin', 'log', sub {
	make_people();
	add_stream('people', '"chunk_rows": 2');
	run_stream($destination, 'people', '"max_run_rows": 4');
	isnt(sql($destination, "SELECT resume_position FROM incsync.status"), '', 'the pass has a position');
	sql($destination, "SELECT incsync_alter_stream('people', '{$mask}')");
	unlike(sql($destination, 'TABLE dst.people; TABLE incsync.checkpoints; TABLE incsync.runs; TABLE incsync.status'), qr/$marker/, 'which goes, like the values');
	run_stream($destination, 'people');
	is(verify($destination, 'people'), '0|0|0|0', 'and the next run completes the copy');
});

with_modes_here('edits of the mask', 'cursor', sub {
	sql($source, "CREATE TABLE src.t (ip inet PRIMARY KEY, ssn text, old_mail text, f float4, c bigint); INSERT INTO src.t VALUES ('10.0.0.1', 's', 'm', 1e6, 1)");
	like(add_group('"mask": {"ssn": "null", "snn": "null"}'), qr/"snn" matches no column of group "g"/, 'a typing error is pointed out for a group');
	my $alter = sub { (try_sql($destination, "SELECT incsync_alter_stream('g', '$_[0]')"))[1] };
	my $rows  = sub { run_stream($destination, 'g'); sql($destination, 'SELECT ip FROM dst.t') };
	$rows->();
	sql($source, 'ALTER TABLE src.t RENAME ssn TO tax; ALTER TABLE src.t DROP old_mail');
	like($alter->('{"mask": {"ssn": "null", "*": "keep"}}'), qr/ERROR: .*"tax" has the place of masked column "ssn"/, 'another edit does not let a renamed column through');
	like($alter->('{"mask": {"tax": "null", "*_mail": "null"}}'), qr/WARNING: .*does not copy keep their values: old_mail/, 'what a rule cannot reach is named');
	like($alter->('{"mask": {"tax": "keep"}}'), qr/WARNING: .*no longer masks column "tax"/, 'and so is what it no longer hides');

	sql($destination, 'ALTER TABLE dst.t ALTER ip TYPE text, ALTER f TYPE text');
	my $hashed = '{"mask": {"ip, f": "hash"}}';
	$alter->($hashed);
	is($rows->(), hash_of('10.0.0.1'), 'a stored key is hashed like one that is read');
	is(sql($destination, 'SELECT f FROM dst.t'), hash_of(1000000), 'and a float like an integer');
	$alter->($_) for '{"mask": null}', $hashed;
	is($rows->(), hash_of('10.0.0.1'), 'two edits without a run leave one row');
	$alter->($_) for '{"mask": null}', '{"where": "c > 0"}';
	is($rows->(), '10.0.0.1/32', 'also where the second is of another option');
});

with_modes_here('rules', 'cursor', sub {
	sql($source, 'CREATE TABLE src.t (id int PRIMARY KEY, a text, b_mail text, "B_name" text, n numeric, m int, low text GENERATED ALWAYS AS (lower(a)) STORED, c bigint); INSERT INTO src.t VALUES (1, \'A\', \'b\', \'x\', 1.50, 1, DEFAULT, 1)');
	sql($destination, 'CREATE TABLE dst.t (id int PRIMARY KEY, a text NOT NULL, b_mail text, "B_name" varchar(9), n text, m int, low text, c bigint)');
	my $define = sub { (try_sql($destination, qq(SELECT incsync_create_stream('t', 'remote', 'src.t', 'dst.t', 'c', options => '{"if_exists": "update", "mask": $_[0]}'))))[1] };
	my %refused = (
		'{"a": "erase"}'                   => 'invalid rule for "a"',
		'["a"]'                            => 'Give a JSON object',
		'{"a.b.c.d": "null"}'              => 'invalid column pattern',
		'{"c": "hash"}'                    => 'which is the cursor',
		'{"id": "null"}'                   => 'part of the key',
		'{"a, low": "null"}'               => 'NOT NULL',
		'{"a": "hash"}'                    => 'generated from masked column "a"',
		'{"a": "hash", "*": "keep"}'       => 'generated from masked column "a"',
		'{"m": "hash"}'                    => 'of type integer.*TYPE text',
		'{"b_name": "hash"}'               => '64 characters',
		'{"m": {"constant": "many"}}'      => 'type refuses the value');
	like($define->($_), qr/ERROR: .*$refused{$_}/s, "$_ is refused") for sort keys %refused;
	like($define->('{"bmail": "null"}'), qr/WARNING: .*"bmail" matches no column.*nearest column is b_mail/s, 'a typing error is pointed out');
	$define->('{"*": "null", "id": "keep", "c": "keep", "a": {"constant": "?"}, "b_*": "keep", "b_m*": "hash", "other.*": "keep", "src.t.n": "hash", "n": "keep", "m": {"constant": 0}}');
	run_stream($destination, 't');
	is(sql($destination, 'TABLE dst.t'), join('|', 1, '?', hash_of('b'), 'x', hash_of('1.5'), 0, '', 1), 'the most specific wins');

	sql($destination, 'CREATE ROLE watcher LOGIN IN ROLE pg_monitor');
	is(sql($destination, 'SELECT count(*) FROM incsync.secrets', user => 'watcher'), 0, 'a monitor sees no secret');
	sql($destination, 'CREATE DATABASE restored');
	sql($destination, dump_of(), database => 'restored');
	sql($source,      "INSERT INTO src.t (id, b_mail, c) VALUES (2, 'b', 2)");
	is(sql($destination, "SELECT rows_inserted FROM incsync_run('t'); SELECT DISTINCT b_mail FROM dst.t", database => 'restored'), "1\n" . hash_of('b'), 'a restored database hashes alike');
});

done_testing();

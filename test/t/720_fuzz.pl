# Mutated input for the parsers: each gives a result or a user's error. FUZZ_SECONDS makes it long, and SEED varies it.
use strict;
use warnings;

use IncsyncTest ':all';
use Test::More;

my $node    = start_node('fuzz', 'wal_level = logical', 'fsync = off', 'log_min_messages = error');
my $seconds = $ENV{FUZZ_SECONDS} // 0;

sql($node, <<'END');
CREATE EXTENSION incsync;
CREATE TABLE t (id int PRIMARY KEY, c timestamptz, "Odd name" text); ALTER TABLE t REPLICA IDENTITY FULL;
CREATE PUBLICATION p FOR TABLE t; SELECT pg_create_logical_replication_slot('seeds', 'pgoutput');
INSERT INTO t VALUES (1, now(), 'é'), (2, NULL, ''); UPDATE t SET id = -id; DELETE FROM t; TRUNCATE t;
SELECT incsync_create_stream('s', source_table => 't', cursor_column => 'c');

-- Cuts a piece out, and puts in its place nothing, a piece of another seed, a telling byte or a repetition.
CREATE FUNCTION mutate(input bytea, other bytea, alphabet bytea) RETURNS bytea LANGUAGE sql AS $$
	SELECT overlay(input PLACING CASE (random() * 5)::int WHEN 0 THEN ''
			WHEN 1 THEN substr(other, 1 + (random() * length(other))::int, (random() * 16)::int)
			WHEN 2 THEN decode(repeat(encode(one, 'hex'), (random() ^ 4 * 400)::int), 'hex') ELSE one END
		FROM 1 + (random() * length(input))::int FOR (random() ^ 2 * 3)::int)
	FROM substr(alphabet, 1 + floor(random() * length(alphabet))::int, 1) one $$;

CREATE FUNCTION fuzz(call text, seeds bytea[], is_text boolean, seconds int, OUT accepted int, OUT refused int) LANGUAGE plpgsql AS $$
DECLARE
	deadline timestamptz = clock_timestamp() + seconds * interval '1 second';
	alphabet bytea = CASE WHEN is_text THEN convert_to(E'0123456789*/-,.:{}[]"''\\%#@?&=_ \t\nLWaz', 'UTF8') ELSE '\x000102107f80ff4b4e4f6e7475' END;
	input bytea;
BEGIN
	accepted = 0; refused = 0;
	WHILE accepted + refused < 1000 OR clock_timestamp() < deadline LOOP
		input = seeds[1 + floor(random() * cardinality(seeds))];
		FOR i IN 0 .. random() ^ 2 * 5 LOOP input = mutate(input, seeds[1 + floor(random() * cardinality(seeds))], alphabet); END LOOP;
		BEGIN
			EXECUTE call USING input;
			RAISE SQLSTATE 'ZZ000';
		EXCEPTION
			WHEN SQLSTATE 'ZZ000' THEN accepted = accepted + 1;
			WHEN internal_error OR insufficient_resources THEN RAISE 'input % gave %', input, SQLERRM;
			WHEN OTHERS THEN refused = refused + 1;
		END;
	END LOOP;
END $$;
END

my $text    = q{convert_from($1, 'UTF8')};
my %parsers = (
	cron => [ "SELECT incsync_next_runs($text, count => 2, options => '{\"timezone\": \"Europe/Paris\"}')", '*/5 1-3,7 * JAN-mar mon-fri', '0 5 1-7 * 0', '0 0 29 2 *', '@daily', '0 12 $ * *', '15 minutes' ],
	windows => [ "SELECT incsync_next_runs('1h', count => 2, options => jsonb_build_object('window_start', '22:00', 'window_stop', '6:30', 'window_days', $text))", 'mon-fri', 'sat, Sunday', '1,3' ],
	durations => [ "SELECT incsync_alter_stream('s', jsonb_build_object((ARRAY['timeout', 'chunk_rows', 'max_delete_fraction'])[1 + length(\$1) % 3], $text))", '30s', '1 year 2 mons 03:04:05', 'P1DT2H', '500,000', '25%' ],
	'path templates' => [ "SELECT incsync_create_stream('g', source_table => 'none.*', mode => 'full', destination => $text)",
		's3://bucket/a/{stream_schema}/{stream_table}/{part_year}/{part_month}/*.parquet', 'file:///x/{stream_table}/y={part_year}/{part_week}', 'mirror."A_{stream_table}"' ],
	'column lists' => [ "SELECT incsync_create_stream('n', source_table => 't', mode => 'full', options => jsonb_build_object('columns', $text))", 'id, c AS "A b", "Odd name"', '*, id as key', 'id,?' ],
	'Sling files' => [ "SELECT incsync_import_sling($text, true)", "source: LOCAL\ntarget: LOCAL\ndefaults: &d {mode: full-refresh, object: 'x.{stream_table}'}\nstreams:\n  public.t:\n    <<: *d\n    primary_key: [id]\n" ],
	'the log' => ['SELECT incsync.decode_log_message($1)']);

for my $name (sort keys %parsers)
{
	my ($call, @seeds) = @{ $parsers{$name} };
	my $seeds = @seeds ? 'ARRAY[' . join(', ', map { "convert_to(\$s\$$_\$s\$, 'UTF8')" } @seeds) . ']'
	  : "ARRAY(SELECT data FROM pg_logical_slot_peek_binary_changes('seeds', NULL, NULL, 'proto_version', '1', 'publication_names', 'p'))";
	my $counts = sql($node, "SET client_min_messages = error; SELECT FROM setseed(1.0 / @{[ $ENV{SEED} // 1 ]}); SELECT * FROM fuzz(\$c\$$call\$c\$, $seeds, @{[ @seeds ? 'true' : 'false' ]}, $seconds)");
	like($counts, qr/^[1-9]\d*\|[1-9]\d*$/m, "$name: some input is accepted, and the rest refused");
	diag "$name, accepted and refused: $counts" if $seconds;
}

done_testing();

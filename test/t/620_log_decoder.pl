# The decoder of pgoutput, against an encoder written from the protocol's documentation. SEED and MESSAGES vary it.
use strict;
use warnings;

use IncsyncTest ':all';
use JSON::PP;
use Test::More;

my $count = $ENV{MESSAGES} // 300;
my $node  = start_node('decoder');
my $json  = JSON::PP->new->canonical->latin1;
srand($ENV{SEED} // 1);

sub pick
{
	my (@choices) = @_;
	return $choices[ rand @choices ];
}

sub text
{
	return join '', map { pick('a', 'B', ' ', '"', '\\', "\n", "\xc3\xa9", 'n', 'u') } 1 .. rand 6;
}

# Returns its bytes, and what they mean.
sub row
{
	my ($name) = @_;
	my @kinds = map { pick(qw(n u t t t)) } 1 .. rand 6;
	my @values = map { $_ eq 't' ? text() : undef } @kinds;
	my $bytes = join '', pack('n', scalar @kinds), map { $kinds[$_] . (defined $values[$_] ? pack 'N/a*', $values[$_] : '') } 0 .. $#kinds;
	return ($bytes, $name => \@values, "${name}_unchanged" => [ map { "$_" } grep { $kinds[ $_ - 1 ] eq 'u' } 1 .. @kinds ]);
}

sub message
{
	my $kind = pick(qw(B C O Y R I U U D T));
	my ($high, $low, $table, $second) = (int rand 2**32, int rand 2**32, 1 + int rand 2**31, int rand 60);
	my %commit = (position => sprintf('%X/%X', $high, $low), committed_at => sprintf '2000-01-01 00:00:%02d+00', $second);
	my @columns = map { [ text(), int rand 2**32 ] } 0 .. rand 4;
	my @tables  = map { $table + $_ } 0 .. rand 3;
	my $tag     = pick('K', 'O', $kind eq 'U' ? '' : ());
	my ($old, %old) = $tag ? row($tag eq 'K' ? 'key' : 'old') : ('');
	my ($new, %new) = row('new');
	my ($bytes, %meaning) = @{
		{
			B => [ pack('NNq>N', $high, $low, $second * 1e6, $table), %commit ],
			C => [ pack('CQ>NNq>', 0, 1, $high, $low, $second * 1e6), %commit ],
			O => [ pack 'Q>Z*',  $low,   text() ],
			Y => [ pack 'NZ*Z*', $table, text(), text() ],
			R => [ pack('NZ*Z*an(CZ*Nl>)*', $table, text(), text(), 'd', scalar @columns, map { (1, @$_, -1) } @columns), tables => ["$table"], columns => [ map { "@$_" } @columns ] ],
			I => [ pack('N', $table) . "N$new",          tables => ["$table"], %new ],
			U => [ pack('N', $table) . "$tag${old}N$new", tables => ["$table"], %old, %new ],
			D => [ pack('N', $table) . "$tag$old",        tables => ["$table"], %old ],
			T => [ pack('NCN*', scalar @tables, 0, @tables), tables => [ map { "$_" } @tables ] ],
		}->{$kind}
	};
	return sprintf "('\\x%s', \$j\$%s\$j\$)", unpack('H*', $kind . $bytes), $json->encode({ kind => $kind, %meaning });
}

sql($node, "CREATE EXTENSION incsync; CREATE TABLE messages (bytes bytea, meaning jsonb); INSERT INTO messages VALUES @{[ join ', ', map { message() } 1 .. $count ]};
	CREATE FUNCTION outcome(bytes bytea) RETURNS text LANGUAGE plpgsql AS
		'BEGIN PERFORM incsync.decode_log_message(bytes); RETURN ''decoded''; EXCEPTION WHEN OTHERS THEN RETURN SQLSTATE; END'");

is(sql($node, 'SELECT meaning, decoded FROM messages, incsync.decode_log_message(bytes) decoded WHERE decoded IS DISTINCT FROM meaning LIMIT 3'), '', 'each message means what was encoded');
is(sql($node, 'SELECT DISTINCT outcome(substr(bytes, 1, n)) FROM messages, generate_series(0, length(bytes) - 1) n'), '08P01', 'each truncation of one is an error');
is(sql($node, "SELECT DISTINCT outcome(bytes || '\\x00') FROM messages"), '08P01', 'and so is a byte more');
is(sql($node, 'SELECT DISTINCT outcome(set_byte(bytes, n, v)) FROM messages, generate_series(0, length(bytes) - 1) n, unnest(ARRAY[0, 1, 116, 127, 128, 255]) v ORDER BY 1'),
	"08P01\n22021\n22P05\ndecoded", 'a wrong byte gives another message, or an error of protocol or encoding');

done_testing();

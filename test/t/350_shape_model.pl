# Seeded random changes through every combination of cursor kind, write mode, deletes,
# filter, transform and tag, each compared with a model kept here.
use strict;
use warnings;

use IncsyncTest ':all';
use List::Util qw(uniq);
use Test::More;

my $seed   = $ENV{SEED}   // 1;
my $rounds = $ENV{ROUNDS} // 4;
srand $seed;
note "seed $seed";
my ($src, $dst) = start_pair('fsync = off', 'max_locks_per_transaction = 512');

sub pick
{
	my (@choices) = @_;
	return $choices[ rand @choices ];
}

# Both nodes have the same tables. The one without a key has each row with an even id twice.
sql($_, "CREATE TABLE keyed (id int PRIMARY KEY, v int, n int NOT NULL, at timestamptz NOT NULL, secret text DEFAULT 'x');
	CREATE TABLE keyless (LIKE keyed INCLUDING DEFAULTS)") for $src, $dst;
sql($dst, "CREATE SCHEMA dst; CREATE TABLE labels AS SELECT v, v * 100 AS label FROM generate_series(0, 3) v");

my %cursors = (number => "cursor_column => 'n'", time => "cursor_column => 'at'", xmin => "cursor_column => 'xmin'", full => "mode => 'full'");

# Each has its SQL, and what it makes of a row's v: nothing if the row is left out.
my @transforms = (
	[ 'SELECT id, v + 10 AS v, n, at FROM source',                             sub { $_[0] + 10 } ],
	[ 'SELECT id::text AS id, v, n, at FROM source WHERE v <> 2',              sub { $_[0] == 2 ? () : $_[0] } ],
	[ 'SELECT s.id, l.label AS v, n, at FROM source s JOIN labels l USING (v)', sub { $_[0] > 3 ? () : $_[0] * 100 } ],
	[ 'SELECT id + 0 AS id, v, n, at FROM source',                             sub { $_[0] } ]);

sub reason_to_refuse
{
	my ($case) = @_;
	my $deletes = $case->{deletes} ne 'ignore';
	return qr/cannot apply deletes to snapshots/  if $deletes && $case->{write} eq 'append' && $case->{cursor} eq 'full';
	return qr/needs an upsert_key/                if $case->{table} eq 'keyless' && $case->{write} ne 'append';
	return qr/cannot apply deletes without a key/ if $case->{table} eq 'keyless' && $deletes;
	return;
}

# Tagged streams with the same kind of destination share it.
sub definition
{
	my ($case) = @_;
	my @options   = ("'write_mode', '$case->{write}'", "'deletes', '$case->{deletes}'");
	my @arguments = ("'$case->{name}'", pick("'remote'", 'NULL'), "destination => '$case->{destination}'", $cursors{ $case->{cursor} });
	my $query     = $case->{filter} && pick('', '', ' AND {incremental_where_cond}', ' ');

	push @arguments, $query ? "query => 'SELECT id, v, n, at FROM $case->{table} WHERE v <> 1$query'" : "source_table => '$case->{table}'";
	push @options,   pick("'exclude_columns', 'secret'", "'columns', 'id, v, n, at'") unless $query;
	push @options,   "'where', 'v <> 1'"                                if $case->{filter} && !$query;
	push @options,   "'source_tag', '$case->{name}'"                    if $case->{tag};
	push @arguments, "transform => '$transforms[$case->{transform}][0]'" if defined $case->{transform};
	push @arguments, 'lookback => ' . pick(1, 3)                        if $case->{cursor} =~ /number|time/ && rand() < 0.5;
	return 'SELECT incsync_create_stream(' . join(', ', @arguments, 'options => jsonb_build_object(' . join(', ', @options) . ')') . ");\n";
}

my @cases = ({});
for my $axis ([ cursor => sort keys %cursors ], [ table => qw(keyed keyless) ], [ write => qw(merge append scd2) ],
	[ deletes => qw(ignore hard soft) ], [ filter => 0, 1 ], [ transformed => 0, 1 ], [ tag => 0, 1 ])
{
	my ($name, @values) = @$axis;
	my @combined;
	for my $case (@cases) { push @combined, { %$case, $name => $_ } for @values }
	@cases = @combined;
}
for my $number (0 .. $#cases)
{
	my $case = $cases[$number];
	$case->{transform} = int rand @transforms if $case->{transformed};
	$case->{name}      = join '_', "s$number", @$case{qw(cursor table write deletes)};
	$case->{kind} =
	    $case->{write} ne 'append' ? $case->{write}
	  : $case->{cursor} eq 'full'  ? 'snapshots'
	  : $case->{table} eq 'keyed'  ? 'versions'
	  :                              'rows';
	$case->{destination} = $case->{tag} ? join '_', 'dst.shared', $case->{kind}, $case->{transform} // 'plain' : "dst.$case->{name}";
}

my @refused = grep { reason_to_refuse($_) } @cases;
@cases = grep { !reason_to_refuse($_) } @cases;
my (undef, $errors) = try_sql($dst, join('', map { definition($_) } @refused), on_error_stop => 0);
my @errors = $errors =~ /ERROR: +(.*)/g;
is(scalar @errors, scalar @refused, scalar(@refused) . ' combinations make no sense');
is(join(', ', map { $refused[$_]{name} } grep { $errors[$_] !~ reason_to_refuse($refused[$_]) } 0 .. $#errors), '', 'and each is refused with its reason');
sql($dst, join '', map { definition($_) } @cases);

my ($clock, %source) = (0);

# Many rows share a cursor value, and so may two versions of one row.
sub change_source
{
	my $changes = '';
	for (0 .. 7 + rand 8)
	{
		my ($id, $v) = (1 + int rand 12, int rand 5);
		$clock++ if rand() < 0.25;
		$changes .= "DELETE FROM keyless WHERE id = $id;";
		if (rand() < 0.2)
		{
			delete $source{$id};
			$changes .= "DELETE FROM keyed WHERE id = $id;";
			next;
		}
		$source{$id} = [ $v, $clock ];
		my $row = "($id, $v, $clock, to_timestamp($clock))";
		$changes .= "INSERT INTO keyed VALUES $row ON CONFLICT (id) DO UPDATE SET v = excluded.v, n = excluded.n, at = excluded.at;";
		$changes .= "INSERT INTO keyless VALUES $row" . ($id % 2 ? ';' : ", $row;");
	}
	sql($_, $changes) for $src, $dst;
}

# "id|v|n" by id.
sub visible_rows
{
	my ($case) = @_;
	my %rows;
	for my $id (keys %source)
	{
		my ($v, $n) = @{ $source{$id} };
		next if $case->{filter} && $v == 1;
		$rows{$id} = "$id|$_|$n" for defined $case->{transform} ? $transforms[ $case->{transform} ][1]->($v) : $v;
	}
	return %rows;
}

sub copies_of
{
	my ($case, $id) = @_;
	return $case->{table} eq 'keyless' && $id % 2 == 0 ? 2 : 1;
}

# The versions of each id, as [row, op]. A delete has the row that it ends.
sub model_keyed_run
{
	my ($case, $action) = @_;
	my %rows    = visible_rows($case);
	my $history = $case->{history} //= {};
	my $new     = $case->{has_run} && $action ne 'reset' ? 'c' : 'r';

	for my $id (uniq(keys %rows, keys %$history))
	{
		my ($current) = map { $_->[1] eq 'd' ? () : $_->[0] } $history->{$id} ? $history->{$id}[-1] : ();
		if ($rows{$id} && $rows{$id} ne ($current // ''))
		{
			push @{ $history->{$id} }, [ $rows{$id}, $current ? 'u' : $new ];
		}
		elsif (!$rows{$id} && $current && ($case->{deletes} ne 'ignore' || $action eq 'overwrite'))
		{
			push @{ $history->{$id} }, [ $current, 'd' ];
		}
	}
}

# A row is new if the last run did not see it or, when all is read again, if it was never stored.
sub model_keyless_run
{
	my ($case, $action) = @_;
	my %rows  = visible_rows($case);
	my %known = map { $_ => 1 } $action ? @{ $case->{stored} // [] } : values %{ $case->{seen} // {} };

	$case->{snapshots}++ if %rows;
	for my $id (keys %rows)
	{
		my $row = $case->{kind} eq 'snapshots' ? "$rows{$id}|$case->{snapshots}" : $rows{$id};
		push @{ $case->{stored} }, ($row) x copies_of($case, $id) if $case->{kind} eq 'snapshots' || !$known{$row};
	}
	$case->{seen} = \%rows;
}

sub expected_of_key
{
	my ($case, @versions) = @_;
	my $is_soft = $case->{deletes} eq 'soft';

	return map { "$versions[$_][0]|$versions[$_][1]|$_" } 0 .. $#versions if $case->{kind} eq 'versions';
	if ($case->{kind} eq 'scd2')
	{
		my %ending = (u => 'replaced', d => 'deleted', '' => 'current');
		return map { "$versions[$_][0]|" . $ending{ $_ < $#versions ? $versions[ $_ + 1 ][1] : '' } } grep { $versions[$_][1] ne 'd' } 0 .. $#versions;
	}
	return $versions[-1][1] ne 'd' ? "$versions[-1][0]|f" : $is_soft ? "$versions[-1][0]|t" : ();
}

sub stored_rows_query
{
	my ($case) = @_;
	my %details = (
		merge     => $case->{deletes} eq 'soft' ? ', _incsync_deleted_at IS NOT NULL' : ', false',
		versions  => ', _incsync_op, rank() OVER (PARTITION BY id ORDER BY _incsync_seq) - 1',
		rows      => '',
		snapshots => ', dense_rank() OVER (ORDER BY _incsync_synced_at)',
		scd2      => ", CASE WHEN _incsync_valid_to IS NULL THEN 'current' WHEN _incsync_valid_to <= _incsync_valid_from THEN 'empty'
			WHEN _incsync_valid_to = lead(_incsync_valid_from) OVER w THEN 'replaced'
			WHEN _incsync_valid_to > lead(_incsync_valid_from) OVER w THEN 'overlaps' ELSE 'deleted' END");
	return "SELECT '$case->{name}', id, v, n$details{$case->{kind}} FROM $case->{destination}"
	  . ($case->{tag} ? " WHERE _incsync_source = '$case->{name}'" : '')
	  . ($case->{kind} eq 'scd2' ? " WINDOW w AS (PARTITION BY id ORDER BY _incsync_valid_from);\n" : ";\n");
}

# In random chunks, and often in two runs.
sub run_script
{
	my ($case, $action) = @_;
	my $options = sprintf '{"chunk_rows": %d, "max_run_rows": %s}', pick(2, 3, 100), pick('null', 'null', 4);
	my $script  = ($action eq 'reset' ? "SELECT incsync_reset('$case->{name}');" : '')
	  . "SELECT incsync_run('$case->{name}', @{[ $action eq 'overwrite' ? 'true' : 'false' ]}, '$options');
		SELECT incsync_run(stream) FROM incsync.checkpoints WHERE stream = '$case->{name}' AND pass_started_at IS NOT NULL;\n";
	return rand() < 0.8 ? "BEGIN; $script COMMIT;" : $script;
}

for my $round (1 .. $rounds)
{
	my ($script, %stored, %expected) = ('');
	change_source();
	for my $case (@cases)
	{
		my $action = pick(('') x 8, 'reset', 'overwrite');
		$script .= run_script($case, $action);
		$case->{kind} =~ /rows|snapshots/ ? model_keyless_run($case, $action) : model_keyed_run($case, $action);
		$case->{has_run} = 1;
		my @rows = $case->{history} ? map { expected_of_key($case, @$_) } values %{ $case->{history} } : @{ $case->{stored} // [] };
		$expected{ $case->{name} } = join ' ', sort @rows if @rows;
	}
	sql($dst, $script);

	push @{ $stored{ $_->[0] } }, $_->[1] for map { [ split /\|/, $_, 2 ] } split /\n/, sql($dst, join '', map { stored_rows_query($_) } @cases);
	is_deeply({ map { $_ => join ' ', sort @{ $stored{$_} } } keys %stored }, \%expected, "round $round: " . @cases . ' streams equal their models');
}

is(sql($dst, "SELECT name, v FROM incsync.streams, incsync_verify(name) v
	WHERE missing + different > 0 OR (extra > 0 AND options->>'deletes' <> 'ignore')"), '', 'verify agrees');
is(sql($dst, "SELECT count(*) FROM information_schema.columns WHERE table_schema = 'dst' AND column_name = 'secret'"), 0, 'no destination has the excluded column');

done_testing();

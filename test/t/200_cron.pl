# Cron times agree with a minute-by-minute search that shares no code with them. SEED varies the cases.
use strict;
use warnings;

use IncsyncTest ':all';
use Test::More;

my $seed = $ENV{SEED} // 1;
my $node = start_node('cron');
srand $seed;

# Each minute of some weeks in which clocks change, as each zone shows it, and whether that reading is
# new. A jump forward has a row for each skipped reading too, at the moment of the jump.
sql($node, "CREATE EXTENSION incsync;
	CREATE TABLE spans (span int, zone text, start timestamptz); INSERT INTO spans VALUES
		(0, 'UTC', '2024-02-20'), (1, 'America/New_York', '2025-02-26'), (2, 'Europe/Berlin', '2025-10-20'),
		(3, 'Australia/Lord_Howe', '2025-03-27'), (4, 'America/Santiago', '2025-08-28'), (5, 'Asia/Kathmandu', '2099-12-25');
	CREATE TABLE minutes AS SELECT span, moment, reading, reading = shown AS is_shown, reading > highest AS is_new,
		extract(minute FROM reading)::int AS minute, extract(hour FROM reading)::int AS hour, extract(day FROM reading)::int AS day,
		extract(month FROM reading)::int AS month, extract(dow FROM reading)::int AS weekday, extract(day FROM reading + '1 day') = 1 AS is_last
	FROM (SELECT span, moment, moment AT TIME ZONE zone AS shown, max(moment AT TIME ZONE zone)
			OVER (PARTITION BY span ORDER BY moment ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS highest
		FROM spans, generate_series(start, start + '336 hours', '1 minute') moment) m,
		generate_series(least(highest + '1 minute', shown), shown, '1 minute') reading WHERE highest IS NOT NULL");

my @month_names   = (undef, qw(jan FEB mar april may jun jul aug Sep oct nov dec));
my @weekday_names = qw(sun mon tue wednesday thu FRI sat);

# Returns its text, and the values that it allows.
sub random_item
{
	my ($low, $high, $names) = @_;
	my $from  = $low + int rand($high - $low + 1);
	my $to    = $from + int rand($high - $from + 1);
	my $step  = 1 + int rand 7;
	my $spell = sub { $names && rand() < 0.5 && $names->[ $_[0] ] || $_[0] };
	my $kind  = int rand 5;
	return ('*', $low .. $high) if $kind == 0;
	return ("*/$step", grep { ($_ - $low) % $step == 0 } $low .. $high) if $kind == 1;
	return ($spell->($from), $from) if $kind == 2;
	return ($spell->($from) . '-' . $spell->($to), $from .. $to) if $kind == 3;
	return ("$from-$to/$step", grep { ($_ - $from) % $step == 0 } $from .. $to);
}

# Returns its text, and SQL for it.
sub random_field
{
	my ($column, $share_of_stars, @range) = @_;
	return ('*', 'true') if rand() < $share_of_stars;
	my @items = map { [ random_item(@range) ] } 0 .. rand 3;
	my $text  = join ',', map { shift @$_ } @items;
	my $sql   = "$column IN (" . join(',', map { $column eq 'weekday' ? $_ % 7 : $_ } map { @$_ } @items) . ')';
	return $column eq 'day' && rand() < 0.3 ? ("$text,\$", "($sql OR is_last)") : ($text, $sql);
}

sub random_case
{
	my ($minute,  $by_minute)  = random_field('minute',  0.05, 0, 59);
	my ($hour,    $by_hour)    = random_field('hour',    0.2,  0, 23);
	my ($day,     $by_day)     = random_field('day',     0.5,  1, 31);
	my ($month,   $by_month)   = random_field('month',   0.7,  1, 12, \@month_names);
	my ($weekday, $by_weekday) = random_field('weekday', 0.5,  0, 7,  \@weekday_names);
	($hour, $by_hour) = ("0-2,$hour", "(hour <= 2 OR $by_hour)") if rand() < 0.4;

	my $either = "$day $weekday" =~ /(^| )\*/ ? 'AND'      : 'OR';
	my $counts = "$minute $hour" =~ /(^| )\*/ ? 'is_shown' : 'is_new';
	return ("$minute $hour $day $month $weekday", "$by_minute AND $by_hour AND $by_month AND ($by_day $either $by_weekday) AND $counts");
}

my $script = "CREATE FUNCTION first_runs(cron text, span int, total int) RETURNS timestamptz[] LANGUAGE plpgsql AS \$\$ BEGIN
	RETURN ARRAY(SELECT t FROM spans s, incsync_next_runs(cron, start, total, jsonb_build_object('timezone', zone)) t
		WHERE s.span = first_runs.span AND t <= start + '336 hours');
	EXCEPTION WHEN invalid_parameter_value THEN IF SQLERRM LIKE '%never fire' THEN RETURN '{}'; END IF; RAISE; END \$\$;
	CREATE INDEX ON minutes (span); ANALYZE; SET timezone = 'Pacific/Chatham'; SET jit = off;\n";
my $cases = $ENV{CASES} // 150;
for my $case (1 .. $cases)
{
	my ($cron, $condition) = random_case();
	my $span = $case % 6;
	$script .= "SELECT '$cron', $span, cardinality(times), times = first_runs('$cron', $span, cardinality(times) + 1)
		FROM (SELECT ARRAY(SELECT DISTINCT moment FROM minutes WHERE span = $span AND $condition ORDER BY 1) AS times) t;\n";
}
my @results = split /\n/, sql($node, $script);
is(join("\n", grep { !/\|t$/ } @results), '', "$cases random expressions (seed $seed)");
cmp_ok(scalar(grep { !/\|0\|t$/ } @results), '>', $cases / 2, 'most of which fire in their weeks');

done_testing();

# Seeded random changes, chunk sizes and pauses, compared with a model kept here.
use strict;
use warnings;

use IncsyncTest ':all';
use Test::More;

my $seed = $ENV{SEED} // 1;
srand $seed;
note "seed $seed";
my ($source, $dst) = start_pair();
my $natural = natural_collation($source);

sub pick
{
	my (@choices) = @_;
	return $choices[ rand @choices ];
}

sub random_case
{
	my ($src, $from, $keyed, $partitioned) = @_;
	my $columns = "a text COLLATE $natural, b int, c int, v int";
	sql($src, "CREATE TABLE src.t ($columns" . ($keyed ? ', PRIMARY KEY (a, b))' : ')'));
	sql($dst, 'CREATE TABLE dst.t (v int, c bigint, b int, a text, PRIMARY KEY (b, a))'
		  . ($partitioned ? ' PARTITION BY LIST (b); CREATE TABLE dst.rest PARTITION OF dst.t DEFAULT' : ''));
	create_stream($dst, $from, 't');

	my ($clock, %model) = (0);
	for my $step (1 .. 12)
	{
		my $changes = '';
		for (0 .. rand 15)
		{
			my ($a_key, $b_key, $value) = (pick(qw(a B _ é Z)), int rand 6, int rand 3);

			# Many rows share a cursor value. Two versions of one key never do.
			$clock++ if rand() < 0.3 || ($model{"$a_key|$b_key"} // '') =~ /^$clock\|/;
			$model{"$a_key|$b_key"} = "$clock|$value";
			$changes .= "INSERT INTO src.t VALUES ('$a_key', $b_key, $clock, $value)"
			  . ($keyed ? " ON CONFLICT (a, b) DO UPDATE SET c = $clock, v = $value;" : ';');
		}
		sql($src, $changes);

		my $options = sprintf '{"chunk_rows": %d, "max_run_rows": %s}', 1 + rand 8, pick('null', 3, 9);
		sql($dst, pick('', '', '', "SELECT incsync_reset('t');") . pick('%s', 'BEGIN; %s; COMMIT', 'BEGIN; %s; ROLLBACK')
			  =~ s/%s/SELECT incsync_run('t', options => '$options')/r);
	}

	# One run to end the unfinished pass, and one for what came after its bound.
	run_stream($dst, 't') for 1 .. 2;
	is_deeply([ sort split /\n/, sql($dst, 'SELECT a, b, c, v FROM dst.t') ],
		[ sort map { "$_|$model{$_}" } keys %model ], 'the destination equals the model');
}

for my $keyed (0, 1)
{
	for my $partitioned (0, 1)
	{
		with_sources("keyed $keyed, partitioned $partitioned", sub { random_case(@_, $keyed, $partitioned) });
	}
}

done_testing();

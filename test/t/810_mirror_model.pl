# After random migrations a mirror has the source's schema and rows. SEED and ROUNDS make other runs.
# SOURCE_BINDIR has the programs of an older PostgreSQL for the source.
use strict;
use warnings;

use IncsyncTest ':all';
use LogTest    qw(start_log_pair);
use Migrations qw(follow_random_migrations);
use MirrorTest ':all';
use Test::More;

use_programs('source', $ENV{SOURCE_BINDIR});
my ($src, $dst) = mirror_between(start_log_pair());
my $seed = $ENV{SEED} // 17;

for my $case ([ 'xmin', 'false' ], [ 'log', 'true' ])
{
	my ($mode, $consistent) = @$case;
	($mode eq 'log' ? \&mirror_case_anywhere : \&mirror_case)->("random migrations ($mode, seed $seed)" => sub {
		srand $seed++;
		load_every_kind();
		create_mirror(mode => $mode, options => { trust_source => 'true', consistent => $consistent });
		follow_random_migrations($src, $dst);
	});
}

done_testing();

# The examples of the manual run as they stand, and end with the output that it shows.
use strict;
use warnings;

use IncsyncTest ':all';
use PostgreSQL::Test::Utils;
use Test::More;

my $node   = start_node('docs');
my $folder = PostgreSQL::Test::Utils::tempdir_short();

for my $page (qw(shaping history files dynamic))
{
	my $text = slurp_file("docs/$page.md") =~ s{file:///srv}{file://$folder}gr;
	sql($node, "CREATE DATABASE $page");
	sql($node, 'CREATE EXTENSION incsync', database => $page);
	while ($text =~ /^```sql\n(.*?)^```\n(?:```text\n(.*?)^```\n)?/msg)
	{
		my ($example, $shown) = ($1, $2);
		my $output = sql($node, "\\pset format aligned\n\\pset tuples_only off\n\\pset footer off\n$example", database => $page);
		next unless defined $shown;
		my $final = (split /\n\n/, $output)[-1] =~ s/ *$//mgr =~ s/\n*\z/\n/r;
		is($final, $shown, "$page: " . (split /\n/, $example)[-1]);
	}
}

done_testing();

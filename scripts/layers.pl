#!/usr/bin/env perl
# Fails on an include that points up or sideways in src/layers, and on a folder that is not listed there.
use strict;
use warnings;

use Cwd            qw(abs_path);
use File::Basename qw(dirname);
use File::Find     qw(find);
use File::Spec;

sub lines_of
{
	my ($path) = @_;
	open my $file, '<', $path or die "$path: $!\n";
	my @lines = <$file>;
	close $file;
	return @lines;
}

chdir($ARGV[0] // 'src') or die "$!\n";

# The files of the top folder load the library, and are above all.
my %depth = ('.' => 0);
my $depth = 0;
for my $layer (grep { !/^#/ } lines_of('layers'))
{
	$depth++;
	$depth{$_} = $depth for glob $layer;
}

my @problems;

sub check_file
{
	my ($path) = @_;
	my $folder = dirname($path);
	return push @problems, "$path: folder $folder is not in the list of layers" unless defined $depth{$folder};

	for my $name (map { /^\s*#\s*include\s*["<](.*?)[">]/ } lines_of($path))
	{
		my ($header) = grep { -f } "$folder/$name", $name or next;
		my $other    = dirname(File::Spec->abs2rel(abs_path($header)));
		push @problems, "$path: $name is not in a lower layer" if $other ne $folder && ($depth{$other} // 0) <= $depth{$folder};
	}
	return;
}

find({ no_chdir => 1, wanted => sub { check_file(s{^\./}{}r) if /\.[ch]$/ } }, '.');
print {*STDERR} "$_\n" for sort @problems;
exit(@problems ? 1 : 0);

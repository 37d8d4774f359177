# A bar chart of seconds, as SVG.
package Chart;

use strict;
use warnings;

use List::Util qw(max);

my ($label_width, $bar_width, $line_height) = (260, 400, 20);

sub text
{
	my ($x, $y, $text, $attributes) = @_;
	return sprintf qq{<text x="%d" y="%d" %s>%s</text>\n}, $x, $y, $attributes // '', $text;
}

# Each panel is a title, and pairs of a name and its seconds. The bars of incsync stand out.
sub svg
{
	my (@panels) = @_;
	my ($body, $y) = ('', 4);
	for my $panel (@panels)
	{
		my ($title, @bars) = @$panel;
		my $longest = max map { $_->[1] } @bars;
		$body .= text(10, $y += $line_height, $title, 'font-weight="bold"');
		for my $bar (sort { $a->[1] <=> $b->[1] } @bars)
		{
			my ($name, $seconds) = @$bar;
			my $width = $bar_width * $seconds / $longest;
			$body .= text($label_width - 8, $y += $line_height, $name, 'text-anchor="end"');
			$body .= sprintf qq{<rect x="%d" y="%d" width="%.0f" height="14" fill="%s"/>\n}, $label_width, $y - 12, $width, $name =~ /^incsync/ ? '#336791' : '#b0b7bd';
			$body .= text($label_width + $width + 6, $y, sprintf '%.1f s', $seconds);
		}
		$y += $line_height / 2;
	}
	return sprintf qq{<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">\n<rect width="100%%" height="100%%" fill="white"/>\n%s</svg>\n},
	  $label_width + $bar_width + 70, $y, $body;
}

1;

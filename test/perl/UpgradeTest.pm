# Servers that run a released version of incsync, installing another over it, and comparing the outcome.
package UpgradeTest;

use strict;
use warnings;

use Exporter 'import';
use File::Basename qw(basename dirname);
use File::Copy     qw(copy);
use IPC::Run       qw(run);
use IncsyncTest    qw(sql);
use PostgreSQL::Test::Cluster;

our @EXPORT_OK   = qw(start_node_in installed_files install_like dump_of extension_objects);
our %EXPORT_TAGS = (all => \@EXPORT_OK);

# Like start_node, with the programs and extensions of another installation.
sub start_node_in
{
	my ($bindir, $name, @settings) = @_;
	my $node = PostgreSQL::Test::Cluster->new($name, install_path => dirname($bindir));
	$node->init(extra => [qw(--encoding=UTF8 --locale=C)]);
	$node->append_conf('postgresql.conf', join "\n", "timezone = 'UTC'", 'log_statement = none', 'autovacuum = off', 'max_connections = 40', @settings);
	$node->start;
	return $node;
}

# The library, the control file and the scripts, but for those of the versions that other tests make up.
sub installed_files
{
	my ($node) = @_;
	my ($libraries, $shared) = map { sql($node, "SELECT setting FROM pg_config WHERE name = '$_'") } qw(PKGLIBDIR SHAREDIR);
	return ("$libraries/incsync.so", "$shared/extension/incsync.control", glob "$shared/extension/incsync--[0-9]*.sql");
}

# Replaces the incsync of a node's installation with that of another's, as a package manager would:
# the old files go, and a process that has loaded the old library keeps it.
sub install_like
{
	my ($node, $model) = @_;
	my @old = installed_files($node);
	my @new = installed_files($model);
	die 'both nodes have the same installation' if $old[0] eq $new[0];
	unlink or die "could not remove $_: $!" for @old;
	for my $file (@new)
	{
		my $target = dirname($old[ $file =~ /\.so$/ ? 0 : 1 ]) . '/' . basename($file);
		copy($file, $target) or die "could not copy $file: $!";
	}
}

# The output of pg_dump, without its random key.
sub dump_of
{
	my ($node, $database, @options) = @_;
	my ($dump, $messages);
	run([ 'pg_dump', @options, $node->connstr($database) ], '<', \undef, '>', \$dump, '2>', \$messages) or die "pg_dump: $messages";
	return $dump =~ s/^\\(un)?restrict .*//mgr;
}

# The extension's members, what a dump takes of them, and their definitions, grants and comments.
# pg_dump prints those only once the extension has let go of them, so this ruins the database.
sub extension_objects
{
	my ($node, $database) = @_;
	my $members = "FROM pg_depend WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'incsync')";
	return sql($node, "SELECT pg_describe_object(classid, objid, objsubid) $members ORDER BY 1;
		SELECT t::regclass::text, filter FROM pg_extension, unnest(extconfig, extcondition) c (t, filter) ORDER BY 1;
		DELETE $members; DELETE FROM pg_init_privs", database => $database)
	  . dump_of($node, $database, '--schema-only');
}

1;

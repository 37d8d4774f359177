# TPC-H. The variable TPCH names a folder with load.sql, the data of scale factor 0.01, and queries.sql.
package Tpch;

use strict;
use warnings;

use Exporter 'import';

our @EXPORT_OK = qw(load_script enlarging_statements tpch_queries order_changes other_changes);

sub text_of
{
	my ($name) = @_;
	open my $file, '<', "$ENV{TPCH}/$name" or die "$ENV{TPCH}/$name: $!\n";
	local $/ = undef;
	my $text = <$file>;
	close $file;
	return $text;
}

# For psql.
sub load_script { return "\\cd '$ENV{TPCH}'\n" . text_of('load.sql') }

sub tpch_queries { return text_of('queries.sql') =~ /^-- Q\d+\n(.*);$/mg }

# Copies of the rows with shifted keys. Their amounts differ by cents, so that few rows tie at a LIMIT.
sub enlarging_statements
{
	my ($copies) = @_;
	my %shifted = (
		(map { $_ => "$_ + 60000 * copy" } qw(o_orderkey l_orderkey)),
		(map { $_ => "$_ + 2000 * copy" } qw(p_partkey ps_partkey l_partkey)),
		(map { $_ => "$_ + 1500 * copy" } qw(c_custkey o_custkey)),
		(map { $_ => "$_ + 100 * copy" } qw(s_suppkey ps_suppkey l_suppkey)),
		(map { $_ => "$_ + copy / 100.0" } qw(s_acctbal c_acctbal o_totalprice l_extendedprice)),
		(map { $_ => "$_ || '.' || copy" } qw(s_name c_name)));
	my @statements;
	my $load = text_of('load.sql');
	for my $table (qw(supplier part partsupp customer orders lineitem))
	{
		my ($definition) = $load =~ /create table $table \((.*?)\);/s;
		my @columns = map { $shifted{$_} // $_ } $definition =~ /\b([a-z]+_[a-z]+) [a-z]/g;
		my ($key) = $definition =~ /primary key \((.*?)\)/ ? $1 : $definition =~ /^(\w+)/;
		push @statements, "ALTER TABLE $table RENAME TO small", "CREATE TABLE $table (LIKE small)",
		  "INSERT INTO $table SELECT l.* FROM generate_series(0, $copies - 1) copy, LATERAL (SELECT @{[ join ', ', @columns ]} FROM small OFFSET 0) l",
		  'DROP TABLE small', "ALTER TABLE $table ADD PRIMARY KEY ($key)";
	}
	return @statements, $load =~ /^(create index .*);/mg, 'VACUUM ANALYZE';
}

# To that fraction of the orders and their line items: a third each are new, deleted and updated.
sub order_changes
{
	my ($fraction, $seed) = @_;
	return "CREATE TEMP TABLE chosen AS SELECT o_orderkey AS key, row_number() OVER () % 3 AS kind, (SELECT max(o_orderkey) FROM orders) + row_number() OVER () AS new_key
			FROM orders TABLESAMPLE BERNOULLI (100 * $fraction) REPEATABLE ($seed)", 'ANALYZE chosen',
	  "INSERT INTO orders SELECT new_key, o_custkey, o_orderstatus, o_totalprice + 3 + $seed, o_orderdate + 9, o_orderpriority, o_clerk, o_shippriority, o_comment
			FROM orders JOIN chosen ON key = o_orderkey AND kind = 0",
	  "INSERT INTO lineitem SELECT new_key, l_partkey, l_suppkey, l_linenumber, l_quantity, l_extendedprice + 3 + $seed, l_discount, l_tax, l_returnflag, l_linestatus,
			l_shipdate + 9, l_commitdate + 9, l_receiptdate + 9, l_shipinstruct, l_shipmode, l_comment FROM lineitem JOIN chosen ON key = l_orderkey AND kind = 0",
	  (map { "DELETE FROM $_->[0] USING chosen WHERE key = $_->[1] AND kind = 1" } [qw(orders o_orderkey)], [qw(lineitem l_orderkey)]),
	  "UPDATE orders SET o_totalprice = o_totalprice * 1.1, o_orderdate = o_orderdate + 1, o_orderstatus = translate(o_orderstatus, 'OF', 'FO') FROM chosen WHERE key = o_orderkey AND kind = 2",
	  'UPDATE lineitem SET l_quantity = l_quantity + 4, l_extendedprice = l_extendedprice * 1.1, l_receiptdate = l_receiptdate + 5 FROM chosen WHERE key = l_orderkey AND kind = 2',
	  'DROP TABLE chosen';
}

# By table.
sub other_changes
{
	my ($seed) = @_;
	my $some = sub { "hashint8extended($_[0], $seed) % $_[1] = 0" };
	return (
		region   => "UPDATE region SET r_name = (SELECT r_name FROM region r WHERE r.r_regionkey = (region.r_regionkey + 1) % 5)",
		nation   => "UPDATE nation SET n_regionkey = (n_regionkey + 1) % 5 WHERE @{[ $some->('n_nationkey', 4) ]}",
		supplier => "UPDATE supplier SET s_nationkey = (ARRAY[2, 3, 6, 7, 20])[1 + (s_suppkey + $seed) % 5], s_acctbal = s_acctbal + 1, s_comment = CASE WHEN s_suppkey % 2 = 0 THEN 'Customer Complaints' END WHERE @{[ $some->('s_suppkey', 9) ]}",
		part     => "UPDATE part SET (p_size, p_brand, p_container, p_name) = (5 + p_partkey % 4 / 2 * 10, 'Brand#23', 'MED BOX', 'forest green'), p_type = CASE WHEN p_partkey % 2 = 0 THEN 'PROMO BRASS' ELSE 'ECONOMY ANODIZED STEEL' END WHERE @{[ $some->('p_partkey', 30) ]}",
		partsupp => "UPDATE partsupp SET ps_supplycost = ps_supplycost / 2, ps_availqty = ps_availqty / 3 WHERE @{[ $some->('ps_partkey + ps_suppkey', 40) ]}; DELETE FROM partsupp WHERE @{[ $some->('ps_partkey * ps_suppkey', 300) ]}",
		lineitem => "UPDATE lineitem SET l_returnflag = 'R', l_discount = 0.01, l_quantity = CASE WHEN l_linenumber = 1 THEN 310 ELSE 10 END, l_shipmode = 'AIR', l_shipinstruct = 'DELIVER IN PERSON' WHERE @{[ $some->('l_orderkey', 50) ]}",
		customer => "UPDATE customer SET c_acctbal = c_acctbal * 1.5 + 1, c_mktsegment = 'BUILDING', c_nationkey = (c_nationkey + 1) % 25 WHERE @{[ $some->('c_custkey', 15) ]}");
}

1;

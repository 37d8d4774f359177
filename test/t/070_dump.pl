# State survives dump and restore, and never binds to the wrong object.
use strict;
use warnings;

use IncsyncTest ':all';
use PostgreSQL::Test::Utils;
use Test::More;

my ($src, $old) = start_pair();
sql($src, 'CREATE SCHEMA src; CREATE TABLE src.t (id int PRIMARY KEY, c int); INSERT INTO src.t SELECT n, n FROM generate_series(1, 10) n');
sql($old, "SELECT incsync_create_stream(name, 'remote', 'src.t', 'dst.' || name, 'c') FROM unnest('{done,midway,dropped,excluded}'::text[]) name;
	CREATE ROLE alice LOGIN; CREATE ROLE gone LOGIN; GRANT USAGE ON SCHEMA incsync TO alice, gone;
	CREATE TABLE original (id int PRIMARY KEY, c int); CREATE TABLE copy (LIKE original INCLUDING ALL); GRANT ALL ON original, copy TO PUBLIC;
	SELECT incsync_create_stream(name, NULL, 'original', 'copy', 'c', options => jsonb_build_object('owner', name)) FROM unnest('{alice,gone}'::text[]) name");
run_stream($old, 'done');
run_stream($old, 'midway', '"max_run_rows": 4');
sql($old, 'ALTER TABLE dst.midway RENAME TO "Renamed"; CREATE TABLE dst.midway (LIKE dst."Renamed" INCLUDING ALL);
	DROP TABLE dst.dropped; CREATE TABLE dst.dropped (LIKE dst.done INCLUDING ALL);
	DROP OWNED BY gone; DROP ROLE gone; CREATE ROLE gone SUPERUSER LOGIN');

my $state = 'SELECT c FROM incsync.checkpoints c ORDER BY stream; SELECT r FROM incsync.runs r ORDER BY run_id;
	SELECT name, id, owner, options FROM incsync.streams ORDER BY 1';
my $dump = PostgreSQL::Test::Utils::tempdir() . '/dump';
command_ok([ qw(pg_dump -Fc -T dst.excluded -f), $dump, $old->connstr('postgres') ], 'dump');

is(sql($old, "SELECT count(*) FROM pg_constraint WHERE contype = 'f' AND connamespace = 'incsync'::regnamespace"),
	0, 'no table depends on the order of a parallel restore');

my $new = start_node('restored');
sql($new, 'CREATE ROLE gone SUPERUSER LOGIN; CREATE ROLE alice LOGIN');
command_ok([ qw(pg_restore --exit-on-error -j 2 -d), $new->connstr('postgres'), $dump ], 'restore');
is(sql($new, $state), sql($old, $state), 'streams, checkpoints and run records survive');

is(sql($new, "SELECT run_id, rows_read, rows_inserted FROM incsync_run('midway')"), '3|6|6', 'a first copy resumes, and run ids go on');
same_rows($src, 'src.t', $new, 'dst."Renamed"', 'into its renamed destination');
is(run_counts($new, 'done'), '1|0|0|1', 'a finished stream reads from its checkpoint');
is(sql($new, "SELECT status FROM incsync_run('alice')", user => 'alice'), 'succeeded', 'owners and grants survive');
is(sql($new, "SELECT incsync_create_stream('next', 'remote', 'src.t', cursor_column => 'c'); SELECT id FROM incsync.streams WHERE name = 'next'"), "\n7", 'stream ids go on');

for my $node ($old, $new)
{
	run_fails($node, 'dropped', qr/destination dst.dropped of stream "dropped" was dropped/, 'a namesake of a dropped destination is not written');
	run_fails($node, 'gone', qr/owner of stream "gone" no longer exists/, 'nor does a namesake of a dropped owner lend its rights');
}
is(sql($new, 'SELECT count(*) FROM (TABLE dst.dropped UNION ALL TABLE dst.midway) t'), 0, 'the namesakes stay empty');

my ($repair) = (try_sql($new, "SELECT incsync_run('excluded')"))[1] =~ /HINT: .* run: (.*)/;
sql($new, $repair);
run_stream($new, 'excluded');
same_rows($src, 'src.t', $new, 'dst.excluded', "a destination left out of the dump comes back by the error's hint");

done_testing();

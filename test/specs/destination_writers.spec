# A run waits for other writers of the rows that it changes, and for no others.

setup
{
	SET client_min_messages = warning;
	CREATE TABLE original (id int PRIMARY KEY, version int, note text);
	INSERT INTO original VALUES (1, 1, 'same'), (2, 1, 'old');
	DO $$ BEGIN
		PERFORM incsync_create_stream('copy', NULL, 'original', cursor_column => 'version');
		PERFORM incsync_run('copy');
	END $$;
	UPDATE original SET version = 2, note = 'new' WHERE id = 2;
	INSERT INTO original VALUES (3, 2, 'added');
}

teardown
{
	DO $$ BEGIN PERFORM incsync_drop_stream('copy'); END $$;
	DROP TABLE original, copy;
}

session earlier
step store_later { INSERT INTO copy VALUES (4, 1, 'stored'); }

session writer
setup { BEGIN; }
step lock_unchanged { SELECT id FROM copy WHERE id = 1 FOR UPDATE; }
step update_changed { UPDATE copy SET note = 'mine' WHERE id = 2; }
step delete_changed { DELETE FROM copy WHERE id = 2; }
step insert_added { INSERT INTO copy VALUES (3, 9, 'mine'); }
step insert_later { INSERT INTO copy VALUES (4, 9, 'mine'); }
step update_later { UPDATE copy SET note = 'mine' WHERE id = 4; }
step commit { COMMIT; }
step rollback { ROLLBACK; }

# In its own transaction, because the tester cannot see that a worker waits.
session runner
setup { SET client_min_messages = warning; BEGIN; }
step add_later { INSERT INTO original VALUES (4, 2, 'later'); }
step run { SELECT rows_inserted + rows_updated AS written FROM incsync_run('copy'); }
step differences { (TABLE original EXCEPT ALL TABLE copy) UNION ALL (TABLE copy EXCEPT ALL TABLE original); }
teardown { COMMIT; }

permutation lock_unchanged run commit differences
permutation update_changed run commit differences
permutation delete_changed run commit differences
permutation insert_added run commit differences
permutation insert_added run rollback differences

# The run takes no later key before the one that it waits for.
permutation add_later insert_added run insert_later commit differences
permutation add_later store_later insert_added run update_later commit differences

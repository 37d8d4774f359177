/*
 * The snapshot under which a background process runs, and which it lets go of while it waits.
 *
 * SPI and the executor need an active snapshot, so each of a worker's transactions has one.  No
 * statement reads by it, but it would keep vacuum from the whole database for as long as the worker
 * waits for a lock or a source.  So a wait gives it up, and takes another afterwards.  In a user's
 * session the snapshot is the calling statement's, and these functions do nothing.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "common/snapshot.h"

static Snapshot spare = NULL; /* while nothing depends on it */
static bool is_let_go = false;

/* For the whole transaction, so that no subtransaction's abort takes it along. */
void
snapshot_take(void)
{
	PushActiveSnapshotWithLevel(GetTransactionSnapshot(), 1);
	spare = GetActiveSnapshot();
	is_let_go = false;
}

/* Until the transaction ends.  Rows that are on their way may point into TOAST tables. */
void
snapshot_keep(void)
{
	Assert(!is_let_go);
	spare = NULL;
}

/* A transaction that has written holds vacuum back in any case. */
void
snapshot_let_go(void)
{
	if (!ActiveSnapshotSet() || GetActiveSnapshot() != spare ||
		TransactionIdIsValid(GetTopTransactionIdIfAny()))
		return;
	PopActiveSnapshot();
	InvalidateCatalogSnapshot();
	spare = NULL;
	is_let_go = true;
}

/* After a wait, and wherever its error is caught. */
void
snapshot_take_again(void)
{
	if (is_let_go)
		snapshot_take();
}

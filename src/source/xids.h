/*
 * Which of a source's transactions had ended at some moment, and SQL that picks rows by that.
 */
#ifndef INCSYNC_SOURCE_XIDS_H
#define INCSYNC_SOURCE_XIDS_H

#include "source/reader.h"

/* Ages are meaningful up to 2^31, and are counted from a point that lags a little. */
#define LARGEST_XID_DISTANCE UINT64CONST(1500000000)

/* Ids have 64 bits.  Zero is none, and as a lower bound lets every row through. */
typedef struct XidSnapshot
{
	uint64 oldest;	 /* all below it had ended */
	uint64 next;	 /* none from it on had */
	List *running;	 /* those between, as text */
	uint64 own;		 /* that of the run's own transaction, which may write more */
	bool of_standby; /* which does not list those that are running */
} XidSnapshot;

extern char *xid_to_text(uint64 xid);
extern uint64 xid_from_text(const char *text);
extern void xids_parse(XidSnapshot *snapshot, const char *text);
extern uint64 xids_widen(const XidSnapshot *snapshot, uint32 xid);
extern bool xids_have_ended(const XidSnapshot *snapshot, const List *xids);
extern void xids_await_end(Reader *reader, const List *xids);
extern uint64 xids_first_unseen(const XidSnapshot *snapshot);
extern uint64 xids_lowest_ended(const XidSnapshot *before, const XidSnapshot *now);

extern char *xids_written_since(const Reader *reader, uint64 xid);
extern char *xids_written_after(const Reader *reader, const XidSnapshot *snapshot);

#endif

/*
 * The table incsync.checkpoints.
 */
#ifndef INCSYNC_CHECKPOINTS_H
#define INCSYNC_CHECKPOINTS_H

#include "catalog/streams.h"

/*
 * One sweep over a cursor range, in chunks.  It may span several runs, and keeps
 * its bounds throughout.  Values are in the source's fixed text form.
 */
typedef struct Pass
{
	char *from;			   /* NULL in a first copy */
	char *to;			   /* NULL if the source has no row to read */
	char *next_checkpoint; /* NULL if no value qualifies */
	char *order;		   /* describes the columns of position */
	List *position;		   /* last row delivered; NIL before the first chunk */
	bool into_empty;	   /* no row of the pass has met a stored one */
	int64 rows;
	char *started_at;
} Pass;

typedef struct Checkpoint
{
	char *value; /* NULL until a first copy has ended */
	char *cursor_type;
	Pass *pass; /* NULL unless one is unfinished */
} Checkpoint;

extern Checkpoint *checkpoint_load(const Stream *stream);
extern void checkpoint_save_unfinished(const Stream *stream, const Checkpoint *checkpoint);
extern void checkpoint_save_finished(const Stream *stream, const Checkpoint *checkpoint);
extern void checkpoint_reset(const Stream *stream, const char *value, const char *cursor_type);

#endif

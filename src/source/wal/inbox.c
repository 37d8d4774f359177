/*
 * The messages of a source's log that are waiting for one of its readers.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "source/wal/inbox.h"

typedef struct Piece
{
	int file;
	off_t offset;
	int length;
} Piece;

/* Each has its length before it. */
void
inbox_add(Inbox *inbox, Overflow *overflow, const char *data, int length)
{
	if (inbox->newest.data == NULL)
	{
		MemoryContext context = MemoryContextSwitchTo(overflow->memory);

		initStringInfo(&inbox->newest);
		MemoryContextSwitchTo(context);
	}
	appendBinaryStringInfoNT(&inbox->newest, (const char *) &length, sizeof(length));
	appendBinaryStringInfoNT(&inbox->newest, data, length);
}

static void
close_file(void *argument)
{
	Overflow *overflow = argument;

	BufFileClose(overflow->file);
	overflow->file = NULL;
	overflow->end_file = 0;
	overflow->end_offset = 0;
}

static void
seek(const Overflow *overflow, int file, off_t offset)
{
	if (BufFileSeek(overflow->file, file, offset, SEEK_SET) != 0)
		ereport(ERROR, (errcode_for_file_access(),
						errmsg("could not seek in a temporary file of logged changes")));
}

/* The file outlasts commits. */
void
inbox_spill(Inbox *inbox, Overflow *overflow)
{
	MemoryContext context;
	Piece *piece;

	if (inbox->newest.len == 0)
		return;
	context = MemoryContextSwitchTo(overflow->memory);
	if (overflow->file == NULL)
	{
		overflow->file = BufFileCreateTemp(true);
		overflow->on_reset = (MemoryContextCallback){close_file, overflow};
		MemoryContextRegisterResetCallback(overflow->memory, &overflow->on_reset);
	}

	piece = palloc(sizeof(Piece));
	*piece = (Piece){overflow->end_file, overflow->end_offset, inbox->newest.len};
	inbox->pieces = lappend(inbox->pieces, piece);
	seek(overflow, piece->file, piece->offset);
	BufFileWrite(overflow->file, inbox->newest.data, inbox->newest.len);
	BufFileTell(overflow->file, &overflow->end_file, &overflow->end_offset);
	pfree(inbox->newest.data);
	inbox->newest = (StringInfoData){0};
	MemoryContextSwitchTo(context);
}

/* Returns false if none is left. */
static bool
take_next_piece(Inbox *inbox, const Overflow *overflow)
{
	const Piece *piece = inbox->next_piece < list_length(inbox->pieces)
							 ? list_nth(inbox->pieces, inbox->next_piece++)
							 : NULL;

	if (inbox->reading.data != NULL)
		pfree(inbox->reading.data);
	if (piece == NULL)
	{
		inbox->reading = inbox->newest;
		inbox->newest = (StringInfoData){0};
		return inbox->reading.len > 0;
	}

	inbox->reading =
		(StringInfoData){MemoryContextAlloc(overflow->memory, piece->length), piece->length};
	seek(overflow, piece->file, piece->offset);
	if (BufFileRead(overflow->file, inbox->reading.data, piece->length) != piece->length)
		ereport(ERROR, (errcode_for_file_access(),
						errmsg("could not read a temporary file of logged changes")));
	return true;
}

bool
inbox_next(Inbox *inbox, Overflow *overflow, int encoding, LogMessage *message)
{
	StringInfo reading = &inbox->reading;
	int length;

	if (reading->cursor == reading->len && !take_next_piece(inbox, overflow))
		return false;
	memcpy(&length, reading->data + reading->cursor, sizeof(length));
	*message = pgoutput_decode(reading->data + reading->cursor + sizeof(length), length, encoding);
	reading->cursor += (int) sizeof(length) + length;
	return true;
}

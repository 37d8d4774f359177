/*
 * Making a sink's events out of logged changes, through the stream's filter and transform.
 */
#ifndef INCSYNC_CAPTURE_LOG_TRANSLATE_H
#define INCSYNC_CAPTURE_LOG_TRANSLATE_H

#include "run/event.h"
#include "run/methods.h"
#include "run/plan.h"
#include "source/wal/refetch.h"

/* Changes are written once they take about this much memory. */
#define BUFFER_BYTES ((Size) 4 * 1024 * 1024)

typedef struct TranslationRequest
{
	const StreamPlan *plan;
	const LogSetup *setup;
	const List *logged_columns;
	EventSink *sink;
	XLogRecPtr ahead_until; /* as in SlotRecord */
	bool reads_rows_again;	/* from the source, in place of their logged values */
	RowFocus *focus;
	bool *has_guessed;		/* set once a value from the source may be newer than its change */
	Quarantine *quarantine; /* NULL unless the changes are to be sifted */
} TranslationRequest;

typedef struct Translator Translator;

extern Translator *translator_create(const TranslationRequest *request);
extern Change *translator_read(const Translator *translator, const LogMessage *message,
							   LoggedTransaction transaction, bool key_may_move_unseen);
extern bool translator_must_find_values(const Translator *translator, const Change *change);
extern void translator_write(Translator *translator, List *changes);

#endif

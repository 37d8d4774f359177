/*
 * What translate.c and complete.c share.
 */
#ifndef INCSYNC_CAPTURE_LOG_TRANSLATOR_H
#define INCSYNC_CAPTURE_LOG_TRANSLATOR_H

#include "capture/log/translate.h"
#include "source/wal/input.h"

struct Translator
{
	TranslationRequest request;
	LogLayout *layout;
	const RowShape *read_shape;
	ValueInput *inputs;		/* for that */
	ValueInput *key_inputs; /* for the sink's shape, to read a delete that has only its key */
	bool is_keyed;
	bool merges;
	bool may_filter;
	bool needs_old_rows;
	bool keys_may_repeat;
	bool trusts_sink; /* to have the unchanged values */
	MemoryContext event_memory;

	/* For sift.c. */
	List *finding; /* the fields of the quarantine's key; NIL unless it sifts */
};

/* In translate.c. It changes them. */
extern void write_changes_as_events(const Translator *translator, List *changes);

/* In sift.c. */
extern void choose_finding_fields(Translator *translator);
extern void sift_changes(Translator *translator, const List *changes);

/* In complete.c. */
extern bool change_moves_key(const Translator *translator, const Change *change);
extern void fetch_values(const Translator *translator, const List *changes);
extern List *complete_from_source(const Translator *translator, const List *logged);
extern int64 *measure_values_to_fetch(const Translator *translator, const List *changes);

#endif

/*
 * Reading only some columns and rows of a source.
 */
#ifndef INCSYNC_SOURCE_SELECTION_H
#define INCSYNC_SOURCE_SELECTION_H

#include "common/options.h"
#include "source/table.h"

extern SourceTable *source_select(Reader *reader, SourceTable *table, const Options *options);
extern List *selection_exclusions(const SourceTable *table);
extern void selection_require_exclusions_hold(const SourceTable *table, const List *exclusions);
extern const char *selection_masked_as(const SourceTable *table, const SourceColumn *column,
									   const List *exclusions);
extern List *selection_forget(const List *exclusions, bool masks);
extern void report_unmasked_by_rename(const SourceColumn *column, const char *former_name);

#endif

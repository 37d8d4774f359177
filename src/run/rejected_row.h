/*
 * A rejected row as JSON.
 */
#ifndef INCSYNC_RUN_REJECTED_ROW_H
#define INCSYNC_RUN_REJECTED_ROW_H

#include "source/table.h"

/* An object of the SourceColumns with their printed values, which it masks. It leaves out large
 * ones. */
extern char *rejected_row_json(const List *columns, const List *values);

#endif

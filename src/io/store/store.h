/*
 * The interface of a place that keeps files.
 */
#ifndef INCSYNC_IO_STORE_STORE_H
#define INCSYNC_IO_STORE_STORE_H

#include "common/bytes.h"
#include "io/store/location.h"
#include "io/store/spool.h"

typedef struct ListedFile
{
	char *name;
	int64 bytes;
} ListedFile;

/*
 * A folder is below the location's root; it is empty or ends in a slash.  Names that begin with
 * a dot or an underscore are passed over, as readers do.
 */
typedef struct Store Store;
struct Store
{
	/* The ListedFiles in a folder whose names begin with prefix. */
	List *(*list)(Store *store, const char *folder, const char *prefix);

	/* The ListedFiles at any depth, named by their paths.  It may stop after most. */
	List *(*list_tree)(Store *store, int most);

	/* A reader sees the old file or the new one, and never a part. */
	void (*put)(Store *store, const char *folder, const char *name, const SpooledFile *file);

	/* The same, unless the name is taken.  Of two that try at once, only one gets true. */
	bool (*put_new)(Store *store, const char *folder, const char *name, Bytes content);

	/* Appends the file to the spool.  Returns false if there is none. */
	bool (*get)(Store *store, const char *folder, const char *name, Spool *spool);

	/* What interrupted puts may have left out of sight, of the files whose names begin so. */
	void (*discard_unfinished)(Store *store, const char *folder, const char *name);

	/* It need not exist. */
	void (*remove)(Store *store, const char *folder, const char *name);

	/* Make the changes to a folder durable.  If it is empty, it goes. */
	void (*settle)(Store *store, const char *folder);

	const Location *location;
};

/* As the current user.  It lasts as long as the current memory context. */
extern Store *local_store_open(const Location *location);

static inline bool
is_hidden_name(const char *name)
{
	return name[0] == '.' || name[0] == '_';
}

#endif

/*
 * The table incsync.transforms.
 */
#ifndef INCSYNC_CATALOG_TRANSFORMS_H
#define INCSYNC_CATALOG_TRANSFORMS_H

#define NEWEST_REVISION PG_INT32_MIN

typedef struct Revision
{
	int32 number; /* 0 until it is saved */
	char *sql;
	char *search_path;
	char *time_zone;
} Revision;

extern Revision *revision_of_session(const char *sql);
extern bool revisions_are_alike(const Revision *a, const Revision *b);
extern Revision *revision_load(const char *stream, int32 number);
extern void revision_insert(const char *stream, Revision *revision);
extern void revision_note_published(const char *stream, const Revision *revision);

#endif

/*
 * Small JSON documents whose leaves are all text, for saved state.
 */
#ifndef INCSYNC_COMMON_DOCUMENT_H
#define INCSYNC_COMMON_DOCUMENT_H

#include "common/list.h"

typedef struct JsonbContainer Document;

/* Writing: each returns JSON.  An object is a list of members. */
extern char *document_text_member(const char *key, const char *text);
extern char *document_json_member(const char *key, const char *json);
extern char *document_texts_member(const char *key, const List *texts);
extern char *document_objects_member(const char *key, const List *objects);
extern char *document_object(const List *members);

/* Reading: an absent member is NULL, zero or an empty list. */
extern Document *document_parse(const char *json);
extern char *document_text(Document *object, const char *key);
extern uint64 document_number(Document *object, const char *key);
extern List *document_texts(Document *object, const char *key);
extern List *document_objects(Document *object, const char *key);
extern List *document_keys(Document *object);
extern bool document_is_null(Document *object, const char *key);

/* For documents of others, which also have numbers and nested objects. */
extern int64 document_integer(Document *object, const char *key, int64 otherwise);
extern Document *document_object_member(Document *object, const char *key);
extern char *document_member_json(Document *object, const char *key);
extern char *document_json(Document *object);
extern char *document_integer_member(const char *key, int64 number);

#endif

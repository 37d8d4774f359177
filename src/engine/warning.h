/*
 * Something that a run reports and records, and that does not stop it.
 */
#ifndef INCSYNC_WARNING_H
#define INCSYNC_WARNING_H

typedef struct Warning
{
	char *message;
	const char *hint; /* may be NULL */
} Warning;

static inline Warning *
make_warning(char *message, const char *hint)
{
	Warning *warning = palloc(sizeof(Warning));

	*warning = (Warning){message, hint};
	return warning;
}

#endif

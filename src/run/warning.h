/*
 * Something that a run reports and records, and that does not stop it.
 */
#ifndef INCSYNC_RUN_WARNING_H
#define INCSYNC_RUN_WARNING_H

typedef struct Warning
{
	char *message;
	const char *hint; /* may be NULL */
	bool is_routine;  /* only a NOTICE */
} Warning;

static inline Warning *
make_warning(char *message, const char *hint)
{
	Warning *warning = palloc(sizeof(Warning));

	*warning = (Warning){message, hint};
	return warning;
}

static inline Warning *
make_routine_warning(char *message)
{
	Warning *warning = make_warning(message, NULL);

	warning->is_routine = true;
	return warning;
}

#endif

/*
 * Catching the error of a piece of work, and undoing that work.
 */
#ifndef INCSYNC_COMMON_ERROR_H
#define INCSYNC_COMMON_ERROR_H

/* Where PostgreSQL refuses a query because row_security is off, and what to do about it. */
#define ROW_SECURITY_FUNCTION "check_enable_rls"
#define ROW_SECURITY_HINT \
	"Give the reading role BYPASSRLS, or set the stream's option row_security to true to " \
	"accept the rows that the policies let through."

extern ErrorData *catch_error(void (*work)(void *), void *argument);
extern bool error_raised_by(const ErrorData *error, const char *function);
extern char *error_summary(const ErrorData *error);

#endif

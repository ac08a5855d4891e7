/* The lines of the report, and the seeded choices. */
#include "calls.h"

#include <stdarg.h>

FILE *report;
static uint64_t state;

void give_up(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: failed: %s (errno: %m)\n", file, line, condition);
	exit(1);
}

void seed(uint64_t value)
{
	state = value;
}

unsigned draw(unsigned bound)
{
	state = state * 6364136223846793005 + 1442695040888963407;
	return (state >> 33) % bound;
}

void probe(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	fputc('\n', report);
	vfprintf(report, format, arguments);
	va_end(arguments);
	fprintf(report, " =>");
	/* After a crash, the last line names the probe. */
	fflush(report);
	errno = 0;
}

void field(const char *name, long long value)
{
	fprintf(report, " %s=%lld", name, value);
}

void word(const char *name, const char *value)
{
	fprintf(report, " %s=%s", name, value);
}

static void errno_word(const char *prefix, int number)
{
	fprintf(report, " result=%s%s", prefix, number ? strerrorname_np(number) ?: "?" : "errno-unset");
}

bool made(const void *object)
{
	if (object)
		word("result", "ok");
	else
		errno_word("", errno);
	return object;
}

bool returned(long status)
{
	if (!status)
		word("result", "ok");
	else if (status == -1)
		word("result", "-1");
	else
		errno_word(status < 0 ? "-" : "", labs(status));
	return !status;
}

bool returned_or_errno(long status)
{
	if (status != -1)
		return returned(status);
	errno_word("-1,", errno);
	return false;
}

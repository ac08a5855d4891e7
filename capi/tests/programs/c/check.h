#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                              \
	do {                                                                          \
		if (!(condition)) {                                                   \
			printf("line %d: %s (errno: %m)\n", __LINE__, #condition);    \
			exit(1);                                                      \
		}                                                                     \
	} while (0)

#define FAILS(call, expected) CHECK((call) == -1 && errno == (expected))

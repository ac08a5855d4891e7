/* What mlx5_ifc.h expects of the kernel's other headers. */
#include <linux/stddef.h>
typedef unsigned char u8;
#define BIT(n) (1UL << (n))
#define BIT_ULL(n) (1ULL << (n))
#define DECLARE_FLEX_ARRAY __DECLARE_FLEX_ARRAY

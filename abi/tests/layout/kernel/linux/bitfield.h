/* What a kernel driver's format headers expect of the kernel. */
#include <stdint.h>
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
#define BIT(n) (1ull << (n))
#define GENMASK(high, low) (BIT((high) + 1) - BIT(low))

// Extensions written in Rust, such as safetensors, need this function of Windows 10, which Wine 8 lacks.
#include <stddef.h>

unsigned char SystemFunction036(void* bytes, unsigned long count);

// The entry point, which spares building the C library.
int DllMainCRTStartup(void) { return 1; }

__declspec(dllexport) int ProcessPrng(void* bytes, size_t count) {
  return SystemFunction036(bytes, (unsigned long)count);
}

// Rust's standard library imports ProcessPrng, which Wine 8 lacks.

unsigned char SystemFunction036(void *, unsigned long);

__declspec(dllexport) int ProcessPrng(void *to, unsigned long long size) {
    return SystemFunction036(to, size);
}

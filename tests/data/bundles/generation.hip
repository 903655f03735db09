// Stores the generation of the chip that it was built for.
extern "C" __attribute__((global)) void test(int* out) {
#ifdef __GFX12__
    *out = 12;
#else
    *out = 11;
#endif
}

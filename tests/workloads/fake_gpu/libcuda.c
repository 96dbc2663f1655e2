/* Loaded as libcuda.so.1, so that the real cuda-python calls the functions in conftest.py. */
void *(*find_function)(const char *name, int version);

int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *status)
{
    *function = find_function(name, version);
    return 0;
}

// Wine has no virtual disks. This lists the one that a test names in the environment.

#include <windows.h>

__declspec(dllexport) DWORD GetAllAttachedVirtualDiskPhysicalPaths(ULONG *size, WCHAR *paths) {
    ZeroMemory(paths, *size);
    GetEnvironmentVariableW(L"PODHOLD_TEST_ATTACHED_DISK", paths, *size / sizeof(WCHAR) - 1);
    return ERROR_SUCCESS;
}

# The part of check_targets.sh that builds for Windows, and runs under Wine.

# Wine 8 lacks the DLL from which Rust's standard library gets random bytes.
prepare_wine() {
    [[ -d $WINEPREFIX ]] || wineboot --init
    local dll=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
    [[ -f $dll ]] || x86_64-w64-mingw32-gcc -shared -x c -o "$dll" - -ladvapi32 <<'C'
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T count) { return RtlGenRandom(bytes, count); }
C
}

# Builds the C example on the static library, and all of them on the DLL, and runs each.
run_examples_on_windows() {
    local built=$1 examples=crates/nervure-c/examples
    local strict=(-Wall -Wextra -Wpedantic -Werror -I crates/nervure-c/include)
    local shared=(-DNERVURE_SHARED -static "$built/libnervure_c.dll.a")
    x86_64-w64-mingw32-gcc -std=c99 "${strict[@]}" $examples/balance.c -o "$built/balance-static.exe" \
        "$built/libnervure_c.a" -Wl,--gc-sections -lntdll -luserenv -lws2_32
    x86_64-w64-mingw32-gcc -std=c99 "${strict[@]}" $examples/balance.c -o "$built/balance.exe" "${shared[@]}"
    for example in crowd jobs; do
        # Only this form of the compiler has std::thread.
        x86_64-w64-mingw32-g++-posix -std=c++17 "${strict[@]}" $examples/$example.cpp \
            -o "$built/$example.exe" "${shared[@]}"
    done
    for example in balance-static balance crowd jobs; do
        wine "$built/$example.exe"
    done
}

windows() (
    local target=x86_64-pc-windows-gnu folder
    folder=$(realpath -m "${CARGO_TARGET_DIR:-target}")
    export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=wine
    # Debug information is slow to link.
    export CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0
    # Without the overrides, Wine offers to download .NET and a browser.
    export WINEPREFIX=$folder/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml='

    cross $target build --workspace --lib --tests --examples
    prepare_wine
    run_examples_on_windows "$folder/$target/debug"
    cross $target test --workspace --tests --no-fail-fast
)

# Shared by the scripts that build for other targets.

is_installed() {
    [[ -d $(rustc --print sysroot)/lib/rustlib/$1 ]]
}

# cross TARGET COMMAND [ARGUMENT...] runs Cargo for a target. If rustup hasn't installed that, it builds
# the standard library from the source in RUST_SOURCE, or from the rust-src component.
cross() {
    local target=$1 command=$2
    shift 2
    if is_installed "$target"; then
        cargo "$command" --target "$target" "$@"
    else
        env RUSTC_BOOTSTRAP=1 ${RUST_SOURCE:+"__CARGO_TESTS_ONLY_SRC_ROOT=$RUST_SOURCE"} \
            cargo "$command" --target "$target" -Zbuild-std=std,panic_abort "$@"
    fi
}

"""Says what a token's roles let it do."""

GRANTS = {
    "read": {"read", "fetch"},
    "submit": {"read", "fetch", "submit", "upload"},
    # A program reaches native code unchecked.
    "program": {"read", "fetch", "submit", "upload", "program"},
    "worker": {"fetch", "upload", "work"},
}

"""`oprig toolchain`: adding, listing and removing toolchains."""

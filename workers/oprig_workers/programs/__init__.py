"""Reading a `.pte`, and executing it an instruction at a time."""

"""Each front end loads one kind of model, compiles it, and gives its reference."""

"""Why a simulator stopped, typed by who has to act."""


class SimulatorError(Exception):
    """A simulator gave no outputs."""


class Unsupported(SimulatorError):
    """The program may be right, but it uses something that we do not model."""


class Fault(SimulatorError):
    """The program is wrong: it breaks the specification, or would fault on hardware."""


class Corrupt(Fault):
    """The bytes are not a well-formed program."""

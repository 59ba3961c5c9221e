"""These errors say why a simulator stopped, typed by who has to act."""


class SimulatorError(Exception):
    """A simulator gave no outputs."""


class Unsupported(SimulatorError):
    """The program may be right, but it uses something that we do not model."""


class Fault(SimulatorError):
    """The program is wrong: it breaks the specification, or would fault on hardware."""


class Corrupt(Fault):
    """The bytes are not a well-formed program."""


class MemoryFault(Fault):
    """The program uses memory that is not its own, or that nothing wrote. No board notices."""


class Exhausted(SimulatorError):
    """The program needs more memory than the board has."""


class TimedOut(SimulatorError):
    """The program was still running when its time was up."""


class Broken(SimulatorError):
    """A tool is missing or does not work. This says nothing about the program."""


class BadFirmware(Broken):
    """The file cannot be firmware for this board."""

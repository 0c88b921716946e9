"""The library's statuses, as exceptions. Each message names the cause."""


class Error(RuntimeError):
    """Whatever instep refuses, or fails at."""


class ArgumentError(Error, ValueError):
    """A bad argument, option or environment variable."""


class OrderError(Error):
    """A good call at the wrong time."""


class UnsupportedError(Error, NotImplementedError):
    """Something that instep does not do."""


class UnavailableError(Error):
    """A driver, library or device is missing or taken."""


class OutOfMemoryError(Error):
    """The host or the device is out of memory."""


class FileError(Error):
    """A file is missing or damaged."""


class MismatchError(Error):
    """Ranks disagree with each other, the launcher or a checkpoint."""


class NotFiniteError(Error):
    """NaNs or infinities: in a matrix, or in too many steps in a row."""


class DeviceError(Error):
    """The device or its compiler failed. Nothing more works on it."""


class TransportError(Error):
    """MPI or NCCL failed. The job cannot go on."""


class DeadlineError(Error):
    """Another rank did not answer in time. The job cannot go on."""


class NumericalError(Error):
    """A matrix does not suit the method, or that did not converge."""


BY_STATUS: dict[int, type[Error]] = {
    1: ArgumentError,
    2: OrderError,
    3: UnsupportedError,
    4: UnavailableError,
    5: OutOfMemoryError,
    6: FileError,
    7: MismatchError,
    8: NotFiniteError,
    9: DeviceError,
    10: TransportError,
    11: DeadlineError,
    12: NumericalError,
}

"""How a job leaves the worker without having failed or succeeded."""


class Waiting(BaseException):
    """Unwinds the layers of a job that waits. It is no `Exception`, so that no layer takes it for a failure."""

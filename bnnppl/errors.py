"""The errors that bnnppl raises on purpose. Each message names the cause and, where there is one, the remedy."""


class ModelError(ValueError):
    """The model cannot be fitted, or used, as it is written."""


class DataError(ValueError):
    """The data is malformed or does not suit the model."""


class InferenceError(RuntimeError):
    """A fit blew up."""

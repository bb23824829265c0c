"""The error for a file that is not a usable model."""


class ModelError(ValueError):
    """The bytes are not a model, or the model contradicts itself."""


def damaged(detail: str) -> ModelError:
    return ModelError(f"the model is damaged or cut short: {detail}. Download or convert it again.")

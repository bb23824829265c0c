"""The error for a file that is not a usable model."""


class ModelError(ValueError):
    """The bytes are not a model, or the model contradicts itself."""


def damaged(detail: str) -> ModelError:
    return ModelError(f"the model is damaged or cut short: {detail}. Download or convert it again.")


def pointing_outside(kind: str, position: int, file_size: int) -> ModelError:
    return damaged(f"a {kind} points to byte {position}, outside its {file_size} bytes")


def overrun(kind: str, field: str, file_size: int) -> ModelError:
    return damaged(f"{kind}.{field} runs past the end, at byte {file_size}")

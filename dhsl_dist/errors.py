"""The one exception that commands report without a traceback."""


class UserError(ValueError):
    """Input, settings or files that the user can put right. The message names the cause."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)

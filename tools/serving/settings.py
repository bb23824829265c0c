"""The server's settings. They are apart from the server so that `--help` need not import its libraries."""

from dataclasses import dataclass, field

LOOPBACK = "127.0.0.1"
KEY_VARIABLE = "FEATHERLITE_API_KEY"


@dataclass(frozen=True)
class ServerSettings:
    host: str = LOOPBACK
    port: int = 8000
    api_key: str | None = field(default=None, repr=False)
    parallel: int = 8  # requests that are answered at once
    queue: int = 32  # further requests that may wait
    max_request_bytes: int = 4 << 20

    def __post_init__(self) -> None:
        if self.host != LOOPBACK and not (self.api_key or "").strip():
            raise ValueError(f"any --host but {LOOPBACK} needs an API key. Set {KEY_VARIABLE}, or pass --api-key.")

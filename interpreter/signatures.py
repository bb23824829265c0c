"""`SignatureRunner`: one of a model's named entry points."""

from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from ..schema import Array
from .details import Details, signature_details
from .feeding import exact_values
from .handles import PlannedNode
from .runner import Runner

if TYPE_CHECKING:
    from .api import Interpreter


class SignatureRunner:
    """Comes from `Interpreter.get_signature_runner`. It shares that interpreter's tensors and state."""

    def __init__(self, interpreter: "Interpreter | None" = None, signature_key: str | None = None) -> None:
        if interpreter is None or signature_key is None:
            raise ValueError("a SignatureRunner needs an interpreter and a signature_key; use get_signature_runner()")
        signatures = {signature.key: signature for signature in interpreter._runtime.model.signatures}
        if signature_key not in signatures:
            raise ValueError(f"Invalid signature_key {signature_key!r}: the model has {list(signatures)}.")
        self._interpreter, self._signature = interpreter, signatures[signature_key]
        handle = interpreter._handle_of(self._signature.subgraph)
        names = signature_details(self._signature)
        self._inputs = {name: handle.tensor(index) for name, index in names["inputs"].items()}
        self._outputs = {name: handle.tensor(index) for name, index in names["outputs"].items()}
        self._runner = Runner(handle, self._signature)

    def __call__(self, /, **kwargs: ArrayLike) -> dict[str, Array]:
        """Runs on inputs given by name, each of its tensor's own type. Returns the outputs by name, as stored."""
        if kwargs.keys() != self._inputs.keys():
            raise ValueError(
                f"signature {self._signature.key!r} takes the inputs {list(self._inputs)}, and was given {list(kwargs)}"
            )
        feed = {tensor: exact_values(tensor, kwargs[name]) for name, tensor in self._inputs.items()}
        return dict(zip(self._outputs, self._runner.exchange(feed, self._outputs.values()), strict=True))

    def run(self, /, *arrays: ArrayLike, **named: ArrayLike) -> Any:
        """As `Interpreter.run`, for this signature."""
        return self._runner.run(arrays, named, raw=False)

    def run_raw(self, /, *arrays: ArrayLike, **named: ArrayLike) -> Any:
        """As `Interpreter.run_raw`, for this signature."""
        return self._runner.run(arrays, named, raw=True)

    def plan(self) -> list[PlannedNode]:
        """As `Interpreter.plan`, for this signature."""
        return self._interpreter._handle_of(self._signature.subgraph).plan()

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._details(tensor.index) for name, tensor in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._details(tensor.index) for name, tensor in self._outputs.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return SignatureRunner, (self._interpreter, self._signature.key)

    def _details(self, index: int) -> Details:
        return self._interpreter._get_tensor_details(index, self._signature.subgraph)

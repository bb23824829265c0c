"""Finds the inputs through which a model gets its own outputs back, as state."""

from .session import Port, Session, find_port
from .settings import Fact


def find_state(session: Session) -> dict[Port, Fact[Port]]:
    """An input is state if --state says so, or if an output has its name, its shape and its type."""
    by_name = {port.name: port for port in session.outputs if not port.name.isdecimal()}
    state = {
        port: Fact(output, "graph", "the same name on both sides")
        for port in session.inputs
        if (output := by_name.get(port.name)) and (output.shape, output.tensor.type) == (port.shape, port.tensor.type)
    }
    state = state if len(state) < len(session.inputs) else {}
    for pair in session.settings.state or ():
        names = pair.partition("=")[::2]
        given, output = find_port(names[0], session.inputs), find_port(names[1], session.outputs)
        if given is None or output is None:
            inputs, outputs = (", ".join(port.name for port in side) for side in (session.inputs, session.outputs))
            raise ValueError(
                f"--state takes INPUT=OUTPUT, not {pair!r}. The inputs are {inputs}; the outputs, {outputs}."
            )
        if output.shape != given.shape and -1 not in given.signature[1:]:
            raise ValueError(f"--state {pair} joins {given} to {output}, which has another shape")
        state[given] = Fact(output, "flag", "--state")
    return state

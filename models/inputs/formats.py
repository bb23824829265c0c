"""The description of one input: how it takes each kind of file, and what the user must still say."""

from dataclasses import replace

from ...system.caching import cached_property
from ...system.records import record
from ..files import File, naming
from ..session import Port, Session
from ..settings import Fact
from .blocks import Values
from .features import Preprocessor
from .fitting import takes_one_row_at_a_time
from .pictures import PictureFormat, is_made_for_pictures
from .scaling import presets_for
from .sound import opened_sound, rate_input, window_length
from .text import Tokenizer

_FEWEST_USUAL_SAMPLES = 4000  # a shorter input often takes a flattened spectrogram


@record
class SoundFormat:
    """`rate` and `hop` are None if nothing says."""

    rate: Fact[int] | None
    rate_input: Port | None  # the model is told the rate through this input, so it can take the file's own
    needs_one_second: bool  # its spectrogram counts in samples, so it follows only a rate that it was made for
    preprocessor: Preprocessor | None
    hop: Fact[int] | None  # in samples, for the preprocessor

    @classmethod
    def of(cls, session: Session, port: Port, preprocessor: Preprocessor | None) -> "SoundFormat":
        settings, rate, hop = session.settings, None, None
        ports = [port, *preprocessor.session.inputs] if preprocessor else [port]
        if settings.sample_rate:
            rate = Fact(settings.sample_rate, "flag", "--sample-rate")
        elif found := next(filter(None, (each.metadata.sample_rate for each in ports)), 0):
            rate = Fact(found, "metadata", "from the model's metadata")
        if settings.hop is not None and rate:
            hop = Fact(round(settings.hop * rate.value / 1000), "flag", "--hop")
            if hop.value < 1:
                raise ValueError(f"--hop is in milliseconds, and {settings.hop:g} is less than one sample")
        elif preprocessor:
            hop = preprocessor.own_hop()
        told = None if preprocessor else rate_input(session)
        has_spectrogram = bool(told) and any(node.op == "AudioSpectrogram" for node in session.executor.nodes)
        return cls(rate, told, has_spectrogram, preprocessor, hop)

    def told(self, given: object) -> "SoundFormat":
        """A number that the user gives to the input for the rate counts as --sample-rate."""
        rate = int(given.whole().max(initial=0)) if isinstance(given, Values) else 0
        is_overridden = rate <= 0 or (self.rate and self.rate.source == "flag")
        return self if is_overridden else replace(self, rate=Fact(rate, "flag", "the rate that the model is told"))

    def rate_for(self, own_rate: int, port: Port) -> Fact[int] | None:
        """The rate at which a sound goes in."""
        if self.rate or not self.rate_input or (self.needs_one_second and window_length(port) != own_rate):
            return self.rate
        return Fact(own_rate, "graph", f"its own rate, which input {self.rate_input.name!r} is told")


@record
class InputFormat:
    """Every input takes numbers. `picture` and `sound` are None if it cannot take those."""

    session: Session
    port: Port
    picture: PictureFormat | None
    sound: SoundFormat | None
    tokenizer: Tokenizer
    state: Fact[Port] | None  # the output that becomes this input's next value
    model_hands_back_state: bool  # to this input or to another

    @cached_property
    def takes_one_row_at_a_time(self) -> bool:
        return takes_one_row_at_a_time(self.port, self.session)

    def picture_questions(self) -> list[str]:
        if self.picture is None or self.picture.scaling:
            return []
        presets = presets_for(self.picture.layout.channels)
        return [
            f"the model does not say how the pixels of input {self.port.name!r} are scaled. Add one of "
            f"{', '.join(f'--preset {name}' for name in presets)}; or give --mean and --std."
        ]

    def sound_questions(self, file: File) -> list[str]:
        port, sound, settings = self.port, self.sound, self.session.settings
        if sound is None and self.picture and self.picture.layout.channels > 1 and is_made_for_pictures(port):
            return []  # no option would help, so reading the file gives the error
        if sound and sound.rate and (sound.hop or not sound.preprocessor):
            return []
        with naming(file.name), opened_sound(file, self.session.notes) as opened:
            own_rate, own = opened.rate, f"{file.name} is at {opened.rate} Hz"
        if sound is None:
            return [
                f"input {port} takes spectrogram features, and not the samples of a sound. Name the model that "
                f"computes them with --features PREPROCESSOR, and add --hop MS and --sample-rate HZ ({own}). "
                "Or compute the features as in training, and pass them as .npy or CSV."
            ]
        questions = []
        if not sound.rate_for(own_rate, port):
            example = f"if the model was trained at that rate, add --sample-rate {own_rate}"
            questions.append(f"the model does not say its sample rate. Add --sample-rate HZ: {own}; {example}.")
            if not sound.preprocessor and 0 < (window_length(port) or 0) < _FEWEST_USUAL_SAMPLES:
                questions[0] += f" If input {port} takes spectrogram features, also add --features and --hop."
        if sound.preprocessor and not sound.hop and settings.hop is None:
            questions.append(
                f"the preprocessor does not say how far its window of {sound.preprocessor.window} samples moves each "
                "time. Add --hop MS with the value used in training, such as --hop 20 or --hop 10."
            )
        return questions

"""Bad arguments raise the error that the spec names."""

from ...spec import Draw, Refusal
from ..outcome import Failure, summary
from ..subject import Subject


def refuses(subject: Subject, refusal: Refusal) -> str:
    arguments = refusal.make(Draw(refusal.name, subject.device, portable=True))
    try:
        subject.call(arguments)
    except refusal.error as error:
        if refusal.mentions not in str(error):
            raise Failure(f"{summary(error)} does not mention {refusal.mentions!r}") from None
        return summary(error)
    raise Failure(f"it raised nothing; expected {refusal.error.__name__}")

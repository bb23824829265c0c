"""Times answers with and without drafting, and checks that they have the same tokens.

    python benchmarks/drafting.py BUNDLE

The bundle must be a trained chat model. Each figure is the least CPU time of three answers on one thread, from the
first token to the last.
"""

import argparse
import sys
import time
from pathlib import Path

from featherlite import LanguageModel

_PASSAGE = (
    "The ferry leaves the north pier at seven each morning, and calls at three islands before noon. Bicycles travel "
    "free, but cars must be booked a day ahead. In winter the last stop is dropped, because the harbour there is too "
    "shallow for the larger boat. Dogs are welcome on the open deck, and tea is sold until the final call."
)
_CODE = (
    "def total(items):\n    result = 0\n    for item in items:\n        if item.price > 0:\n"
    "            result += item.price * item.count\n    return result\n"
)
_JOBS = {
    "repeats a passage": [
        f"Repeat this text word for word:\n\n{_PASSAGE}",
        f"Rename the function to order_total, and give the whole code again:\n\n{_CODE}",
    ],
    "ordinary questions": [
        "Why is the sky blue?",
        "How do I bake bread?",
        "Write a short poem about the sea.",
        "What is a prime number?",
        "Give me three tips for a job interview.",
    ],
}
_ANSWER_TOKENS, _RUNS = 80, 3


def timed_answer(model: LanguageModel, question: str, draft: bool) -> tuple[float, list[int]]:
    answer = model.generate(question, max_tokens=_ANSWER_TOKENS, draft=draft)
    tokens = [next(answer).token]
    started = time.process_time()
    tokens += [piece.token for piece in answer]
    return time.process_time() - started, tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", type=Path)
    model = LanguageModel(parser.parse_args().bundle, num_threads=1)
    for job, questions in _JOBS.items():
        totals = {False: 0.0, True: 0.0}
        for question in questions:
            runs = [{draft: timed_answer(model, question, draft) for draft in totals} for _ in range(_RUNS)]
            if any(run[True][1] != run[False][1] for run in runs):
                sys.exit(f"drafting changed the answer to {question!r}")
            seconds = {draft: min(run[draft][0] for run in runs) for draft in totals}
            totals = {draft: totals[draft] + seconds[draft] for draft in totals}
            print(f"  {seconds[False] / seconds[True]:5.2f}  {len(runs[0][True][1]):3} tokens  {question[:40]!r}")
        print(f"{job}: {totals[False] / totals[True]:.2f} times as fast with drafting", flush=True)


if __name__ == "__main__":
    main()

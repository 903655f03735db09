"""Fuzz a reader of files with atheris (`pip install atheris`). Only rrlab.Error may come out, and quickly.

    python -m tests.fuzz.readers {ptx,fatbin,manifest,log,documents} FOLDER [--seconds 600]

FOLDER keeps the corpus, so a second run goes on from the first. A fault does not end the run: the first input of each
kind is printed as FAULT and saved there.
"""

import argparse
import random
import tempfile
import time
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rrlab"], exclude=["rrlab.numerics.lanes"]):
    import rrlab.capture
    from tests.fuzz.mutation import mutated
    from tests.fuzz.reader_targets import TARGETS, Target

_MOST_SECONDS = 1.0  # of processor time, for one input
_MOST_BYTES = 16384


def fuzz(target: Target, folder: Path, seconds: int) -> None:
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    kinds = set()

    def run(data: bytes) -> None:
        if (kind := _fault(target, data)) and kind not in kinds:
            kinds.add(kind)
            (file := folder / f"fault-{kind}").write_bytes(data)
            print(f"FAULT {file}", flush=True)

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        rng = random.Random(seed)
        if rng.random() < 0.3:  # most of a corpus is refused early, and only sound input gets far
            data = rng.choice(target.seeds)
        return mutated(data, rng)[:most] if rng.random() < 0.7 else atheris.Mutate(data, most)

    limits = [f"-max_total_time={seconds}", f"-max_len={_MOST_BYTES}", "-timeout=120", "-rss_limit_mb=2048"]
    options = [*limits, f"-artifact_prefix={folder}/", "-print_final_stats=1"]
    atheris.Setup(["fuzz", str(corpus), *options], run, custom_mutator=mutate)
    atheris.Fuzz()


def _fault(target: Target, data: bytes) -> str | None:
    start = time.process_time()
    try:
        target.read(data)
    except rrlab.Error:
        pass
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
    return "slow" if time.process_time() - start > _MOST_SECONDS else None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reader", choices=TARGETS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=int, default=600)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    fuzz(TARGETS[given.reader](Path(tempfile.mkdtemp(dir=given.folder))), given.folder, given.seconds)

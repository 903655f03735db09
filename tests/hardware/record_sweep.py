"""Record the scalar forms that rrlab declares and ptxas accepts: python -m tests.hardware.record_sweep [RAW.npz]

It needs a card and ptxas. It rewrites tests/data/sweep_digests.json.gz, and can keep the results for debugging.
"""

import gzip
import itertools
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from rrlab.languages.ptx.declare import DEFINITIONS, mnemonic_of
from rrlab.languages.ptx.decode import parameter_types
from rrlab.machine.effects import Passing
from rrlab.machine.registers import TYPES
from tests.support import sweep

FAMILIES = ("integer", "bits", "floating", "approximate", "comparison", "conversion", "video")
_NAMES = {kind: name for name, kind in reversed(TYPES.items())}
_SELECTORS = ["", "", ".b0", ".b1", ".b2", ".b3", ".h0", ".h1"]


def declared_forms():
    """All of a declaration, or a sample where it has very many."""
    rng = random.Random(0)
    for definition in itertools.chain.from_iterable(DEFINITIONS.values()):
        family, mnemonic = definition.function.__module__.rpartition(".")[2], mnemonic_of(definition.syntax)
        if family in FAMILIES and not any(parameter.hidden for parameter in definition.parameters):
            choices = [sorted(place.words) + [None] * place.optional for place in definition.places]
            spellings = [[word for word in words if word] for words in itertools.product(*choices)]
            most = {"conversion": 1000, "video": 24}.get(family, 900)
            spellings *= 2 if family == "video" else 1
            for words in rng.sample(spellings, min(len(spellings), most)):
                op = definition.match(words)
                yield _form(mnemonic, words, op, rng, family == "video")
                if any(parameter.paired for parameter in definition.parameters):
                    yield _form(mnemonic, words, op, rng, False, paired=False)


def _form(mnemonic, words, op, rng, selects, paired=True):
    results, sources, text = [], [], ""
    for parameter, kind in zip(op.definition.parameters, parameter_types(op), strict=True):
        if parameter.paired and not paired:
            continue
        kinds, names = (results, sweep.RESULTS) if parameter.is_written else (sources, sweep.OPERANDS)
        name = str(rng.randrange(256)) if parameter.passing is Passing.IMMEDIATE else names[len(kinds)]
        kinds += [] if parameter.passing is Passing.IMMEDIATE else [_NAMES[kind]]
        text += ("|" if parameter.paired else ", ") + (_selected(mnemonic, words, name, rng) if selects else name)
    return [f"{'.'.join([mnemonic, *words])} {text[2:]}", results, sources]


def _selected(mnemonic, words, name, rng):
    if mnemonic == "vmad":
        return rng.choice(["", "", "-"]) * (name != "d") + name + rng.choice(_SELECTORS) * (name in "ab")
    if name == "c" or (name == "d" and {"add", "min", "max"} & set(words) and not mnemonic[-1].isdigit()):
        return name
    if not mnemonic[-1].isdigit():
        return name + rng.choice(_SELECTORS)
    ways = int(mnemonic[-1])
    chosen = sorted(rng.sample(range(ways), rng.randint(1, ways)), reverse=True)
    digits = chosen if name == "d" else rng.choices(range(2 * ways), k=ways)
    return name + rng.choice(["", f".{'hb'[ways // 4]}{''.join(map(str, digits))}"])


def accepted(batch):
    """Without the forms that ptxas refuses for sm_90."""
    with tempfile.TemporaryDirectory() as folder:
        while batch:
            (file := Path(folder, "k.ptx")).write_text(sweep.kernel(batch))
            done = subprocess.run(
                ["ptxas", "-arch=sm_90", "-O0", file, "-o", os.devnull], capture_output=True, text=True
            )
            refused = {int(line) - 6 for line in re.findall(r"line (\d+); (?:error|fatal)", done.stderr)}
            if not refused:
                assert done.returncode == 0, done.stderr
                break
            batch = [form for number, form in enumerate(batch) if number not in refused]
    return batch


if __name__ == "__main__":
    from tests.hardware.gpu import run_on_gpu

    distinct = list({form[0]: form for form in declared_forms()}.values())
    with ThreadPoolExecutor() as pool:
        batches = [batch for batch in pool.map(accepted, sweep.batches(distinct)) if batch]
    recorded = [pair for batch in batches for pair in zip(batch, sweep.results(batch, run_on_gpu), strict=True)]
    digests = json.dumps([(form, sweep.digest(results)) for form, results in recorded])
    sweep.DIGESTS.write_bytes(gzip.compress(digests.encode(), mtime=0))
    if sys.argv[1:]:
        np.savez_compressed(sys.argv[1], **{form[0]: results.T.copy() for form, results in recorded})

#!/usr/bin/env python3
"""Score one small local task with lm-evaluation-harness, through the server and through transformers, and compare.

    pip install 'lm_eval[api]' accelerate
    harness.py FOLDER_OF_A_HUGGING_FACE_MODEL

Exits with 1 if a log-likelihood differs by more than 0.01, or a greedy flag, a generated text or an accuracy at all.
"""

import argparse
import json
import shlex
import tempfile
from pathlib import Path
from typing import Any

import lm_eval
from race import started

TOLERANCE = 0.01
QUESTIONS = [
    ("What is the capital of France?", ["Paris", "Lyon", "Berlin"]),
    ("How many legs does a spider have?", ["Eight", "Six", "Twelve legs"]),
    ("Which planet is closest to the sun?", ["Mercury", "Venus", "The Earth"]),
    ("What do bees make?", ["Honey", "Milk", "Crème brûlée"]),
    ("What is 7 times 8?", ["56", "54", "78"]),
    ("Who wrote Hamlet?", ["William Shakespeare", "Charles Dickens", "Jane Austen"]),
    ("Which gas do plants take in?", ["Carbon dioxide", "Helium", "Oxygen"]),
    ("What is the Japanese word for cat?", ["猫", "犬", "Gato"]),
]


def tasks(folder: Path) -> list[dict[str, Any]]:
    data = folder / "questions.json"
    data.write_text(json.dumps([{"question": question, "choices": choices} for question, choices in QUESTIONS]))
    common = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}, "cache_dir": str(folder)},
        "test_split": "test",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_target": "{{choices[0]}}",
    }
    writing = {"until": ["\n"], "max_gen_toks": 12, "do_sample": False, "temperature": 0}
    return [
        common | {"task": "choose", "output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": 0},
        common | {"task": "read", "output_type": "loglikelihood_rolling", "doc_to_target": "{{question}}"},
        common | {"task": "write", "output_type": "generate_until", "generation_kwargs": writing},
    ]


def leaves(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list | tuple) else [value]


def evaluate(backend: str, **arguments: Any) -> tuple[list[Any], dict[str, float]]:
    """Every response, and every metric."""
    with tempfile.TemporaryDirectory() as folder:
        run = lm_eval.simple_evaluate(
            backend, arguments, tasks(Path(folder)), batch_size=8, device="cpu", bootstrap_iters=0
        )
    responses = leaves([sample["resps"] for _, samples in sorted(run["samples"].items()) for sample in samples])
    metrics = {
        f"{task} {name.removesuffix(',none')}": float(value)
        for task, results in run["results"].items()
        for name, value in results.items()
        if name.endswith(",none") and "stderr" not in name
    }
    return responses, metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--reprise", default="build/reprise")
    options = parser.parse_args()

    with started(shlex.join([options.reprise, "serve", "-m", options.model, "--port", "{port}"])) as server:
        ours, our_metrics = evaluate(
            "local-completions", model="reprise", base_url=server.url + "/v1/completions", tokenizer_backend="remote"
        )
    theirs, their_metrics = evaluate("hf", pretrained=options.model, dtype="float32")

    print(f"{'':24}{'Reprise':>14}{'transformers':>14}")
    for name, value in our_metrics.items():
        print(f"{name:24}{value:14.5f}{their_metrics[name]:14.5f}")
    pairs = list(zip(ours, theirs, strict=True))
    gaps = [abs(a - b) for a, b in pairs if isinstance(b, float)]
    unequal = [(a, b) for a, b in pairs if not isinstance(b, float) and a != b]
    print(f"{len(gaps)} log-likelihoods differ by at most {max(gaps):.5f}")
    print(f"{len(unequal)} of {len(pairs) - len(gaps)} greedy flags and texts differ", *unequal)
    raise SystemExit(max(gaps) > TOLERANCE or bool(unequal) or our_metrics["choose acc"] != their_metrics["choose acc"])


if __name__ == "__main__":
    main()

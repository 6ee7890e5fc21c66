"""The most tokens a second that this machine's memory and multipliers allow for a GGUF model."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import gguf

ROOT = Path(__file__).parent.parent


@dataclass
class Machine:
    bytes: float  # per second
    int8_multiply_adds: float
    float_multiply_adds: float

    @staticmethod
    def measure(march: str) -> "Machine":
        program = f"ceilings_{march}"
        subprocess.run([ROOT / "run", "build", program], check=True)
        return Machine(**json.loads(subprocess.check_output([ROOT / "build" / program])))


class Costs:
    """What one step must at least read and multiply. It leaves out attention's and the recurrences' arithmetic."""

    def __init__(self, path: Path) -> None:
        file = gguf.GGUFReader(path)
        keys = {name.split(".", 1)[1]: field for name, field in file.fields.items() if "." in name}

        def number(key: str) -> int:
            return int(keys[key].contents()) if key in keys else 0

        def total(part: str) -> tuple[int, int]:
            chosen = [tensor for tensor in file.tensors if part in tensor.name]
            return sum(int(t.n_bytes) for t in chosen), sum(int(t.n_elements) for t in chosen)

        tensors = {tensor.name: tensor for tensor in file.tensors}
        head = tensors.get("output.weight", tensors["token_embd.weight"])
        layer_bytes, layer_values = total("blk.")
        self.is_float = layer_bytes >= 2 * layer_values
        self.expert_bytes, expert_values = total("_exps.")
        self.expert_share = number("expert_used_count") / max(number("expert_count"), 1)
        self.dense_bytes = layer_bytes - self.expert_bytes + int(head.n_bytes)
        self.row_values = layer_values - expert_values * (1 - self.expert_share)
        self.head_values = int(head.n_elements)
        delta_layers = sum(name.endswith("ssm_out.weight") for name in tensors)
        self.state_bytes = 4 * delta_layers * number("ssm.inner_size") * number("ssm.state_size")
        self.state_bytes += 4 * number("block_count") * number("embedding_length") * number("wkv.head_size")
        self.kv_bytes = 4 * total("attn_k.weight")[1] // number("embedding_length")

    def multiply_adds(self, machine: Machine) -> float:
        return machine.float_multiply_adds if self.is_float else machine.int8_multiply_adds

    def prefill(self, machine: Machine) -> float:
        return self.multiply_adds(machine) / self.row_values

    def decode(self, machine: Machine, streams: int, depth: int = 0) -> float:
        experts = self.expert_bytes * (1 - (1 - self.expert_share) ** streams)
        read = self.dense_bytes + experts + streams * (self.state_bytes + depth * self.kv_bytes)
        return min(streams * machine.bytes / read, self.multiply_adds(machine) / (self.row_values + self.head_values))

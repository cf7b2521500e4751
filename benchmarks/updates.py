"""What loading packs costs on the emulated Cortex-M7. docs/updates.md has the table.

Run it from the repository's root as `python -m benchmarks.updates`.
"""

import tempfile
from pathlib import Path

import canc
from canc_runtime.packs import write_key_pair

SPEC = """canspec 1
data { train = simulate(12 s) }
detector known = signatures("known.cansig")
detector rules = profile()
"""
UPDATES = 'updates {{ variant = "car", keys = "root.pub", limits = {} }}'
BLOCKS = {"no updates": "", "updates": UPDATES.format("false"), "with limits": UPDATES.format("true")}
KEYS = ("flash_bytes", "ram_bytes", "instructions", "step_instructions_bound", "load_stack_bytes")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_key_pair(folder / "root.key", folder / "root.pub")
        texts = (f'signature "s{n}" {{ class = spoof, id = {0x7A0 + n}, payload = "00 {n:02X}" }}' for n in range(64))
        (folder / "known.cansig").write_text("\n".join(["cansig 1", *texts]))
        for title, block in BLOCKS.items():
            (folder / "a.canspec").write_text(SPEC + block)
            artifact = canc.build(folder / "a.canspec", "cortex-m7", folder / "out")
            figures = {key: artifact.manifest["cost"].get(key) for key in KEYS}
            if block:
                limits = {"limits": artifact.folder} if artifact.manifest["updates"]["limits"] else {}
                pack = canc.pack(artifact.folder, key=folder / "root.key", **limits)
                machine = artifact.machine
                with machine.counting("detector_load") as loads, machine.counting("canc_verify") as checks:
                    artifact.replay(packs=pack)
                figures |= {"pack_bytes": len(pack), "load": loads["detector_load"][0]}
                figures["load_without_verifier"] = figures["load"] - sum(checks["canc_verify"])
            print(title, figures)


if __name__ == "__main__":
    main()

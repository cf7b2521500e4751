"""Which sections of an object count as flash."""

from __future__ import annotations

from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection

from canc.emit.placement import TABLE_LIST
from canc_targets.footprint import section_sizes


def flash_sections(object_file: Path) -> dict[str, int]:
    """Less what a linker drops when nothing calls the self-test: the list of tables, and any that only it reads."""
    with object_file.open("rb") as file:
        elf = ELFFile(file)
        sections = list(elf.iter_sections())
        homes = [symbol["st_shndx"] for table in elf.iter_sections("SHT_SYMTAB") for symbol in table.iter_symbols()]  # type: ignore[attr-defined]
        uses = {
            section["sh_info"]: {homes[entry["r_info_sym"]] for entry in section.iter_relocations()}
            for section in sections
            if isinstance(section, RelocationSection)
        }

    def reached(start: set[int]) -> set[int]:
        more = start.union(*(uses.get(number, ()) for number in start))
        return start if more == start else reached(more)

    listed = reached({number for number, section in enumerate(sections) if section.name.endswith(TABLE_LIST)})
    dropped = listed - reached(uses.keys() - listed)
    names = {section.name for number, section in enumerate(sections) if number in dropped}
    return {name: size for name, size in section_sizes(object_file).items() if name not in names}

"""Arguments that say how to read structure files."""

from argparse import ArgumentParser, Namespace

QUANTITIES = ("energy", "force", "virial", "stress")


def add_type_map_option(parser: ArgumentParser) -> None:
    meaning = "the elements of the types 1, 2, ... in structure files that number them"
    parser.add_argument("--type-map", nargs="+", metavar="NAME", help=meaning)


def add_data_options(parser: ArgumentParser) -> None:
    add_type_map_option(parser)
    add = parser.add_argument_group("labels in structure files").add_argument
    add("--energy-key", metavar="KEY", help="the key that holds the energy, such as REF_energy")
    add("--force-key", "--forces-key", metavar="KEY", help="the same for the forces")
    add("--virial-key", "--virials-key", metavar="KEY", help="the same for the virial")
    add("--stress-key", metavar="KEY", help="the same for the stress, which gives the virial")


def label_keys(arguments: Namespace) -> dict[str, str]:
    keys = {quantity: getattr(arguments, f"{quantity}_key") for quantity in QUANTITIES}
    return {quantity: key for quantity, key in keys.items() if key}


def type_names(arguments: Namespace) -> list[str]:
    """From `--type-map O H`, or `--type-map O,H` as dp-export has it. Empty without the option."""
    return " ".join(arguments.type_map or ()).replace(",", " ").split()

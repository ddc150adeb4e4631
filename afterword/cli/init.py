"""`afterword init`: write the settings."""

from argparse import ArgumentParser, Namespace

from afterword.cli.output import print_json
from afterword.settings.reading import read_settings
from afterword.settings.template import settings_template
from afterword.storage.files import write_text
from afterword.storage.workspace import Workspace


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--print", action="store_true", help="print the settings file instead of writing it")


def run(args: Namespace, workspace: Workspace) -> None:
    if args.print:
        print(settings_template(), end="")
        return
    path = workspace.settings_file
    created = not path.exists()
    if created:
        write_text(path, settings_template())
    read_settings(workspace)
    if args.json:
        print_json({"settings": path, "created": created})
    else:
        print(f"Wrote {path}. Next: afterword ingest LOGS" if created else f"{path} exists and is left as it is.")

"""The engine runs this module with PATH BACKEND DEVICE, and reads the line of JSON that it prints."""

import json
import os
import sys

from .conversion import convert

if __name__ == "__main__":
    reply: dict[str, object]
    try:
        converted = convert(*sys.argv[1:4])
        reply = {"path": str(converted.path), "warnings": converted.warnings}
    except (ValueError, RuntimeError, OSError) as error:
        reply = {"error": str(error), "blames": "machine" if isinstance(error, RuntimeError) else "file"}
    sys.stdout.buffer.write(os.fsencode(json.dumps(reply, ensure_ascii=False) + "\n"))
